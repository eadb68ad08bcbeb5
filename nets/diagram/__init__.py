"""Drawings of a model's blocks and of how they differ from another's. None of it needs PyTorch."""
