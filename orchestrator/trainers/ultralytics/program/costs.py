"""What a model costs, by the conventions of the built-in detectors."""

from __future__ import annotations

import statistics
import time
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from .detection import DTYPES, autocast, choose_head


def folded(model: Any, arguments: dict[str, Any]) -> Any:
    choose_head(model := deepcopy(model).eval(), arguments)
    return model.fuse(verbose=False)


def count(model: Any, arguments: dict[str, Any]) -> dict[str, float]:
    """`parameters`, `parameters_folded`, and `gflops` of the folded model on one square image."""
    fused, size = folded(model, arguments), arguments["imgsz"]
    # The counter does not see inside fused attention, which is used only without gradients or here.
    torch.backends.cuda.enable_flash_sdp(False)
    try:
        with FlopCounterMode(display=False) as counter:
            fused.requires_grad_()(torch.zeros(1, 3, size, size))
    finally:
        torch.backends.cuda.enable_flash_sdp(True)
    return {
        "parameters": sum(each.numel() for each in model.parameters()),
        "parameters_folded": sum(each.numel() for each in fused.parameters()),
        "gflops": counter.get_total_flops() / 1e9,
    }


def activations(model: Any, size: int) -> int:
    """The values that one image's forward pass keeps for the backward pass."""
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        if tensor.grad_fn is not None:
            kept[id(tensor)] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        deepcopy(model).eval()(torch.zeros(1, 3, size, size))
    return sum(each.numel() for each in kept.values())


def latency(
    model: Any, arguments: dict[str, Any], device: torch.device, precision: str, passes: Any
) -> dict[str, float]:
    """The median time from one square image on the device to decoded boxes, before NMS.

    `passes` has how many warm it up, the least and most to time, and how many seconds are enough.
    """
    model = folded(model, arguments).to(device, memory_format=torch.channels_last)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):  # Or autocast would convert its weights at every pass.
            module.to(DTYPES[precision])
    size, (warm_up, least, most, enough) = arguments["imgsz"], passes
    image = torch.rand(1, size, size, 3, generator=torch.Generator().manual_seed(0))
    image = image.to(device).permute(0, 3, 1, 2)
    times: list[float] = []
    torch.set_num_threads(1)
    while len(times) < warm_up + (least if sum(times[warm_up:]) >= enough else most):
        start = time.perf_counter()
        with torch.inference_mode(), autocast(device, precision):
            model(image)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times[warm_up:])
    return {"latency_ms": seconds * 1000, "fps": 1 / seconds}
