"""Views of an image that show the same objects, moved by a pixel or two and perhaps mirrored.

A strided network answers each a little differently, so one model's score varies between views
about as much as between seeds. The mean over views is free of most of that noise.
Rescaled views are left out because resampling blurs small objects, which lowers the score.
"""

from dataclasses import dataclass

from nets.config import DetectorConfig

COST_SHARE = 0.1
"""The views of a trial may add this share to the arithmetic of its training."""


@dataclass(frozen=True)
class ImageView:
    """Mirrored left to right, then moved by whole pixels of the network's input."""

    mirrored: bool = False
    right: int = 0
    down: int = 0

    @property
    def name(self) -> str:
        """Stored scores are found by it."""
        return f"{'mirrored' if self.mirrored else 'shifted'}{self.right:+}{self.down:+}"


STANDARD = ImageView()
VIEWS = {
    view.name: view
    for view in (
        ImageView(True, 1, -1),
        ImageView(False, -1, 2),
        ImageView(True, -2, 1),
        ImageView(False, 2, -1),
        ImageView(True, -1, -2),
        ImageView(False, 1, 1),
        ImageView(True, 0, 0),
    )
}
"""Those besides the standard one, in the order in which they are taken up."""


def affordable_views(config: DetectorConfig, train_images: int, val_images: int) -> list[str]:
    """The names of the views that suit a run. A model that never saw a mirror image gets none."""
    # Training on an image costs three forward passes, so the model's own speed cancels out.
    trained = train_images * config.train.epochs * config.train.input_share
    passes = int(COST_SHARE * 3 * trained / val_images)
    flips = 0 < config.augment.flip < 1
    return [name for name, view in VIEWS.items() if flips or not view.mirrored][:passes]
