"""How much memory training will take, estimated without allocating it."""

from functools import lru_cache

import torch
from torch import Tensor

from nets.models.base import ModelSpec
from nets.models.build import traceable
from nets.usercode import Code

STATE_COPIES = 6
"""Weights, gradients, the average, two optimiser moments and the folded copy for validation."""
HEADROOM = 1.5
"""For the backward pass's temporaries, the augmentation and the allocator."""
RESIDENT_BYTES = 2 << 30
"""The most that training images may take of a GPU, if they are to stay there."""
RESIDENT_SHARE = 0.1
"""The same limit as a share of the GPU's whole memory, which is the lower one on a small GPU."""


def stay_resident(image_bytes: int, gpu_bytes: int) -> bool:
    """Whether training images stay on a GPU. What else is running there has no say."""
    return image_bytes <= min(RESIDENT_BYTES, RESIDENT_SHARE * gpu_bytes)


def training_bytes(
    spec: ModelSpec, micro_batch: int, bytes_per_value: int, gpu_images: int = 0, side: int = 0
) -> int:
    """`gpu_images` is the number of training images when the device is a GPU.

    `side` is that of the crops, if it trains on crops.
    """
    parameters, activations = _sizes(spec.model_dump_json(), spec.code, side or spec.image_size)
    resident = min(gpu_images * 3 * spec.image_size**2, RESIDENT_BYTES)  # At most, if square.
    return resident + step_bytes(parameters, bytes_per_value * micro_batch * activations)


def step_bytes(parameters: int, activation_bytes: int) -> int:
    return int(4 * STATE_COPIES * parameters + HEADROOM * activation_bytes)


@lru_cache(maxsize=1024)
def _sizes(spec_json: str, code: Code | None, side: int) -> tuple[int, int]:
    """Parameters, and values that one image's forward pass keeps for the backward pass."""
    spec = ModelSpec.model_validate_json(spec_json).model_copy(update={"code": code})
    model, image = traceable(spec)
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        if tensor.grad_fn is not None:
            kept[id(tensor)] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(image[..., :side, :side])
    return sum(p.numel() for p in model.parameters()), sum(t.numel() for t in kept.values())
