"""Recognising a layer by what it is, since an edit of a model file shifts the layers' indices."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook


class Layer(NamedTuple):
    """One row of a model file, as it was built."""

    kind: str
    in_backbone: bool
    width: int
    """Of its output, which tells its level. 0 if that is no feature map."""
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    """Of its parameters, by their names within the layer."""

    def shared(self, other: Layer) -> int:
        """How many values of its kernels and matrices have a place in `other`."""
        common = set(self.shapes) & set(other.shapes) if self.width == other.width else ()
        return sum(torch.Size(shape).numel() for _, shape in common if len(shape) > 1)


def layers_of(model: Any, size: int) -> list[Layer]:
    """It runs a copy of the model on an image of `size`."""
    model, widths = deepcopy(model).float().eval(), {}

    def measure(module: nn.Module, _inputs: object, output: object) -> None:
        widths[module] = output.shape[-1] if isinstance(output, Tensor) else 0

    for module in model.model:
        module.register_forward_hook(measure)
    with torch.no_grad():
        model(torch.zeros(1, 3, size, size))
    return [
        Layer(
            type(module).__name__,
            index < len(model.yaml["backbone"]),
            widths.get(module, 0),
            tuple((name, tuple(each.shape)) for name, each in module.named_parameters()),
        )
        for index, module in enumerate(model.model)
    ]


def seeded(build: Callable[[], Any], seed: int, size: int) -> Any:
    """The model that `build` gives, with each layer's initial values drawn from a seed of its own.

    So a layer starts the same in every model that has it, and keeps the initialisation that its
    class gives it. A first build finds which layer each parameter belongs to.
    """
    created: list[tuple[nn.Module, str]] = []
    with register_module_parameter_registration_hook(lambda *new: created.append(new[:2])):
        model = build()
    names: dict[nn.Module, str] = {}
    alike: Counter[Layer] = Counter()
    for layer, module in zip(layers_of(model, size), model.model):
        alike[layer] += 1
        # Not by the width itself, so that the image size changes no initial value.
        key = layer._replace(width=layer.width and round(size / layer.width)), alike[layer]
        names.update({inner: f"{key} {path}" for path, inner in module.named_modules()})
    keys = iter([module in names and f"{names[module]} {name}" for module, name in created])

    def reseed(*_: object) -> None:
        if key := next(keys, None):
            torch.default_generator.manual_seed(zlib.crc32(f"{seed} {key}".encode()))

    torch.manual_seed(seed)
    with register_module_parameter_registration_hook(reseed):
        return build()


def pair(ours: list[Layer], theirs: list[Layer]) -> dict[int, int]:
    """For each of our layers that has one, the index of its counterpart among `theirs`.

    It is the pairing in order that carries over the most values, and then any layer that was moved.
    """
    # best[i][j] pairs the first i of ours with the first j of theirs. On a tie, the earlier wins.
    best: list[list[Any]] = [[(0, ())] * (len(theirs) + 1) for _ in range(len(ours) + 1)]
    for i, layer in enumerate(ours):
        for j, other in enumerate(theirs):
            options = [best[i][j + 1], best[i + 1][j]]
            if shared := layer.shared(other):
                total, pairs = best[i][j]
                options.append((total + shared + (layer == other), (*pairs, (i, j))))
            best[i + 1][j + 1] = max(options, key=lambda option: option[0])
    paired = dict(best[-1][-1][1])
    for i, layer in enumerate(ours):
        free = (j for j, other in enumerate(theirs) if other == layer and j not in paired.values())
        if i not in paired and layer.shapes and (j := next(free, -1)) >= 0:
            paired[i] = j
    return paired


def renumber(source: Any, model: Any, size: int) -> dict[int, int]:
    """Put the layers of `source` at the indices that they have in `model`, and return the pairs.

    Where `source` has no counterpart, it takes the layer of `model` itself, which loading keeps.
    """
    ours, theirs = layers_of(model, size), layers_of(source, size)
    paired = pair(ours[:-1], theirs[:-1])
    paired[len(ours) - 1] = len(theirs) - 1
    _match_levels(source.model[-1], model.model[-1])
    source.model = nn.Sequential(
        *(source.model[paired[i]] if i in paired else own for i, own in enumerate(model.model))
    )
    return paired


def _match_levels(source: Any, head: Any) -> None:
    """A head has a branch for each stride, and a new level shifts those too."""
    theirs, ours = (getattr(each, "stride", torch.empty(0)).tolist() for each in (source, head))
    for name, own in head.named_children():
        branches: Any = getattr(source, name, None)
        lists = isinstance(own, nn.ModuleList) and isinstance(branches, nn.ModuleList)
        if lists and theirs != ours and (len(branches), len(own)) == (len(theirs), len(ours)):
            known = dict(zip(theirs, branches))
            setattr(source, name, nn.ModuleList(map(known.get, ours, own)))
