"""Ablations and hyperparameter searches for object detectors."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

# Set before Ray or MLflow is imported, and inherited by every process that they start.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# `python -m` puts the current folder first on the import path, where a user's `nets/`, `gan/` or
# `yaml.py` would replace ours or a library's. The user's modules are found by `nets.usercode`.
if sys.argv[:1] == ["-m"] and sys.path[0] == str(Path.cwd()) != str(Path(__file__).parents[1]):
    del sys.path[0]

__version__ = "0.5.0"
__all__ = ["InputError", "check", "load", "run"]


def __getattr__(name: str) -> Any:
    """The Python interface, imported on first use so that `--help` stays quick."""
    if name not in __all__:
        raise AttributeError(f"module 'orchestrator' has no attribute '{name}'")
    # A script or notebook has its own folder first on the import path, perhaps with a `nets/`.
    sys.path.insert(0, str(Path(__file__).parents[1]))
    try:
        import_module("nets"), import_module("gan")
    finally:
        del sys.path[0]
    return getattr(
        import_module("nets.errors" if name == "InputError" else "orchestrator.api"), name
    )
