"""Finding a model file's layers in an edited copy, where an insertion has moved their numbers."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from nets.config import ModelConfig
from nets.errors import InputError
from nets.modelfile import MAX_LAYERS, Layer, layer_place
from nets.models.graph import IMAGE
from nets.models.official.nodes import file_graph

DEPTH = 8
"""How far back the layers before two candidates are compared."""
SURE, LEAST_SURE = 4, 1 / 3
"""A pair is no accident if it scores this. That share of the smaller model's layers must."""


def renumbered(
    theirs: ModelConfig, tensors: Mapping[str, Tensor], ours: ModelConfig
) -> tuple[ModelConfig, dict[str, Tensor]]:
    """The same model and tensors, with each layer numbered as its counterpart in `ours`.

    A layer that has no counterpart is numbered past any file's last.
    """
    file, target = theirs.config, ours.config
    if not (file and target):
        fix = "model.config to its model file" if file else f"model.arch to {theirs.arch}"
        raise InputError(f"it holds {theirs.name}, which cannot start {ours.name}. Set {fix}.")
    widths = file.width_multiple * theirs.width, target.width_multiple * ours.width
    scores = _scores(theirs, ours)
    pairs = _best_pairs(scores)
    sure = sum(scores[pair] >= SURE for pair in pairs)
    if not math.isclose(*widths) or sure < LEAST_SURE * min(scores.shape):
        raise InputError(
            f"its model, at width {widths[0]:g}, shares too few layers with {target.name} at width "
            f"{widths[1]:g}. Match model.config and model.width to it, or train from scratch."
        )
    numbers = {each.number: MAX_LAYERS + each.number for each in file.layers}
    numbers |= {file.layers[a].number: target.layers[b].number for a, b in pairs}
    places = {layer_place(old): layer_place(new) for old, new in numbers.items()}

    def moved(layer: Layer) -> Layer:
        sources = tuple(numbers.get(source, source) for source in layer.sources)
        number = numbers.get(layer.number, target.head.number)
        return layer.model_copy(update={"number": number, "sources": sources})

    def placed(entry: Any) -> Any:
        at = places[entry.at] if isinstance(entry.at, str) else tuple(map(places.get, entry.at))
        return entry.model_copy(update={"at": at})

    def named(found: re.Match) -> str:
        place = places.get(f"layer.{found[2]}", found[0])
        return f"attention.{place.replace('.', '_')}" if found[1] else place

    layers = {"layers": tuple(map(moved, file.layers)), "head": moved(file.head)}
    changes = {
        "config": file.model_copy(update=layers | {"width_multiple": target.width_multiple}),
        "width": ours.width,
        "attention": tuple(map(placed, theirs.attention)),
        "blocks": tuple(map(placed, theirs.blocks)),
    }
    start = re.compile(r"^(attention\.)?layer[._](\d+)")
    renamed = {start.sub(named, name): tensor for name, tensor in tensors.items()}
    return theirs.model_copy(update=changes), renamed


def _scores(theirs: ModelConfig, ours: ModelConfig) -> np.ndarray:
    """For each pair of layers: 0 if they differ, else 1 and how far back their sources agree."""
    labels: dict[object, int] = {}
    first, second = (_ancestries(config, labels) for config in (theirs, ours))
    return (first[:, None] == second).sum(-1)


def _ancestries(config: ModelConfig, labels: dict[object, int]) -> np.ndarray:
    """(layers, 1 + DEPTH) labels: of each layer alone, then with ever more of those before it."""
    rows = {IMAGE: [-1] * (1 + DEPTH)}
    for name, node in file_graph(config).nodes.items():
        # Other repeats or another activation leave the weights that there are useful.
        counts = ("copies", "depth", "repeats", "widths")
        args = {key: value for key, value in node.args.items() if key not in counts}
        row = [labels.setdefault(repr((node.kind, node.outputs, args)), len(labels))]
        for depth in range(DEPTH):
            key = (depth, row[-1], *(rows[source][depth] for source in node.sources))
            row.append(labels.setdefault(key, len(labels)))
        rows[name] = row
    return np.array([*rows.values()][1:])


def _best_pairs(scores: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of highest total score that keep both orders (Needleman and Wunsch, 1970)."""
    best = np.zeros(np.add(scores.shape, 1), int)
    for a, row in enumerate(scores):
        best[a + 1, 1:] = np.maximum.accumulate(np.maximum(best[a, 1:], best[a, :-1] + row))
    (a, b), pairs = scores.shape, []
    while a and b:
        if best[a, b] == best[a, b - 1]:
            b -= 1
        elif best[a, b] == best[a - 1, b]:
            a -= 1
        else:
            a, b = a - 1, b - 1
            pairs.append((a, b))
    return pairs
