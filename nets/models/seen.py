"""The images that went into a model. Importing this does not import PyTorch."""

from nets.config import Section


class Seen(Section):
    """The images that went into a model, each as a short digest of its content."""

    splits: dict[str, tuple[str, ...]]
    """`train` includes the training images of the weights that it started from."""
    outlines: dict[str, tuple[str, ...]] = {}
    """The same images by their names and boxes, which recognise a converted or resized copy."""
    split_made: bool
    """Whether the product made the split, so that the dataset's folders do not show it."""
