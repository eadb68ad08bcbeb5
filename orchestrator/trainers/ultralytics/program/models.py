"""A variant's trainer and its starting model."""

from __future__ import annotations

import json
import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from ultralytics.models.rtdetr import train as rtdetr
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn import tasks

from .layers import renumber, seeded

LEAST_LOADED = 0.1
"""Below this share of a model's values, starting weights fit it only by chance."""


class Refusal(Exception):
    """Something that the user can fix, in words for them."""


def read_checkpoint(path: str) -> Any:
    """The model in a `.pt` file, in fp32."""
    load = getattr(tasks, "load_checkpoint", None) or tasks.attempt_load_one_weight
    with tempfile.TemporaryDirectory() as folder:
        # It rewrites some names, such as those with a quote, and then looks for the file online.
        (plain := Path(folder, "weights.pt")).symlink_to(Path(path).resolve(strict=True))
        return load(str(plain))[0]


def trainer_class(definition: dict[str, Any]) -> Any:
    """The one that Ultralytics trains this model file with."""
    head = str(definition["head"][-1][2])
    if "RTDETR" in head.upper():
        return rtdetr.RTDETRTrainer
    if (task := tasks.guess_model_task(definition)) != "detect":
        raise Refusal(
            f"model: its head, {head}, is for the task '{task}'. Only detection runs here."
        )
    return DetectionTrainer


def fixed_arguments(settings: dict[str, Any], images: list[str], scratch: Path) -> dict[str, Any]:
    """The arguments that are not the user's to set. `images` are the training images."""
    lists = {"train": images, "val": images[:1]}  # Its own validation never runs.
    for split, files in lists.items():
        (scratch / f"{split}.txt").write_text("\n".join(files), encoding="utf-8")
    data = {"path": str(scratch), "train": "train.txt", "val": "val.txt"}
    text = json.dumps({**data, "names": settings["classes"]}, ensure_ascii=False)
    (scratch / "data.yaml").write_text(text, encoding="utf-8")
    return {
        "model": "model.yaml",
        "data": str(scratch / "data.yaml"),
        "project": str(scratch),
        "name": "run",
        "exist_ok": True,
        "patience": 0,
        "plots": False,
        "save": False,
    }


def starting_model(trainer: Any, settings: dict[str, Any], seed: int) -> tuple[Any, dict[str, Any]]:
    """The model before its first step, and what it took from the starting weights."""
    size, classes = trainer.args.imgsz, len(settings["classes"])
    definition = {**settings["definition"], "nc": classes, "yaml_file": "model.yaml"}

    def build() -> Any:
        model = trainer.get_model(cfg=deepcopy(definition), verbose=False)
        if size % (stride := max(int(model.stride.max()), 32)):
            raise Refusal(f"imgsz: {size} would be rounded. Give a multiple of {stride}.")
        return model

    model = seeded(build, seed, size)
    if not settings["weights"]:
        return model, {}
    source = read_checkpoint(settings["weights"])
    scales = [each.yaml.get("scales") and each.yaml.get("scale") for each in (source, model)]
    if all(scales) and scales[0] != scales[1]:
        raise Refusal(
            f"pretrained: the weights are of scale '{scales[0]}', and the model is of scale "
            f"'{scales[1]}'. Give weights of the model's scale."
        )
    own = set(map(id, model.parameters()))
    paired = renumber(source, model, size)
    model.load(source, verbose=False)
    given = {name: each for name, each in source.named_parameters() if id(each) not in own}
    parameters = dict(model.named_parameters())
    fresh = [
        n for n, each in parameters.items() if n not in given or not torch.equal(given[n], each)
    ]
    total = sum(each.numel() for each in parameters.values())
    share = 1 - sum(parameters[name].numel() for name in fresh) / total
    if share < LEAST_LOADED:
        raise Refusal(
            f"pretrained: only {share:.0%} of the model's values have a place in these weights. "
            "Give the weights of the model that it was made from, or remove the key."
        )
    indices = sorted({int(name.split(".")[1]) for name in fresh if name.startswith("model.")})
    return model, {
        "share": share,
        "classes": list(source.names.values()),
        "moved": sum(ours != theirs for ours, theirs in paired.items()),
        "fresh": [
            f"{'part of ' * (i in paired)}{i} ({type(model.model[i]).__name__})" for i in indices
        ],
    }


def optimiser(trainer: Any, build: Any, given: dict[str, Any], **arguments: Any) -> Any:
    """What `build`, a trainer's `build_optimizer`, gives. With `auto`, given values still hold."""
    chosen = build(**arguments)
    if arguments["name"].lower() != "auto":
        return chosen
    if "warmup_bias_lr" in given:
        trainer.args.warmup_bias_lr = given["warmup_bias_lr"]
    if not {"lr0", "momentum"} & given.keys():
        return chosen
    group = min(chosen.param_groups, key=lambda each: each["lr"])
    trainer.args.lr0 = arguments["lr"] = given.get("lr0", group["lr"])
    arguments["momentum"] = given.get("momentum", group.get("momentum") or group["betas"][0])
    return build(**{**arguments, "name": type(chosen).__name__})
