"""From a model file to a graph, in which each layer is a node."""

import ast
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from nets.config import ModelConfig, Part
from nets.errors import InputError, nearest
from nets.modelfile import (
    AUXILIARY_HEAD,
    HEADS,
    IMAGE_NUMBER,
    Layer,
    ModelFile,
    layer_place,
    locate,
    shown,
)
from nets.models.graph import IMAGE, Anchors, Graph, Node
from nets.models.layers import scaled
from nets.models.official.kinds import KINDS, REQUIRED, RULES
from nets.models.registry import ACTIVATION, resolve

FILE_DECIDES = ("levels", "c3", "backbone", "downsample", "fusion")
MAX_COPIES = 2000
"""Of all layers together, with their repeats."""


def file_graph(config: ModelConfig) -> Graph:
    file, nodes = config.config, dict[str, Node]()
    assert file
    modules, strides = config.used_modules(), {IMAGE: 1.0}
    if sum(_repeats(layer, file) for layer in file.layers) > MAX_COPIES:
        raise InputError(f"{file.name}: with repeats, it passes the limit of {MAX_COPIES} layers.")
    for layer in (*file.layers, file.head):
        if any(source not in nodes for source in _sources(layer) if source != IMAGE):
            raise file.refusal(layer, "it reads a layer that does not come before it.")
        if layer is not file.head:
            try:
                node = _node(layer, file, config.width, modules)
            except InputError as error:
                raise file.refusal(layer, str(error)) from None
            nodes[node.name], strides[node.name] = node, strides[node.sources[0]] * node.step
    outputs = tuple(sorted(_sources(file.head), key=strides.__getitem__))
    return Graph(nodes, outputs, _anchors(file), implicit=file.head.module != "Detect")


def check_edits(graph: Graph, config: ModelConfig) -> None:
    """Refuse the edits that need to know more of a model than its file says."""
    for key in FILE_DECIDES:
        if getattr(config, key) != ModelConfig.model_fields[key].default:
            raise InputError(
                f"model.{key} does not apply to a model file. Edit {config.name} instead."
            )
    blocks = [place for entry in config.blocks for place in entry.places]
    for key, places in (("blocks", blocks), ("attention", [e.at for e in config.attention])):
        if missing := next((place for place in places if place not in graph.nodes), None):
            raise InputError(
                f"model.{key}: {missing} does not exist in {config.name}. Its places are "
                f"layer.0 to {graph.places[-1]}, or just their numbers."
            )
    for node in map(graph.nodes.__getitem__, blocks):
        if node.part or len(node.sources) > 1:
            raise InputError(
                f"model.blocks cannot replace {node.origin}, which joins layers or is in "
                "model.modules. Edit the file instead."
            )
    for entry in config.attention:
        node = graph.nodes[entry.at]
        plain = node.kind == "Conv" and node.args.get("copies") == 1 and entry.at not in blocks
        if entry.mode == "replace" or (entry.mode == "inside" and not plain):
            raise InputError(
                f"model.attention: mode '{entry.mode}' does not apply to {node.origin}. Use mode "
                "'after', or 'inside' at a single Conv, or edit the file."
            )


def _sources(layer: Layer) -> tuple[str, ...]:
    return tuple(IMAGE if each == IMAGE_NUMBER else layer_place(each) for each in layer.sources)


def _repeats(layer: Layer, file: ModelFile) -> int:
    return max(round(layer.repeats * file.depth_multiple), 1) if layer.repeats > 1 else 1


def _node(layer: Layer, file: ModelFile, width: float, modules: Mapping[str, Part]) -> Node:
    repeats, origin = _repeats(layer, file), locate(file.name, layer.number, layer.module)
    node = Node(layer_place(layer.number), _sources(layer), layer.module, origin=origin)
    own_width, width = width, width * file.width_multiple
    if layer.module in modules:
        given = {"args": layer.args, "repeats": repeats, "widths": (width, own_width)}
        return replace(node, part=modules[layer.module], args=given)
    if not (kind := KINDS.get(layer.module)):
        raise InputError(_unknown(layer.module))
    if len(layer.sources) > 1 and not kind.joins:
        raise InputError("it takes one source. Join several with Concat first.")
    if repeats > 1 and kind.joins:
        raise InputError("a layer that joins its sources cannot repeat. Give 1.")
    args = dict(_named(layer.args, kind.args))
    if "channels" in args:
        node = replace(node, outputs=scaled(args.pop("channels"), width))
    if isinstance(activation := args.pop("activation", True), str):
        node = replace(node, activation=_activation(activation, modules))
    elif not activation:
        args["linear"] = True
    copies = repeats if kind.repeats == "chain" else 1
    args |= {"copies": copies} | ({"depth": repeats} if kind.repeats == "depth" else {})
    step = kind.step * args.get("stride", 1) / args.get("scale", 1)
    return replace(node, step=step ** min(copies, 16), args=args)


def _unknown(name: str) -> str:
    if name in (*HEADS, AUXILIARY_HEAD):
        return "only the last layer can be a head."
    near = nearest(name, KINDS, guess=False)
    return (
        f"this module is not built in. {f'Did you mean {near}? ' if near else ''}"
        f'For a class of your own, set model.modules: {{{name}: "package.module:Class"}}.'
    )


def _named(given: tuple, defaults: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    names = ", ".join(name.lstrip("_") for name in defaults)
    args = {**defaults, **dict(zip(defaults, given, strict=False))}
    if len(given) > len(defaults) or REQUIRED in args.values():
        raise InputError(f"its args are {shown(given)}, and it takes [{names}].")
    for name, value in args.items():
        if not name.startswith("_"):
            allows, wanted = RULES[name]
            if name in ("kernel", "stride", "padding") and isinstance(value, list):
                value = value[0] if value and value == value[:1] * 2 else value  # A square.
            if not allows(value):
                raise InputError(f"{name} is {shown(value)} in [{names}]. It must be {wanted}.")
            yield name, value


def _activation(text: str, modules: Mapping[str, Part]) -> Part:
    """Reads a call such as `nn.LeakyReLU(0.1)`, whose arguments must be literals."""
    try:
        call = ast.parse(text, mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError(text)
        name = ast.unparse(call.func)
        if name in modules and not (call.args or call.keywords):
            return modules[name]
        name = name.removeprefix("torch.").removeprefix("nn.")
        if name.lower() not in ACTIVATION.kinds:
            raise ValueError(text)
        named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        signature = inspect.signature(resolve(ACTIVATION, name))
        args = signature.bind(*map(ast.literal_eval, call.args), **named).arguments
        return Part(kind=name, args={key: args[key] for key in args if key != "inplace"})
    except (SyntaxError, TypeError, ValueError, ValidationError):
        raise InputError(
            f"the activation {shown(text)} cannot be read. Write one of PyTorch's, such as "
            "nn.LeakyReLU(0.1), or Name() for a name in model.modules."
        ) from None


def _anchors(file: ModelFile) -> Anchors:
    """Smallest first, to go with the finest output. A count gives squares, to be fitted later."""
    if isinstance(file.anchors, int):
        sides = np.geomspace(12, 384, len(file.head.sources) * file.anchors).round()
        return tuple(
            tuple((side, side) for side in row) for row in sides.reshape(-1, file.anchors).tolist()
        )
    rows = [tuple(zip(row[::2], row[1::2], strict=True)) for row in file.anchors]
    return tuple(sorted(rows, key=lambda row: sum(map(math.prod, row))))
