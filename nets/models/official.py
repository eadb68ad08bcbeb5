"""Reads checkpoints of the official YOLOv7 code without running any of their pickled code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nets.config import ModelConfig
from nets.errors import InputError
from nets.models.base import ModelSpec
from nets.models.edits import graph_of
from nets.models.graph import Node
from nets.models.layout import ARCHITECTURES

IMAGE_SIZE = 640
"""The checkpoints do not record the size that they were trained at. This is the official one."""

PICKLED_NAMES = {
    "models.yolo": "Model Detect IDetect",
    "models.common": "Conv Concat MP SP SPPCSPC RepConv ImplicitA ImplicitM",
    "torch.nn.modules.container": "Sequential ModuleList",
    "torch.nn.modules.conv": "Conv2d",
    "torch.nn.modules.batchnorm": "BatchNorm2d SyncBatchNorm",
    "torch.nn.modules.pooling": "MaxPool2d",
    "torch.nn.modules.upsampling": "Upsample",
    "torch.nn.modules.activation": "SiLU LeakyReLU",
    "numpy": "ndarray dtype",
    "numpy.core.multiarray": "_reconstruct scalar",
    "numpy._core.multiarray": "_reconstruct scalar",
}


def _chain(length: int) -> dict[str, str]:
    return {f".chain.{link}": str(2 + link) for link in range(length)}


# For each kind of block: how many official layers it spans, and which of them each of our layers
# is, counted from the block's first. Two names mean that ours is those two, joined.
LAYERS: dict[str, tuple[int, dict[str, str]]] = {
    "stem": (4, {".0": "0", ".1": "1", ".2": "2", ".3": "3"}),
    "stem-tiny": (2, {".0": "0", ".1": "1"}),
    "elan": (8, {".pair": "1 0", **_chain(4), ".close": "7"}),
    "elan-tiny": (6, {".pair": "1 0", **_chain(2), ".close": "5"}),
    "down": (5, {".pooled": "1", ".reduce": "2", ".strided": "3"}),
    "pool": (1, {}),
    "strided": (2, {".strided": "0"}),
    "spp": (
        1,
        {
            ".pair": "0.cv1 0.cv2",
            ".before.0": "0.cv3",
            ".before.1": "0.cv4",
            ".after.0": "0.cv5",
            ".after.1": "0.cv6",
            ".close": "0.cv7",
        },
    ),
    "spp-tiny": (9, {".pair": "1 0", ".after.0": "6", ".close": "8"}),
    "up": (4, {".reduce": "0", ".lateral": "2"}),
    "repconv": (1, {".dense": "0.rbr_dense", ".point": "0.rbr_1x1"}),
    "conv": (1, {"": "0"}),
}
HEADS = {"yolov7": "model.105", "yolov7-tiny": "model.77"}
NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


class _StandIn:
    """Takes the place of a pickled class or function, and only keeps the attributes it is given."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state if isinstance(state, dict) else {}


_STAND_INS = {
    f"{module}.{name}": type(name, (_StandIn,), {})
    for module, names in PICKLED_NAMES.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    tensors: dict[str, Tensor]
    """Under our names."""


def read_official(path: Path) -> Checkpoint:
    """The model in an official `.pt` file: its moving average if it has one."""
    checkpoint = _unpickle(path)
    model = (checkpoint.get("ema") or checkpoint.get("model")) if type(checkpoint) is dict else None
    if not isinstance(model, _STAND_INS["models.yolo.Model"]):
        raise InputError(
            f"{path} holds no YOLOv7 model under 'model' or 'ema'. Give an official checkpoint, "
            "or a .safetensors file from this product."
        )
    try:
        return _convert(model)
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a standard YOLOv7 or YOLOv7-tiny ({type(error).__name__}: {error}). "
            "Other sizes, edited layer lists and files with folded batch norms cannot be read."
        ) from error


