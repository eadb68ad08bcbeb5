"""Statistics, verdicts and the champion. Nothing here imports PyTorch, Ray or MLflow."""

from orchestrator.analysis.verdicts import compare

__all__ = ["compare"]
