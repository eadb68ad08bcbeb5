"""BiFPN's fast normalised fusion, from EfficientDet (Tan et al., 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nets.models.layers import Activation
from nets.models.parts.conv import projection

EPSILON = 1e-4


class WeightedFusion(nn.Module):
    """Σ wᵢ xᵢ / (ε + Σ wⱼ) with each w ≥ 0, at the channel count of the narrowest input."""

    def __init__(self, inputs: Sequence[int], activation: Activation) -> None:
        super().__init__()
        # As in the paper, a projection has a norm and no activation.
        self.project = nn.ModuleList(projection(each, min(inputs), "none") for each in inputs)
        self.weights = nn.Parameter(torch.ones(len(inputs)))

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        weights = self.weights.relu()
        shares = (weights / (weights.sum() + EPSILON)).unbind()
        first, *rest = (
            project(x) * share
            for project, x, share in zip(self.project, features, shares, strict=True)
        )
        return sum(rest, first)
