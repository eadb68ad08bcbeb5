"""Ablations and hyperparameter searches for object detectors."""

import os

# Set before Ray or MLflow is imported, and inherited by every process that they start.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.3.0"
