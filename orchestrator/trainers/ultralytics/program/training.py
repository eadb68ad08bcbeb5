"""One trial: Ultralytics' own loop, with what would make a comparison unfair taken out.

After each epoch it leaves its detections on the validation images in `epoch-<number>.npy`, for the
product to score, and appends a line to `metrics.jsonl`. After the last it keeps `last.pt`.
"""

from __future__ import annotations

import json
import math
import random
import shutil
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.utils.torch_utils import strip_optimizer

from .detection import Detector
from .models import Refusal, fixed_arguments, optimiser, starting_model, trainer_class

Base: Any = object
"""The real one is chosen at run time, so a type checker cannot know its attributes."""


class Diverged(Exception):
    pass


class FairTraining(Base):
    """Mixed into one of Ultralytics' trainers, whose methods these override."""

    scaler: Any

    def __init__(self, settings: dict[str, Any], out: Path, scratch: Path) -> None:
        self.trial, self.trial_out, self.trial_scratch = settings, out, scratch
        arguments = dict(settings["arguments"])
        # Given `amp`, it downloads a model to test the GPU with. `_begin` turns it on afterwards.
        self.late_amp = settings["gpu"] and arguments.get("amp", True) in (True, "fp16")
        arguments.update({"amp": False} if self.late_amp else {})
        arguments.update(fixed_arguments(settings, _linked(settings, scratch), scratch))
        # By name, some releases would replace CUDA_VISIBLE_DEVICES, and take another trial's GPU.
        device = torch.device("cuda", 0) if settings["gpu"] else "cpu"
        super().__init__(overrides={**arguments, "seed": settings["seed"], "device": device})
        torch.set_num_threads(settings["threads"])
        self.add_callback("on_pretrain_routine_end", FairTraining._begin)
        self.add_callback("on_train_epoch_start", FairTraining._start_epoch)
        self.add_callback("on_train_batch_end", FairTraining._reseed)
        self.add_callback("on_train_epoch_end", FairTraining._check_finite)
        self.add_callback("on_fit_epoch_end", FairTraining._end_epoch)

    def get_dataloader(
        self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        if mode == "train" and batch_size != self.trial["arguments"]["batch"]:
            raise torch.cuda.OutOfMemoryError(
                f"The batch did not fit, and Ultralytics was about to lower it to {batch_size}."
            )
        loader = super().get_dataloader(dataset_path, batch_size, rank, mode)
        if mode == "train":
            if (lost := len(self.trial["train"]) - len(loader.dataset)) > 0:
                raise Refusal(
                    f"Ultralytics would leave out {lost} training image(s). Its log says why."
                )
            loader.generator.manual_seed(_seed(self.trial["seed"], "order"))
            loader.reset()
        return loader

    def build_optimizer(self, model: Any, **arguments: Any) -> Any:
        build, given = super().build_optimizer, self.trial["arguments"]
        return optimiser(self, build, given, model=model, **arguments)

    def validate(self) -> tuple[dict[str, float], float]:
        return {}, 0.0

    def final_eval(self) -> None:
        """It would score `best.pt`, the best of all epochs."""

    def _begin(self) -> None:
        self.batches_done = 0
        torch.manual_seed(_seed(self.trial["seed"], "model"))
        if self.late_amp:
            self.amp, self.args.amp, self.scaler = True, True, type(self.scaler)(enabled=True)

    def _start_epoch(self) -> None:
        self.epoch_began = time.perf_counter()
        self._reseed()

    def _reseed(self) -> None:
        """Augmentation shares these generators with the model, which may draw from them too."""
        self.batches_done += 1
        random.seed(seed := _seed(self.trial["seed"], self.batches_done))
        np.random.seed(seed)

    def _check_finite(self) -> None:
        """Before some releases would go back to an earlier epoch and say little about it."""
        if not all(each.isfinite().all() for each in (self.loss, *self.ema.ema.parameters())):
            raise Diverged

    def _end_epoch(self) -> None:
        trial, epoch = self.trial, self.epoch + 1
        if epoch == self.epochs:
            strip_optimizer(self.last)
            shutil.copy(self.last, self.trial_out)
        precision = "fp16" if self.late_amp else "fp32"
        detector = Detector(self.ema.ema, trial["arguments"], self.trial_scratch, precision)
        found = detector.detect(trial["val"], trial["confidence"], trial["limit"])
        np.save(self.trial_out / f"epoch-{epoch}.npy", found)
        terms = {
            f"loss/{name.rpartition('/')[2].replace('_loss', '')}": value
            for name, value in self.label_loss_items(self.tloss).items()
        }
        row = {"epoch": epoch, "loss": sum(terms.values()), **terms}
        # Biases warm up at a rate of their own, and some optimisers raise that of the last layers.
        groups = self.optimizer.param_groups
        row["lr"] = min(each["lr"] for each in groups)
        row["seconds"] = time.perf_counter() - self.epoch_began
        # With fp16, a step that overflows is skipped, and only leaves the mean loss undefined.
        _append(self.trial_out, {name: v for name, v in row.items() if math.isfinite(v)})


def train(settings: dict[str, Any], out: Path, scratch: Path) -> None:
    kind = type("Training", (FairTraining, trainer_class(settings["definition"])), {})
    trainer = kind(settings, out, scratch)
    trainer.model, _ = starting_model(trainer, settings, settings["seed"])
    try:
        trainer.train()
    except Diverged:
        _append(out, {"epoch": trainer.epoch + 1, "loss": math.nan})


def _seed(*values: object) -> int:
    return zlib.crc32(repr(values).encode())


def _append(out: Path, row: dict[str, float]) -> None:
    with (out / "metrics.jsonl").open("a") as file:
        file.write(json.dumps(row) + "\n")


def _linked(settings: dict[str, Any], scratch: Path) -> list[str]:
    """The training images by way of `scratch`, which is where it then writes its label cache."""
    images = Path(settings["train"][0]).parent
    for kind in ("images", "labels"):
        (scratch / kind).mkdir()
        (scratch / kind / "train").symlink_to(images.parents[1] / kind / images.name)
    return [str(scratch / "images" / "train" / Path(file).name) for file in settings["train"]]
