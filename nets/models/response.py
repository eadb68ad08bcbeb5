"""What a model makes of one fixed image. Stored with its weights, it shows a change of code."""

from collections.abc import Iterable

import numpy as np
import torch

from nets.models.base import Detector
from nets.models.plugs import PROBE_PIXELS
from nets.models.seeding import seeded

SAMPLES = 32
TOLERANCE = 1e-3
"""As a share of an output's largest value. Processors differ by about a hundredth of this."""
Response = list[list[float]]


def response(model: Detector) -> Response:
    """Some values of each output, for a model on the CPU. Empty if they do not repeat."""
    first, second = (_outputs(model, seed) for seed in (0, 1))
    return first if agree(first, second) else []


def responds(model: Detector, stored: Response) -> bool:
    return not stored or agree(stored, _outputs(model, 0))


def agree(one: Response, other: Response) -> bool:
    return list(map(len, one)) == list(map(len, other)) and all(
        np.abs(np.subtract(a, b)).max() <= TOLERANCE * np.abs(a).max() + 1e-6
        for a, b in zip(one, other, strict=True)
    )


def _outputs(model: Detector, seed: int) -> Response:
    # The user's modules are known to take this size. A smaller one could fail a trained model.
    pixels = np.random.RandomState(0).rand(1, 3, *PROBE_PIXELS).astype(np.float32)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Sums round differently with each number of threads.
    try:
        with torch.no_grad(), seeded(seed, "response"):
            outputs = model.eval()(torch.from_numpy(pixels))
            # Faster R-CNN's decoding ranks proposals, and rounding can reorder them.
            if model.spec.config.arch != "faster-rcnn":
                outputs = (*outputs, *model.decode(outputs, PROBE_PIXELS))
    finally:
        torch.set_num_threads(threads)
    return sampled(outputs)


def sampled(outputs: Iterable[torch.Tensor]) -> Response:
    spread = np.random.RandomState(0).rand(SAMPLES)
    values = (output.flatten()[(spread * output.numel()).astype(int)] for output in outputs)
    return [[float(f"{value:.6g}") for value in each.tolist()] for each in values]
