"""Copies of a model for inference, with batch norms and parallel branches folded away."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class Foldable(nn.Module, ABC):
    @abstractmethod
    def fold(self) -> nn.Module:
        """A cheaper equivalent of this layer in evaluation mode, sharing no memory with it."""


def fold_norm(weight: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that equals a bias-free one followed by `norm`."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale


def _outermost_foldables(module: nn.Module) -> Iterator[Foldable]:
    for child in module.children():
        if isinstance(child, Foldable):
            yield child
        else:
            yield from _outermost_foldables(child)


@torch.no_grad()
def folded_copy(model: M, replacements: dict[nn.Module, nn.Module] | None = None) -> M:
    """A frozen copy of `model`, with its `Foldable` layers folded and `replacements` made."""
    layers = {layer: layer.fold() for layer in _outermost_foldables(model)} | (replacements or {})
    # deepcopy takes what its memo holds in place of copying, so no weight is copied and then
    # dropped. Left to itself, it would copy the whole storage behind a buffer that is a view.
    memo: dict[int, Any] = {id(old): new for old, new in layers.items()}
    replaced = {id(buffer) for layer in layers for buffer in layer.buffers()}
    memo |= {id(buffer): buffer.clone() for buffer in model.buffers() if id(buffer) not in replaced}
    return copy.deepcopy(model, memo).requires_grad_(False).eval()
