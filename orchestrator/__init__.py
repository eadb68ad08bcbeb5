"""Ablations and hyperparameter searches for object detectors."""

import os
import sys
from pathlib import Path

# Set before Ray or MLflow is imported, and inherited by every process that they start.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# `python -m` puts the current folder first on the import path, where a user's `nets/`, `gan/` or
# `yaml.py` would replace ours or a library's. The user's modules are found by `nets.usercode`.
if sys.argv[:1] == ["-m"] and sys.path[0] == str(Path.cwd()) != str(Path(__file__).parents[1]):
    del sys.path[0]

__version__ = "0.3.0"
