"""What `predict` and `evaluate` are made of."""
