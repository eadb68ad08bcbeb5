"""What an article takes from a report: tables, a methods text, and the way to rerun it."""
