"""Batch-norm statistics for averaged weights, which no training step has run with.

Running statistics trail the weights, and an average of them trails further. Measuring them afresh,
as in stochastic weight averaging (Izmailov et al., 2018), makes the scores of seeds agree better.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

IMAGES = 512
"""Statistics are measured on this many training images, or on one epoch's if that has fewer."""
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@torch.no_grad()
def measure_norms(average: nn.Module, trained: nn.Module, batches: Iterable[Tensor]) -> None:
    """Give `average` the mean statistics of `batches`, in the norms that `trained` updates.

    PyTorch's `update_bn` would also turn on dropout, and reset the norms that are frozen.
    """
    momenta = {
        norm: norm.momentum
        for norm, twin in zip(average.modules(), trained.modules(), strict=True)
        if isinstance(norm, _NORMS) and twin.training
    }
    for count, images in enumerate(batches, 1):
        for norm in momenta:
            norm.train().momentum = 1 / count
        average(images)
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum
