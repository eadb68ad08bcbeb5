"""Probes of the layers that model files name, each in the smallest file that holds it."""

from functools import partial

from nets.config import ModelConfig
from nets.modelfile import parse_model_file
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.official.kinds import KINDS
from orchestrator.trainers.behaviour.fingerprints import Fingerprint, Probe, training_pass

ARGS: dict[str, list] = {
    "Conv": [64, 4, 2, 1],
    "nn.Conv2d": [64, 1],
    "nn.Upsample": [None, 2],
    "nn.MaxPool2d": [2, 2],
}
"""For the kinds that need more than their channels, or would leave some of their code out."""


def layer(name: str) -> Fingerprint:
    kind = KINDS[name]
    args = ARGS.get(name, [64] if "channels" in kind.args else [])
    rows = [
        [-1, 1, "Conv", [64, 3, 2]],
        [-1, 1, "Conv", [64, 1, 1]],
        [[-1, -2] if kind.joins else -1, 2 if kind.repeats == "depth" else 1, name, args],
    ]
    head = [[-1, 1, "Detect", ["nc", 1]]]
    config = ModelConfig(config=parse_model_file({"backbone": rows, "head": head}, "the probe"))
    model = build(ModelSpec(config=config, classes=("a",), image_size=32))
    return training_pass(model, (2, 3, 8, 32))


BUILT_IN: dict[str, Probe] = {f"layer {name}": partial(layer, name) for name in KINDS}
