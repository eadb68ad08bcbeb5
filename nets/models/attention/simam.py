"""SimAM: A Simple, Parameter-Free Attention Module (Yang et al., 2021)."""

import torch
from torch import Tensor, nn


class SimAM(nn.Module):
    """x · σ(d / (4 (v + λ)) + ½), with d = (x − mean)² and v the channel's unbiased variance."""

    def __init__(self, channels: int, e_lambda: float = 1e-4) -> None:
        super().__init__()
        if not e_lambda > 0:
            raise ValueError(f"e_lambda must be above 0, not {e_lambda}")
        self.e_lambda = e_lambda

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        distance = (wide - wide.mean((2, 3), keepdim=True)).square()
        variance = distance.sum((2, 3), keepdim=True) / max(x.shape[2] * x.shape[3] - 1, 1)
        return x * torch.sigmoid(distance * (0.25 / (variance + self.e_lambda)) + 0.5).to(x.dtype)
