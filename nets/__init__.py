"""Object detectors in plain PyTorch: models, losses, augmentation, training and evaluation."""
