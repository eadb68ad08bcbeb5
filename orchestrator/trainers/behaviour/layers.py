"""Probes of the layers that model files name, each in the smallest file that holds it."""

import json
from collections.abc import Iterator
from functools import partial

from nets.config import ModelConfig, Part
from nets.modelfile import parse_model_file
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.official.kinds import KINDS
from nets.models.registry import FUSION, is_own
from orchestrator.trainers.behaviour.fingerprints import Fingerprint, Probe, training_pass

ARGS: dict[str, list] = {
    "Conv": [64, 4, 2, 1],
    "nn.Conv2d": [64, 1],
    "nn.Upsample": [None, 2],
    "nn.MaxPool2d": [2, 2],
}
"""For the kinds that need more than their channels, or would leave some of their code out."""


def layer(name: str, mapped: Part | None = None) -> Fingerprint:
    if mapped:
        joins, args = mapped.kind in FUSION.kinds, list[int]()
    else:
        joins = KINDS[name].joins
        args = ARGS.get(name, [64] if "channels" in KINDS[name].args else [])
    repeats = 2 if not mapped and KINDS[name].repeats == "depth" else 1
    rows = [
        [-1, 1, "Conv", [64, 3, 2]],
        [-1, 1, "Conv", [64, 1, 1]],
        [[-1, -2] if joins else -1, repeats, name, args],
    ]
    head = [[-1, 1, "Detect", ["nc", 1]]]
    file = parse_model_file({"backbone": rows, "head": head}, "the probe")
    config = ModelConfig(config=file, modules={name: mapped} if mapped else {})
    model = build(ModelSpec(config=config, classes=("a",), image_size=32))
    return training_pass(model, (2, 3, 8, 32))


BUILT_IN: dict[str, Probe] = {f"layer {name}": partial(layer, name) for name in KINDS}


def parts(config: ModelConfig) -> Iterator[tuple[str, Probe]]:
    """The user's own modules are probed with the rest of their code."""
    assert config.config
    modules = config.used_modules()
    for name in {each.module for each in config.config.layers}:
        if name not in modules:
            yield f"layer {name}", partial(layer, name)
        elif not is_own((part := modules[name]).kind):
            text = json.dumps(part.args, sort_keys=True)
            yield f"layer as {part.kind} {text}", partial(layer, "Mapped", part)
