"""Muon (Jordan et al., 2024): momentum whose update to each layer is made orthogonal.

`torch.optim.Muon` takes one layer at a time and always uses bf16. This takes all the layers of one
shape together, in a precision that the hardware has.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nets.models.layers import Precise

ITERATIONS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
"""The polynomial that, repeated, takes singular values from (0, 1] to about 1."""


def hidden_matrices(model: nn.Module) -> set[str]:
    """The weights that suit Muon: those of dense convolutions and linear layers, less outputs."""
    outputs = tuple(f"{name}." for name, each in model.named_modules() if isinstance(each, Precise))
    return {
        f"{name}.weight"
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
        if not name.startswith(outputs)
    }


def orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration on (count, rows, columns). A matrix of zeros stays zero."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, gram.baddbmm(gram, gram, beta=CUBIC, alpha=QUINTIC), x, beta=LINEAR)
    return x


class Muon(torch.optim.Optimizer):
    """For one group of one flat parameter, which `stacks` cuts into (count, rows, columns)."""

    def __init__(
        self, group: dict, stacks: Callable[[Tensor], list[Tensor]], dtype: torch.dtype
    ) -> None:
        super().__init__([group], {})
        self.stacks, self.dtype = stacks, dtype
        (weights,) = group["params"]
        self.state[weights]["momentum_buffer"] = torch.zeros_like(weights)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        (weights,), lr, momentum = group["params"], group["lr"], group["momentum"]
        average = self.state[weights]["momentum_buffer"].lerp_(weights.grad, 1 - momentum)
        ahead = weights.grad.lerp(average, momentum).to(self.dtype)
        weights.mul_(1 - lr * group["weight_decay"])
        for stack, direction in zip(self.stacks(weights), self.stacks(ahead), strict=True):
            _, rows, columns = stack.shape
            stack.sub_(orthogonalised(direction), alpha=lr * max(rows / columns, 1) ** 0.5)
