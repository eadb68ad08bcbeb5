"""Reading, auditing, splitting and storing detection datasets."""
