"""MPDIoU (Ma and Xu, 2023): IoU, less the distances between corresponding corners."""

from torch import Tensor

from nets.losses.base import Args, BoxLoss, Run
from nets.losses.boxes import Pair


class MpdIou(BoxLoss):
    """The two squared distances are shares of the input image's squared diagonal."""

    def __init__(self, args: Args, run: Run) -> None:
        super().__init__()
        self.diagonal = 2 * run.image_size**2

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        quality = (
            Pair(predicted, target).iou - (predicted - target).square().sum(-1) / self.diagonal
        )
        return 1 - quality, quality.clamp(min=0)