def _unpickle(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals([(cls, name) for name, cls in _STAND_INS.items()]):
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            if not foreign:
                return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive or pickle fails in many ways.
        raise InputError(
            f"{path} is not a readable PyTorch checkpoint ({type(error).__name__}). "
            "It may be an incomplete download: fetch or copy it again."
        ) from error
    raise InputError(
        f"{path} names {', '.join(sorted(foreign))}, which a YOLOv7 or YOLOv7-tiny checkpoint does "
        "not contain. It was refused, and nothing in it was run."
    )


def _modules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in module.state["_modules"].items():
        if child is not None:
            yield from _modules(child, f"{prefix}{name}.")


def _convert(model: Any) -> Checkpoint:
    modules = dict(_modules(model))
    official = {
        prefix + name: tensor.detach()
        for prefix, module in modules.items()
        for name, tensor in (module.state["_parameters"] | module.state["_buffers"]).items()
        if tensor is not None
    }
    arch = next((arch for arch, head in HEADS.items() if f"{head}.anchors" in official), None)
    if arch is None:
        raise ValueError("its head is neither layer 105 nor layer 77")
    activation = type(modules["model.0.act."]).__name__
    if activation != ARCHITECTURES[arch].activation.kind:
        raise ValueError(f"its activation is {activation}")
    tensors = rename(official, arch)
    classes = len(official[f"{HEADS[arch]}.m.0.bias"]) // 3 - 5
    names = model.state.get("names") or range(classes)
    width = model.state.get("yaml", {}).get("width_multiple", 1.0)
    spec = ModelSpec(
        config=ModelConfig.model_validate({"arch": arch, "width": width}),
        classes=tuple(str(names[index]) for index in range(classes)),
        image_size=IMAGE_SIZE,
    )
    return Checkpoint(spec, tensors)


def rename(official: Mapping[str, Tensor], arch: str) -> dict[str, Tensor]:
    """An official state dict of `arch` as ours, in fp32. KeyError names a missing tensor."""
    tensors: dict[str, Tensor] = {}
    first = 0
    graph = graph_of(ModelConfig.model_validate({"arch": arch}))
    for block in graph.nodes.values():
        span, layers = LAYERS[_form(block, arch)]
        for ours, theirs in layers.items():
            parts = [_conv_and_norm(name, first) for name in theirs.split()]
            layer = block.name + ours
            tensors[f"{layer}.conv.weight"] = torch.cat(
                [official[f"{conv}.weight"] for conv, _ in parts]
            ).float()
            for name in NORM_TENSORS:
                joined = torch.cat([official[f"{norm}.{name}"] for _, norm in parts])
                tensors[f"{layer}.bn.{name}"] = joined.float()
            counter = f"{parts[0][1]}.num_batches_tracked"
            tensors[f"{layer}.bn.num_batches_tracked"] = official[counter].long()
        first += span
    head = HEADS[arch]
    for level in range(len(graph.outputs)):
        layer = f"detect.{level}.layer"
        weight = tensors[f"{layer}.conv.weight"] = official[f"{head}.m.{level}.weight"].float()
        tensors[f"{layer}.conv.bias"] = official[f"{head}.m.{level}.bias"].float()
        # The released inference files have both vectors folded into the convolution.
        shift = official.get(f"{head}.ia.{level}.implicit", torch.zeros(weight.shape[1]))
        scale = official.get(f"{head}.im.{level}.implicit", torch.ones(weight.shape[0]))
        tensors[f"{layer}.shift"] = shift.flatten().float()
        tensors[f"{layer}.scale"] = scale.flatten().float()
    tensors["anchors"] = official[f"{head}.anchor_grid"].reshape(3, 3, 2).float()
    return tensors


def _form(node: Node, arch: str) -> str:
    """The node's entry in `LAYERS`."""
    if node.kind == "conv" and len(node.sources) > 1:
        return "strided"
    tiny = f"{node.kind}-tiny"
    return tiny if arch == "yolov7-tiny" and tiny in LAYERS else node.kind


def _conv_and_norm(name: str, first: int) -> tuple[str, str]:
    offset, dot, part = name.partition(".")
    layer = f"model.{first + int(offset)}{dot}{part}"
    return (f"{layer}.0", f"{layer}.1") if "rbr" in part else (f"{layer}.conv", f"{layer}.bn")
