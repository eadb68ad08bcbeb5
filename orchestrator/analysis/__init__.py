"""Verdicts, tables and reports. Nothing here imports PyTorch, Ray or MLflow."""

from orchestrator.analysis.verdicts import compare

__all__ = ["compare"]
