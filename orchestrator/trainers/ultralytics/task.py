"""One trial of Ultralytics: what its program is given, and the scoring of what that leaves."""

import json
import shutil
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nets.errors import InputError
from nets.evaluation.caps import detection_caps
from nets.evaluation.metrics import score
from nets.evaluation.names import SCORING_CONFIDENCE
from nets.files import write_texts
from nets.models.seen import Seen
from orchestrator.datasets.export import exported_stems
from orchestrator.storage.files import CARD, FOREIGN_WEIGHTS, Result, TrialFiles
from orchestrator.trainers.contract import NOT_FINITE, Context
from orchestrator.trainers.detector.seen import seen_in
from orchestrator.trainers.programs import predictions
from orchestrator.trainers.programs.history import Row
from orchestrator.trainers.programs.task import OWN, ProgramTask
from orchestrator.trainers.ultralytics.client import as_detections
from orchestrator.trainers.ultralytics.stored import Card, detect_part, open_server


@dataclass(frozen=True)
class Weights:
    """Starting weights. Only the user's interpreter ever opens them."""

    name: str
    """As the user gave it."""
    path: Path
    """On the driver."""
    digest: str
    seen: Seen | None

    @property
    def stored(self) -> str:
        return f"weights/{self.digest}/start.pt"


@dataclass(frozen=True, kw_only=True)
class UltralyticsTask(ProgramTask):
    """An interrupted trial starts again, since a resumed one would not end the same."""

    definition: Mapping[str, Any]
    card: Card
    weights: Weights | None

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        predictions.exported(context.dataset, context.workspace.datasets, progress=True)
        if self.weights and not context.storage.exists(self.weights.stored):
            context.storage.put(self.weights.path, self.weights.stored)

    def lay_out(self, files: TrialFiles, context: Context, scratch: Path) -> dict[str, str]:
        shutil.rmtree(files.out, ignore_errors=True)
        images = partial(predictions.exported_images, context.dataset, context.workspace.datasets)
        weights = None
        if self.weights:
            folder, _, name = self.weights.stored.rpartition("/")
            context.storage.fetch(folder, scratch / "start")
            weights = str(scratch / "start" / name)
        inputs = {
            "definition": self.definition,
            "weights": weights,
            "arguments": self.card.arguments,
            "classes": self.card.classes,
            "seed": self.seed,
            "train": list(map(str, images("train"))),
            "val": list(map(str, images("val"))),
            "confidence": SCORING_CONFIDENCE,
            "limit": detection_caps(context.dataset.val.truth).per_image,
            "gpu": context.gpu,
            "threads": context.threads,
        }
        (path := scratch / "inputs.json").write_text(json.dumps(inputs))
        return {"inputs": str(path)}

    def complete(self, row: Row, files: TrialFiles, context: Context) -> Row:
        if not (path := files.out / f"epoch-{row['epoch']:.0f}.npy").exists():
            return row
        found = as_detections(np.load(path))
        path.unlink()
        return row | score(context.dataset.val.truth, found).metrics

    def predict(self, files: TrialFiles, result: Result, context: Context) -> None:
        """The kept file is opened and run just as `evaluate` would do it."""
        if NOT_FINITE + "loss" in result.history[-1]:
            epoch = len(result.history)
            result.diverged = f"The loss stopped being finite in epoch {epoch}. Lower lr0."
            return
        kept = files.folder / FOREIGN_WEIGHTS
        if (files.out / FOREIGN_WEIGHTS).exists():
            (files.out / FOREIGN_WEIGHTS).replace(kept)
        elif not kept.exists():
            raise InputError(f"{kept} was deleted. To train again, delete its folder too.")
        parts, device = predictions.splits(context.dataset), "cuda" if context.gpu else "cpu"
        config = {"python": self.launch.python or sys.executable, "threads": context.threads}
        with closing(open_server(self.card, files.folder, device=device, **config)) as server:
            for split, stems in exported_stems(parts).items():
                if split != "train":
                    path = files.out / predictions.predictions_file(split)
                    predictions.write_predictions(path, detect_part(server, parts[split]), stems)

    def collect(self, files: TrialFiles, result: Result, context: Context) -> None:
        if not result.diverged:
            seen = seen_in(context.dataset, self.weights.seen if self.weights else None)
            confidence = result.scores[self.score_keys[""]].get("confidence")
            card = self.card.model_copy(update={"seen": seen, "confidence": confidence})
            write_texts({CARD: card.model_dump_json()}, files.folder)

    def metrics(self, result: Result) -> dict[str, float]:
        """Without the last epoch's losses and rate, which are in its history."""
        without = result.model_copy(update={"scores": result.scores | {OWN: {}}})
        if not self.is_done(result) or not (metrics := super().metrics(without)):
            return {}
        scores = (row[self.metric] for row in (*result.history[:-1], metrics) if self.metric in row)
        return metrics | {f"best_epoch/{self.metric}": max(scores)}

    def memory_advice(self) -> str:
        arguments = self.card.arguments
        return f"It had batch={arguments['batch']} and imgsz={arguments['imgsz']}. Lower batch."
