"""The one training loop, with its augmentation, optimiser and checkpoints."""
