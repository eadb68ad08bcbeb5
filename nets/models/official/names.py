"""From the names of an official checkpoint's tensors to ours."""

import re
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from nets.config import ModelConfig
from nets.modelfile import ModelFile, layer_place
from nets.models.edits import graph_of
from nets.models.graph import Node
from nets.models.yolo import level_key

PARTS = {
    "m": "units",
    "act": "activation.layer",
    "rbr_dense.0": "dense.conv",
    "rbr_dense.1": "dense.bn",
    "rbr_1x1.0": "point.conv",
    "rbr_1x1.1": "point.bn",
    "rbr_identity": "identity",
} | {f"cv{index + 1}": f"convs.{index}" for index in range(7)}
"""Within a model file's layer."""
_PART = re.compile(rf"\b({'|'.join(map(re.escape, PARTS))})(?=\.)")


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


def by_layer(
    official: Mapping[str, Tensor], file: ModelFile, mapped: Collection[str]
) -> dict[str, Tensor]:
    """The tensors of the file's layers. Those of a `mapped` module keep their own names."""
    layers, tensors = {str(layer.number): layer for layer in file.layers}, {}
    for name, tensor in official.items():
        _, number, rest = name.split(".", 2)
        if not (layer := layers.get(number)):
            continue
        if layer.module in mapped:
            holder = "fusion.layer." if len(layer.sources) > 1 else "layer."
            copy = re.match(r"\d+\.", rest) if layer.repeats > 1 else None
            rest = f"{copy[0]}{holder}{rest[copy.end() :]}" if copy else holder + rest
        elif rest.endswith(("conv.bias", "rbr_reparam.bias")):
            raise ValueError("its batch norms are folded")
        else:
            rest = _PART.sub(lambda part: PARTS[part[0]], rest)
        tensors[f"{layer_place(layer.number)}.{rest}"] = tensor
    return tensors


def head_tensors(
    official: Mapping[str, Tensor], head: str, strides: Sequence[int]
) -> dict[str, Tensor]:
    """`strides` are in the order of the head's sources."""
    tensors = {}
    for level, stride in enumerate(strides):
        layer = f"detect.{level_key(stride)}.layer"
        weight = tensors[f"{layer}.conv.weight"] = official[f"{head}.m.{level}.weight"]
        tensors[f"{layer}.conv.bias"] = official[f"{head}.m.{level}.bias"]
        # The released inference files have both vectors folded into the convolution.
        shift = official.get(f"{head}.ia.{level}.implicit", torch.zeros(weight.shape[1]))
        scale = official.get(f"{head}.im.{level}.implicit", torch.ones(weight.shape[0]))
        tensors[f"{layer}.shift"], tensors[f"{layer}.scale"] = shift.flatten(), scale.flatten()
    anchors = official[f"{head}.anchor_grid"].reshape(len(strides), -1, 2)
    return tensors | {"anchors": anchors[torch.tensor(strides).argsort()]}


def rename(official: Mapping[str, Tensor], arch: str) -> dict[str, Tensor]:
    """An official state dict of `arch` as that of `model.arch`. KeyError names a missing tensor."""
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
            )
            for name in NORM_TENSORS:
                joined = torch.cat([official[f"{norm}.{name}"] for _, norm in parts])
                tensors[f"{layer}.bn.{name}"] = joined
            counter = f"{parts[0][1]}.num_batches_tracked"
            tensors[f"{layer}.bn.num_batches_tracked"] = official[counter]
        first += span
    return tensors | head_tensors(official, HEADS[arch], (8, 16, 32))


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
