"""What a model costs: parameters, arithmetic and time."""

import statistics
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from nets.config import Precision
from nets.diagram.blocks import Blocks
from nets.hardware import DTYPES, autocast
from nets.models.base import Detector, ModelSpec
from nets.models.build import traceable, with_code
from nets.models.description import described
from nets.models.layers import precast
from nets.models.yolo import Yolo
from nets.usercode import Code

if TYPE_CHECKING:
    from nets.models.comparison.faster_rcnn import FasterRcnn

WARM_UP_PASSES = 3
MIN_PASSES, MAX_PASSES, ENOUGH_SECONDS = 5, 100, 0.5


def count(spec: ModelSpec) -> dict[str, float]:
    """`parameters`, `parameters_folded`, and `gflops` of the folded model on one square image.

    A multiply-add is two operations. Convolutions, matrix products and attention products count.
    """
    return dict(_count(spec.model_dump_json(), with_code(spec).code)[0])


def blocks(spec: ModelSpec) -> Blocks:
    """The same `parameters` and `gflops`, block by block. Only a model with a graph has any."""
    return _count(spec.model_dump_json(), with_code(spec).code)[1]


@lru_cache(maxsize=1024)
def _count(spec_json: str, code: Code | None) -> tuple[dict[str, float], Blocks]:
    spec = ModelSpec.model_validate_json(spec_json).model_copy(update={"code": code})
    model, image = traceable(spec)
    folded, counter = model.folded(), FlopCounterMode(display=False)
    parts = list(described(model)) if isinstance(model, Yolo) else []
    meters = [_Meter(counter, map(folded.get_submodule, names)) for _, names in parts]
    with torch.no_grad(), counter:
        folded(image)
        if spec.config.arch == "faster-rcnn":
            cast("FasterRcnn", folded).classify_blank_proposals()
    totals = {
        "parameters": _parameters(model),
        "parameters_folded": _parameters(folded),
        "gflops": counter.get_total_flops() / 1e9,
    }
    return totals, tuple(
        block._replace(
            channels=block.channels or meter.channels,
            parameters=sum(_parameters(model.get_submodule(name)) for name in names),
            gflops=meter.operations / 1e9,
        )
        for (block, names), meter in zip(parts, meters, strict=True)
    )


def _parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


class _Meter:
    """Adds up what `counter` counts while any of some modules runs."""

    def __init__(self, counter: FlopCounterMode, modules: Iterable[nn.Module]) -> None:
        self.operations = self.channels = 0
        self._counter = counter
        self._starts: list[int] = []
        for module in modules:
            for each in (module, *module.children()):  # A container may never be called itself.
                each.register_forward_pre_hook(self._enter)
                each.register_forward_hook(self._leave)

    def _enter(self, *_: object) -> None:
        self._starts.append(self._counter.get_total_flops())

    def _leave(self, _module: nn.Module, _inputs: object, output: object) -> None:
        start = self._starts.pop()
        if not self._starts:
            self.operations += self._counter.get_total_flops() - start
            self.channels = output.shape[1] if isinstance(output, Tensor) else 0


def latency(
    model: Detector, device: torch.device, precision: Precision, batch: int = 1
) -> dict[str, float]:
    """`latency_ms`, the median time of a batch, and `fps`, in images per second.

    It times a folded copy from square images on the device to decoded boxes, before NMS. A CPU
    uses one thread, so that figures compare whatever share of the cores a trial had.
    """
    folded = precast(model.folded().to(device), DTYPES[precision])
    size = (model.spec.image_size, model.spec.image_size)
    images = torch.rand(batch, *size, 3, generator=torch.Generator().manual_seed(0))
    images = images.to(device).permute(0, 3, 1, 2)

    def one_pass() -> float:
        start = time.perf_counter()
        with torch.inference_mode():
            with autocast(device, precision):
                outputs = folded(images)
            folded.decode(outputs, size)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        times = [one_pass() for _ in range(WARM_UP_PASSES + MIN_PASSES)][WARM_UP_PASSES:]
        while len(times) < MAX_PASSES and sum(times) < ENOUGH_SECONDS:
            times.append(one_pass())
    finally:
        torch.set_num_threads(threads)
    seconds = statistics.median(times)
    return {"latency_ms": seconds * 1000, "fps": batch / seconds}
