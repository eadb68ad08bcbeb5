"""ConSinGAN in plain PyTorch: one generator per source image, and boxes for its samples."""
