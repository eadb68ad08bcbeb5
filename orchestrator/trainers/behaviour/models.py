"""Probes of the networks, their blocks and their attention modules."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nets.config import YOLO_ARCHS, Attention, LossConfig, ModelConfig, Part
from nets.models import fused
from nets.models.base import ModelSpec
from nets.models.blocks import C3
from nets.models.build import assemble, build
from nets.models.layers import Conv, Kernel
from nets.models.plugs import plugged
from nets.models.registry import ACTIVATION, FUSION, Role, is_own, resolve
from nets.models.yolo import Yolo
from nets.samples import Targets
from nets.usercode import Code
from orchestrator.trainers.behaviour.fingerprints import (
    FLOAT32,
    FLOAT64,
    Fingerprint,
    fixed,
    summary,
    tensors,
    training_pass,
    with_fixed_weights,
)

SIDE = 64
TARGETS = Targets(
    image=np.array([0, 0, 0, 1, 1]),
    boxes=np.array(
        [[3, 5, 21, 30], [9, 8, 31, 29], [2, 11, 61, 58], [40, 33, 49, 46], [13, 21, 58, 43]],
        np.float32,
    ),
    labels=np.array([0, 1, 1, 0, 1]),
)


def probe_spec(**keys: Any) -> ModelSpec:
    config = ModelConfig.model_validate({"arch": "yolov7-tiny", "width": 1.0, "resnet": 10} | keys)
    return ModelSpec(config=config, classes=("a", "b"), image_size=SIDE)


def _shapes(module: nn.Module) -> Fingerprint:
    """Narrow models round their channel counts, so the true ones are taken at full width."""
    shapes = sorted((name, *tensor.shape) for name, tensor in module.state_dict().items())
    return {"shapes": summary([divmod(zlib.crc32(repr(shapes).encode()), 1 << 16)], FLOAT64)}


def network(arch: str) -> Fingerprint:
    model = build(probe_spec(arch=arch, width=0.125))
    found = training_pass(model, (2, 3, SIDE, SIDE))
    with torch.no_grad():
        shapes = [output.shape for output in model(torch.zeros(2, 3, SIDE, SIDE))]
    outputs = [fixed(f"output {n}", *shape).float() / 4 for n, shape in enumerate(shapes)]
    # Decoding, and the loss that the other detectors bring, take only fp32.
    model = with_fixed_weights(model, torch.float32)
    # A weights file refuses another decoding than its own, so an edit there has to retrain.
    with torch.no_grad():
        boxes, scores = model.eval().decode(outputs, (SIDE, SIDE))
    # Sorted, since rounding can reorder Faster R-CNN's candidates.
    decoded = {"boxes": boxes, "scores": scores}
    found |= {name: summary([x.flatten().sort()[0]], FLOAT32) for name, x in decoded.items()}
    if arch in YOLO_ARCHS:
        # On the small image every pooling window covers the whole of the coarsest features.
        wide = training_pass(model, (1, 3, 32, 512), backward=False)["outputs"]
        return found | {"wide outputs": wide} | _shapes(assemble(probe_spec(arch=arch)))
    terms = model.train().criterion(LossConfig())(outputs, TARGETS)
    return found | {name: summary([term], FLOAT32) for name, term in terms.items()}


def head(kind: str) -> Fingerprint:
    """A head's layers with one class and with two, its decoding and the anchor-free head's loss."""
    found = _shapes(assemble(probe_spec(head=kind, levels=["p2", "p3"])).get_submodule("detect"))
    for classes in (("a",), ("a", "b")):
        model = build(probe_spec(head=kind, width=0.125).model_copy(update={"classes": classes}))
        layers = model.get_submodule("detect.1")
        each = training_pass(layers, (2, _inputs(layers), 3, 4))
        found |= {f"{len(classes)} {name}": each[name] for name in ("start", "outputs")}
    if model.spec.config.anchored:
        return found
    with torch.no_grad():
        shapes = [output.shape for output in model(torch.zeros(2, 3, SIDE, SIDE))]
    fading = 0.7 * torch.cat([torch.arange(16).repeat(4), torch.ones(2)])
    outputs = [(fixed(f"{s}", *s).float() - fading).requires_grad_() for s in shapes]
    found["decoded"] = summary(model.decode(outputs, (SIDE, SIDE)), FLOAT32)
    targets = replace(TARGETS, boxes=TARGETS.boxes.copy())
    targets.boxes[3] = [41, 33, 43, 35]  # Smaller than a cell.
    gains = LossConfig(box="iou", free_box_gain=3, free_class_gain=0.2, dfl_gain=1)
    terms = list(model.criterion(gains)(outputs, targets).values())
    gradients = torch.autograd.grad(torch.stack(terms).sum(), outputs)
    return found | {"terms": summary(terms, FLOAT32), "gradient": summary(gradients, FLOAT32)}


def cpu_convolution() -> Fingerprint:
    """The kernel that takes over from `Conv` on large inputs."""

    def run(layer: Conv, x: Tensor) -> Tensor:
        return fused.conv_norm_activation(
            [x[:, :8], x[:, 8:]], layer.conv, layer.bn, str(layer.activation)
        )

    found: Fingerprint = {}
    for layer in (Conv(16, 16, "silu", 3), Conv(16, 16, "leaky")):
        nn.init.ones_(layer.conv.weight)
        each = training_pass(layer, (2, 16, 6, 6), torch.float32, run=run)
        found |= {f"{layer.activation} {name}": value for name, value in each.items()}
    return found


def c3() -> Fingerprint:
    model = build(probe_spec(width=0.125, c3="paper", c3_depth=2))
    blocks = [layer for layer in model.modules() if isinstance(layer, C3)]
    found = _shapes(assemble(probe_spec(arch="yolov7", c3="paper")))
    for index, block in enumerate(blocks):
        each = training_pass(block, (2, _inputs(block), 4, 4))
        found |= {f"{index} {name}": value for name, value in each.items()}
    return found


def _inputs(block: nn.Module) -> int:
    return next(layer.in_channels for layer in block.modules() if isinstance(layer, nn.Conv2d))


def attention(entry: Attention) -> Fingerprint:
    """A built-in or timm module, attached to one block in the entry's mode."""
    model = assemble(probe_spec(attention=[entry.model_copy(update={"at": "neck.p4"})]))
    assert isinstance(model, Yolo)
    block = with_fixed_weights(model.get_submodule("neck.p4"), torch.float64)
    shape = (2, _inputs(block), 5, 6)
    return training_pass(model.attention["neck_p4"], shape, run=lambda site, x: site(block, x))


