"""A detector's blocks in words and figures, for `nets.diagram` to draw."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from nets.config import Attention, Part
from nets.diagram.blocks import Block
from nets.models.graph import CONCAT, IMAGE, Node
from nets.models.layers import Kernel
from nets.models.yolo import Yolo

KINDS = {
    "elan": "ELAN",
    "c3": "C3",
    "spp": "SPP",
    "repconv": "RepConv",
    "up": "nearest",
    "down": "pool + conv",
    "pool": "max pool",
}
"""What to call a node's kind, where that is not its own name."""
UNSAID = {"hidden", "chain", "layers", "tail", "every", "deep", "kernel"}
"""Arguments that follow from the architecture and its width, or that the kind's name gives."""


def described(model: Yolo) -> Iterator[tuple[Block, list[str]]]:
    """Each block, with no cost yet, and the names of the modules that make up its cost."""
    config, graph, size = model.spec.config, model.graph, model.padded(model.spec.image_size)

    def block(name: str, sources: tuple[str, ...], kind: str, **more: Any) -> Block:
        channels, stride = model.shapes[name]
        attention = " + ".join(_attention(each) for each in config.attention if each.at == name)
        sources = tuple(source for source in sources if source != IMAGE)
        more["attention"] = attention
        return Block(name, sources, kind, channels, stride, size // stride, 0, 0, **more)

    def site(place: str) -> list[str]:
        key = place.replace(".", "_")
        return [f"attention.{key}"] if key in model.attention else []

    # A timm backbone is one module. Its cost is shown at the first of the features that it gives.
    previous: tuple[str, ...] = ()
    for place in graph.features:
        options = "counted above" if previous else "whole"
        yield (
            block(place, previous, str(config.backbone), options=options),
            [*site(place), *([] if previous else ["backbone"])],
        )
        previous = (place,)
    for node in graph.nodes.values():
        yield block(node.name, node.sources, **_words(model, node)), [node.name, *site(node.name)]
    for place, key in zip(graph.outputs, model.detect, strict=True):
        stride = model.shapes[place].stride
        name = f"detect.p{stride.bit_length() - 1}"
        layer = Block(name, (place,), config.head, 0, stride, size // stride, 0, 0, predicts=True)
        yield layer, [f"detect.{key}"]


def _words(model: nn.Module, node: Node) -> dict[str, str]:
    kind = KINDS.get(node.kind, node.kind.removeprefix("nn."))
    # An argument that is 1 or unset, such as `groups`, says nothing.
    args = {k: v for k, v in node.args.items() if k not in UNSAID and v not in (1, None)}
    if kernel := node.args.get("kernel"):
        kind = f"{kind} {kernel}×{kernel}"
    if node.part:
        kind, args = node.part.kind, node.part.args
    # Modules of the user's, and attention modules, bring their own activations.
    layers = model.get_submodule(node.name).modules()
    activated = any(isinstance(layer, Kernel) for layer in layers)
    return {
        "kind": kind,
        "options": _listed(args),
        "activation": _named(node.activation) if activated else "",
        "fusion": "" if node.fusion == CONCAT else _named(node.fusion),
    }


def _attention(entry: Attention) -> str:
    return _named(entry) + ("" if entry.mode == "after" else f" {entry.mode}")


def _named(part: Part) -> str:
    return f"{part.kind}({_listed(part.args)})" if part.args else part.kind


def _listed(args: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={args[name]}" for name in sorted(args))
