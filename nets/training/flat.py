"""A model's state as one vector, so that the optimiser, the EMA and all-reduce are single calls."""

from collections import Counter
from collections.abc import Collection

import torch
from torch import Tensor, nn

GROUPS = ("matrices", "weights", "scales", "biases", "statistics")
ALIGNMENT = 64
"""Elements. Convolution kernels are slower on misaligned weights."""


def _group(name: str, tensor: Tensor, matrices: Collection[str]) -> str:
    if not tensor.requires_grad:
        return "statistics"
    if name in matrices:
        return "matrices"
    if name.endswith("bias"):
        return "biases"
    return "weights" if tensor.ndim > 1 else "scales"


class FlatState:
    """Makes every floating-point tensor of `model` a view of `values`, channels-last.

    With `trainable`, gradients accumulate in place in views of `gradients`. The weights named in
    `matrices` form a group of their own, in which those of one shape lie together.
    """

    def __init__(
        self, model: nn.Module, *, trainable: bool, matrices: Collection[str] = ()
    ) -> None:
        named = [*model.named_parameters(), *model.named_buffers()]
        tensors = {name: tensor for name, tensor in named if tensor.is_floating_point()}
        self.offsets: dict[str, int] = {}
        self.spans: dict[str, slice] = {}
        end = 0
        for group in GROUPS:
            start = end
            names = [name for name in tensors if _group(name, tensors[name], matrices) == group]
            if group == "matrices":
                shapes = {name: (len(tensors[name]), tensors[name][0].numel()) for name in names}
                names.sort(key=shapes.__getitem__)
                self._shapes = Counter(shapes[name] for name in names)
            for name in names:
                self.offsets[name] = end
                end += _aligned(tensors[name].numel())
            self.spans[group] = slice(start, end)

        self.values = named[0][1].new_zeros(end)
        self.gradients = self.values.new_zeros(self.spans["statistics"].start if trainable else 0)
        for name, tensor in tensors.items():
            view = _view(self.values, self.offsets[name], tensor.shape)
            tensor.data = view.copy_(tensor.detach())
            if trainable and tensor.requires_grad:
                tensor.grad = _view(self.gradients, self.offsets[name], tensor.shape)

    @property
    def statistics(self) -> Tensor:
        return self.values[self.spans["statistics"]]

    def parameter(self, group: str) -> nn.Parameter:
        """All of a group's tensors as the single parameter that an optimiser sees."""
        parameter = nn.Parameter(self.values[self.spans[group]])
        parameter.grad = self.gradients[self.spans[group]]
        return parameter

    def stacks(self, vector: Tensor) -> list[Tensor]:
        """Views (count, rows, columns) of a vector that is laid out as the group `matrices`."""
        shapes = self._shapes.items()
        parts = vector.split([count * _aligned(rows * cols) for (rows, cols), count in shapes])
        return [
            part.view(count, -1)[:, : rows * cols].unflatten(1, (rows, cols))
            for part, ((rows, cols), count) in zip(parts, shapes, strict=True)
        ]


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _view(vector: Tensor, offset: int, shape: torch.Size) -> Tensor:
    stretch = vector[offset : offset + shape.numel()]
    if len(shape) == 4:
        out, inner, height, width = shape
        return stretch.view(out, height, width, inner).permute(0, 3, 1, 2)
    return stretch.view(shape)
