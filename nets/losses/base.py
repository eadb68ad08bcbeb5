"""What every box loss offers to the heads' losses and to the trainer."""

from dataclasses import dataclass

from pydantic import ConfigDict
from torch import Tensor, nn

from nets.config import Section


@dataclass(frozen=True)
class Run:
    """What a box loss may know of the training that it is part of."""

    image_size: int = 640
    box_size: float = 32.0
    """The mean of √(width · height) over the training boxes, in input pixels."""
    batches: int = 1000
    """In the whole training."""


class Args(Section):
    """A built-in loss's `loss.box_args`."""

    model_config = ConfigDict(strict=True)


class BoxLoss(nn.Module):
    """Its buffers are its state, which checkpoints keep."""

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the quality (N,) of each pair of boxes, (N, 4) corners in pixels.

        Only the pairs marked in `positive` (N,) count. The others are there so that no shape
        depends on the predictions. The quality lies between 0 and 1, and is the objectness target.
        """
        raise NotImplementedError

    def advance(self, batches: float) -> None:
        """Every worker calls this at each optimiser step, with the batches since the last."""
