"""A small classifier of points on three noisy spirals, in plain PyTorch."""

from collections.abc import Iterator

import torch
from torch import nn

CLASSES, BATCH = 3, 64


def points(count: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.arange(count) % CLASSES
    radius = torch.rand(count, generator=generator)
    angle = 2 * torch.pi * (radius + labels / CLASSES)
    angle += 0.3 * torch.randn(count, generator=generator)
    return 3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), labels


def train(width: int, lr: float, epochs: int) -> Iterator[dict[str, float]]:
    """Yields the validation metrics after each epoch."""
    same_for_all_seeds = torch.Generator().manual_seed(0)
    (inputs, labels), (held_out, truth) = (points(n, same_for_all_seeds) for n in (1500, 3000))
    model = nn.Sequential(
        nn.Linear(2, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, CLASSES),
    )
    optimiser = torch.optim.Adam(model.parameters(), lr)
    for _ in range(epochs):
        for batch in torch.randperm(len(inputs)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimiser.step()
        with torch.no_grad():
            logits = model(held_out)
        yield {
            "accuracy": (logits.argmax(1) == truth).float().mean().item(),
            "loss": nn.functional.cross_entropy(logits, truth).item(),
        }
