"""The box losses that are 1 − IoU plus a penalty. Each is registered here as its penalty."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nets.losses.base import Args, BoxLoss, Run

EPS = 1e-7


class Pair:
    """The geometry of two broadcastable sets of boxes, (..., 4) as x1, y1, x2, y2."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        (self.a_low, self.a_high), (self.b_low, self.b_high) = a.split(2, -1), b.split(2, -1)
        self.a_size, self.b_size = self.a_high - self.a_low, self.b_high - self.b_low
        shared = self.a_high.minimum(self.b_high) - self.a_low.maximum(self.b_low)
        overlap = _area(shared.clamp(min=0))
        self.union = _area(self.a_size) + _area(self.b_size) - overlap + EPS
        self.iou = overlap / self.union

    def hull(self) -> Tensor:
        """Width and height of the enclosing box."""
        return self.a_high.maximum(self.b_high) - self.a_low.minimum(self.b_low)

    def offset(self) -> Tensor:
        """From one centre to the other."""
        return (self.a_low + self.a_high - self.b_low - self.b_high) / 2


def _area(size: Tensor) -> Tensor:
    # Not `prod`, whose backward pass makes the host wait while it looks for zeros.
    width, height = size.unbind(-1)
    return width * height


def _slant(size: Tensor) -> Tensor:
    width, height = size.unbind(-1)
    return torch.atan(width / (height + EPS))


def _giou(pair: Pair) -> Tensor:
    """Rezatofighi et al. 2019: the share of the enclosing box that neither box covers."""
    hull = _area(pair.hull()) + EPS
    return (hull - pair.union) / hull


def _diou(pair: Pair) -> Tensor:
    """Zheng et al. 2020: squared centre distance over the squared enclosing diagonal."""
    return pair.offset().square().sum(-1) / (pair.hull().square().sum(-1) + EPS)


def _ciou(pair: Pair) -> Tensor:
    """Zheng et al. 2020: DIoU plus an aspect-ratio term whose weight carries no gradient."""
    aspect = (4 / math.pi**2) * (_slant(pair.a_size) - _slant(pair.b_size)).square()
    with torch.no_grad():
        weight = aspect / (1 + EPS - pair.iou + aspect)
    return _diou(pair) + weight * aspect


def _siou(pair: Pair) -> Tensor:
    """Gevorgyan 2022: a distance cost tempered by the angle between centres, and a shape cost."""
    offset = pair.offset()
    angle = 2 * _area(offset).abs() / (offset.square().sum(-1) + EPS)
    reach = (offset / (pair.hull() + EPS)).square()
    distance = 1 - torch.exp((angle - 2).unsqueeze(-1) * reach)
    misfit = (pair.a_size - pair.b_size).abs() / (pair.a_size.maximum(pair.b_size) + EPS)
    return (distance + (1 - torch.exp(-misfit)) ** 4).sum(-1) / 2


def _eiou(pair: Pair) -> Tensor:
    """Zhang et al. 2022: DIoU plus the errors of width and height, over the enclosing box's."""
    sides = (pair.a_size - pair.b_size).square() / (pair.hull().square() + EPS)
    return _diou(pair) + sides.sum(-1)


PENALTIES: dict[str, Callable[[Pair], Tensor | float]] = {
    "iou": lambda pair: 0.0,
    "giou": _giou,
    "diou": _diou,
    "ciou": _ciou,
    "siou": _siou,
    "eiou": _eiou,
}


class Penalised(BoxLoss):
    """One of `PENALTIES`. As in YOLOv7, its quality is 1 − loss."""

    def __init__(self, kind: str, args: Args, run: Run) -> None:
        super().__init__()
        self.penalty = PENALTIES[kind]

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        pair = Pair(predicted, target)
        quality = pair.iou - self.penalty(pair)
        return 1 - quality, quality.clamp(min=0)
