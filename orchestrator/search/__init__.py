"""What to train next: Optuna's candidates, successive halving and adaptive seeds. No Ray."""
