"""Answering requests, one JSON object a line, so that the imports are paid for once."""

from __future__ import annotations

import json
import math
import traceback
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch
import ultralytics
from ultralytics.cfg import get_cfg
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import guess_model_scale
from ultralytics.utils import downloads

from . import costs
from .detection import Detector
from .models import (
    Refusal,
    fixed_arguments,
    optimiser,
    read_checkpoint,
    starting_model,
    trainer_class,
)

MOST_KEPT = 8


class Requests:
    """Each public method is one kind of request."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._activation = scratch, Conv.default_act
        self._built: dict[str, tuple[Any, dict[str, Any]]] = {}

    def about(self) -> dict[str, Any]:
        return {
            "version": ultralytics.__version__,
            "defaults": vars(get_cfg()),
            "published": sorted(downloads.GITHUB_ASSETS_NAMES),
        }

    def scale(self, name: str) -> str:
        return guess_model_scale(name)

    def definition(self, path: str) -> dict[str, Any]:
        """The model file that a checkpoint was built from."""
        return read_checkpoint(path).yaml

    def download(self, path: str) -> None:
        downloads.attempt_download_asset(path)

    def describe(self, settings: dict[str, Any], images: int) -> dict[str, Any]:
        """Check a variant's arguments, and build its model and its optimiser."""
        given = settings["arguments"]
        trainer, model, facts = self._build(settings)
        args = trainer.args
        steps = math.ceil(images / max(args.batch, args.nbs)) * args.epochs
        values = {"lr": args.lr0, "momentum": args.momentum, "decay": 0.0, "iterations": steps}
        build = trainer.build_optimizer
        chosen = optimiser(trainer, build, given, model=model, name=args.optimizer, **values)
        rate = min(group["lr"] for group in chosen.param_groups)
        return {**facts, "optimizer": type(chosen).__name__, "lr": rate}

    def latency(self, settings: dict[str, Any], precision: str, passes: Any) -> dict[str, float]:
        model = self._build(settings)[1]
        device = _device("cuda" if settings["gpu"] else "cpu")
        return costs.latency(model, settings["arguments"], device, precision, passes)

    def load(self, path: str, arguments: Any, device: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self._detector = Detector.stored(path, arguments, self._scratch, _device(device), precision)

    def detect(self, files: list[str], confidence: float, limit: int | None, out: str) -> None:
        np.save(out, self._detector.detect(files, confidence, limit))

    def _build(self, settings: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        given = settings["arguments"]
        # The name "cpu" would make some releases hide the GPUs from every later request.
        cpu = torch.device("cpu")
        overrides = {**given, **fixed_arguments(settings, [], self._scratch), "device": cpu}
        trainer = trainer_class(settings["definition"])(overrides=overrides)
        # A search asks for one model many times.
        shaping = {name: given.get(name) for name in ("imgsz", "nms", "cls_remap")}
        if (key := json.dumps({**settings, "arguments": shaping})) not in self._built:
            # In older releases, one model file's `activation` stays for all later models.
            Conv.default_act = self._activation
            model, loaded = starting_model(trainer, settings, 0)
            model.nc = len(settings["classes"])  # As training sets it. The automatic rate reads it.
            kept = costs.activations(model, given["imgsz"])
            facts = {"cost": costs.count(model, given), "activations": kept, "loaded": loaded}
            self._built[key] = model, facts
            if len(self._built) > MOST_KEPT:
                del self._built[next(iter(self._built))]
        return (trainer, *self._built[key])


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise Refusal("Its PyTorch finds no GPU.")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def serve(requests: TextIO, replies: TextIO, scratch: Path) -> None:
    handler = Requests(scratch)
    for line in requests:
        name, arguments = json.loads(line)
        try:
            reply = {"value": getattr(handler, name)(**arguments)}
        except Refusal as error:
            reply = {"refusal": str(error)}
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}, line {place.lineno}"
            reply = {"error": f"{type(error).__name__}: {error} ({where})"}
        print(json.dumps(reply, default=str), file=replies, flush=True)
