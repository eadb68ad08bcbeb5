"""timm's networks as sources of features at given strides."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models import PretrainedCfg, get_pretrained_cfg
from torch import Tensor, nn

from nets.errors import InputError, nearest
from nets.models.base import ModelSpec
from nets.models.folding import fold_norm
from nets.models.layers import FoldedConv, scaled

RESNETS = {
    10: "resnet10t.c3_in1k",
    18: "resnet18.a1_in1k",
    34: "resnet34.a1_in1k",
    50: "resnet50.a1_in1k",
}


class Features(nn.Module):
    """Normalises images as the network's weights expect, and returns one map per stride.

    A network that takes only one input size has it in `side`: images are padded up to it.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, net: Any, strides: Sequence[int], side: int | None = None) -> None:
        super().__init__()
        self.net, self.strides, self.side = net, strides, side
        deepest = {stride: index for index, stride in enumerate(net.feature_info.reduction())}
        if not set(strides) <= set(deepest):
            raise ValueError(f"its features have strides {list(deepest)}")
        self.indices = [deepest[stride] for stride in strides]
        self.channels = [net.feature_info.channels()[index] for index in self.indices]
        self.nhwc = getattr(net, "output_fmt", None) == "NHWC"
        for name in ("mean", "std"):
            values = torch.tensor(net.pretrained_cfg[name], dtype=torch.float32).view(1, 3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        x = (images - self.mean) / self.std
        if self.side is not None:
            x = F.pad(x, (0, max(self.side - width, 0), 0, max(self.side - height, 0)))
        outputs, features = self.net(x), []
        for index, stride in zip(self.indices, self.strides, strict=True):
            x = outputs[index].permute(0, 3, 1, 2) if self.nhwc else outputs[index]
            if self.side is not None:
                x = x[:, :, : height // stride, : width // stride]
            features.append(x.contiguous(memory_format=torch.channels_last))
        return features


def feature_backbone(spec: ModelSpec, strides: Sequence[int], download: bool) -> Features:
    """`model.backbone`, tried once so that a network that cannot serve fails before training."""
    name = str(spec.config.backbone)
    settings = _settings(name)
    if spec.config.pretrained_backbone and not settings.has_weights:
        raise InputError(f"model.pretrained_backbone: timm has no weights for '{name}'.")
    side = spec.image_size if settings.fixed_input_size else None
    height, width = (side, side) if side else (64, 96)
    try:
        features = Features(_create(name, download, img_size=side), strides, side)
        with torch.no_grad():
            maps = features.eval()(torch.zeros(1, 3, height, width))
        shapes = [tuple(x.shape[1:]) for x in maps]
        if shapes != [
            (c, height // s, width // s) for c, s in zip(features.channels, strides, strict=True)
        ]:
            raise ValueError(f"a {height}×{width} image gives features of {shapes}")
    except InputError:
        raise
    except Exception as error:  # timm's hundreds of networks fail each in their own way.
        listed = " and ".join(", ".join(map(str, strides)).rsplit(", ", 1))
        raise InputError(
            f"model.backbone: '{name}' does not give features at strides {listed} "
            f"({type(error).__name__}: {error}). Choose a hierarchical network, such as resnet50, "
            "convnext_tiny or swin_tiny_patch4_window7_224."
        ) from error
    return features.train()


def _settings(name: str) -> Any:
    # Only timm's own names: a hub address would be fetched even with no download asked for.
    if not timm.is_model(name):
        near = nearest(name, timm.list_models())
        hint = f"Did you mean '{near}'?" if near else "timm.list_models() lists the names."
        raise InputError(f"model.backbone: timm has no model '{name}'. {hint}")
    try:
        return get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError as error:
        raise InputError(f"model.backbone: {error} Leave out the part after the dot.") from error


def resnet(spec: ModelSpec, strides: Sequence[int], download: bool) -> Features:
    width = spec.config.width
    # Residual branches that start switched off, as timm's do, learn too slowly in a short run.
    options: dict[str, Any] = {"zero_init_last": False}
    if width != 1:
        # timm's 7×7 stem always has 64 channels. Its stem of three 3×3 convolutions scales.
        options |= {
            "channels": tuple(scaled(channels, width) for channels in (64, 128, 256, 512)),
            "stem_type": "deep",
            "stem_width": scaled(32, width),
        }
    return Features(_create(RESNETS[spec.config.resnet], download, **options), strides)


def _create(name: str, download: bool, **options: Any) -> nn.Module:
    try:
        return timm.create_model(name, features_only=True, pretrained=download, **options)
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        if not download:
            raise
        raise InputError(
            f"model.pretrained_backbone: could not load the weights of '{name}' "
            f"({type(error).__name__}: {error}). Check the connection, or set it to false."
        ) from error


@torch.no_grad()
def fold_resnet(net: nn.Module) -> dict[nn.Module, nn.Module]:
    """Replacements that fold each batch norm of a ResNet into the convolution before it."""
    replacements: dict[nn.Module, nn.Module] = {}
    leaves = [layer for layer in net.modules() if not list(layer.children())]
    for conv, norm in pairwise(leaves):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            replacements[conv] = FoldedConv(*fold_norm(conv.weight, norm), conv.stride[0], "none")
            replacements[norm] = nn.Identity()
    return replacements