def built_in(role: Role, part: Part) -> Fingerprint:
    """The module alone, between unequal channel counts."""
    shares = [8, 24]
    arguments = (shares, "silu") if role is FUSION else (32, 64, "silu")
    module = resolve(role, part.kind)(*(() if role is ACTIVATION else arguments), **part.args)
    for layer in module.modules():
        if isinstance(layer, Kernel):
            layer.draw()

    def run(module: nn.Module, x: Tensor) -> Tensor:
        # Enlarged, the input reaches the limits of activations such as ReLU6.
        return module(x.split(shares, 1) if role is FUSION else 4 * x)

    return training_pass(module, (2, 32, 6, 14), run=run)


class Difference(nn.Module):
    """A fusion that depends on the order of its inputs."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()

    def forward(self, features: list[Tensor]) -> Tensor:
        return features[0] - 2 * features[1]


def plugs() -> Fingerprint:
    """Where modules go and what they are given, whatever they are: these are no built-ins."""
    resizing = {"kernel_size": 2, "stride": 2}
    spec = probe_spec(
        width=0.125,
        blocks=[{"at": "neck.p4", "kind": "torch.nn:Conv2d", "args": {"kernel_size": 1}}],
        upsample={"kind": "torch.nn:ConvTranspose2d", "args": resizing},
        downsample={"kind": "torch.nn:Conv2d", "args": resizing},
        fusion=f"{__name__}:Difference",
        activation="torch.nn:Tanh",
    )
    return training_pass(build(spec.model_copy(update={"code": Code()})), (2, 3, SIDE, SIDE))


def levels(config: ModelConfig) -> Fingerprint:
    """The wiring, the anchors, and each level's weight in the objectness loss."""
    keys = config.model_dump(include={"arch", "levels"})
    model = build(probe_spec(**keys, width=0.125))
    # A model with p6 has to pad this width.
    found = training_pass(model, (2, 3, SIDE, 224), backward=False)
    with torch.no_grad():
        shapes = [output.shape for output in model(torch.zeros(2, 3, SIDE, SIDE))]
    outputs = [fixed(f"output {n}", *shape).float() + n for n, shape in enumerate(shapes)]
    none = np.zeros(0, np.int64)
    empty = Targets(image=none, boxes=np.zeros((0, 4), np.float32), labels=none)
    found["loss"] = summary([model.criterion(LossConfig())(outputs, empty)["object"]], FLOAT32)
    return found | _shapes(assemble(probe_spec(**keys)))


def own_modules(spec: ModelSpec) -> Fingerprint:
    """The user's modules in place. This covers the libraries and downloads that they rely on.

    It runs forwards only, since fp32 is all that they must take and its gradients are unsteady.
    """
    model, found = assemble(spec), Fingerprint()
    assert spec.code
    for name, module, use in plugged(model):
        if is_own(use.part.kind):
            with spec.code.inside():
                each = training_pass(module, use.shape, torch.float32, run=use.run, backward=False)
            found |= {f"{name} {key}": value for key, value in each.items()}
    return found


def backbone(config: ModelConfig) -> Fingerprint:
    """timm's network, as this version of timm builds it."""
    keys = config.model_dump(include={"arch", "backbone", "resnet", "width"})
    spec = probe_spec(**keys).model_copy(update={"image_size": 2 * SIDE})
    features = assemble(spec).get_submodule("backbone")
    return training_pass(features, (2, 3, SIDE, SIDE), backward=False)


def imagenet(config: ModelConfig) -> Fingerprint:
    """The backbone's pretrained weights, which this downloads if the machine lacks them."""
    keys = config.model_dump(include={"arch", "backbone", "resnet", "pretrained_backbone"})
    spec = probe_spec(**keys).model_copy(update={"image_size": 2 * SIDE})
    weights = tensors(assemble(spec, download=True).get_submodule("backbone"))
    each = np.array([summary([tensor], 0)[1:] for tensor in weights.values()])
    # Relative to its own norm, a small tensor counts as much as a large one.
    relative = each / (each[:, :1] + 1e-12)
    return {"norms": summary(each[:, 0], FLOAT32), "directions": summary(relative, FLOAT32)}
