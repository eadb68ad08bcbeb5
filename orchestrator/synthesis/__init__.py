"""Generated training images: which sources, training their GANs, and drawing labelled samples."""
