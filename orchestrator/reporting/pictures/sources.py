"""What the pictures are made from, and the cache of those that were drawn."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image as Pillow

from nets.errors import InputError
from nets.evaluation.detections import Detections
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.files import atomic
from nets.samples import Image
from orchestrator.analysis.disputes import Model
from orchestrator.analysis.evidence import Evidence
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.datasets.parts import Part, digest_of
from orchestrator.datasets.store import original_image
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Trial
from orchestrator.workspace import Workspace

VERSION = 1
"""Part of each cached file's name. Raise it with any change to how one is made."""
Pairs = list[tuple[Trial, Trial]]
"""The baseline's trial and the variant's, for each seed."""


class Sources:
    def __init__(self, findings: Findings, workspace: Workspace) -> None:
        self.findings, self.workspace = findings, workspace
        self._evidence = Evidence(findings.study, workspace)
        self._models: dict[str, Model | None] = {}
        folds = map(self._evidence.validation, range(findings.study.folds or 1))
        self.parts: list[Part] = [fold.part for fold in folds if fold]
        """The validation images of each fold. Empty for a study that has none."""
        self.image = lru_cache(4)(self._image)
        self.problems: dict[str, str] = {}
        """Why a kind of picture is missing."""

    def _image(self, fold: int, index: int) -> Image:
        part = self.parts[fold]
        try:
            return original_image(part.pool, part.rows[index])
        except InputError:
            raise InputError(
                f"{part.files[index]} was moved or changed. Put it back, or run the sweep again "
                "with the dataset's new path."
            ) from None

    def digest(self, fold: int, index: int) -> str:
        """Of an image's content."""
        return self.parts[fold].pool.contents[self.parts[fold].rows[index]]

    def model(self, trial: Trial) -> Model | None:
        """None if it left no detections."""
        if trial.identity not in self._models:
            self._models[trial.identity] = self._read(trial)
        return self._models[trial.identity]

    def _read(self, trial: Trial) -> Model | None:
        """The little that a `Model` needs is cached, since all the detections may be millions."""
        if not (file := TrialFiles.of(self.workspace, trial.identity).detections).is_file():
            return None
        part, stamp = self.parts[trial.fold or 0], file.stat()
        threshold = trial.metrics.get("confidence", DEFAULT_CONFIDENCE)
        content = trial.identity, stamp.st_size, stamp.st_mtime_ns, part.digest, threshold
        if not (path := self._cached(content, ".npz")).is_file():
            if (found := self._evidence.detections(trial)) is None:
                return None
            model = Model.of(part.truth, found, threshold)
            with atomic(path) as partial:
                np.savez(partial, noticed=model.noticed, **vars(model.detections))
        with np.load(path) as stored:
            arrays = dict(stored)
        noticed = arrays.pop("noticed")
        return Model(part.truth, Detections(**arrays), threshold, noticed)

    def _cached(self, content: object, suffix: str) -> Path:
        return self.workspace.pictures / f"{digest_of(VERSION, content)}{suffix}"

    def rivals(self) -> list[Standing]:
        """The variants, the one most in need of explaining first.

        That is the leader, then those judged better or worse, then the largest differences.
        """
        findings = self.findings
        scored = [s for s in findings.ranked if s.comparison and s.finished]

        def interest(standing: Standing) -> tuple[bool, bool, float]:
            assert standing.comparison
            judged = standing.comparison.verdict in ("better", "worse")
            size = abs(standing.difference(findings.deciding))
            return standing is not scored[0], not judged, -size

        return sorted(scored, key=interest) if scored and findings.baseline.finished else []

    def pairs(self, standing: Standing) -> list[Pairs]:
        """For each fold, on the verdict's seeds. If the two share none, they pair in order."""
        variant, baseline = standing.sides(self.findings.deciding)
        by_fold = [
            [[t for t in side.finished if (t.fold or 0) == fold] for side in (baseline, variant)]
            for fold in range(len(self.parts))
        ]
        return [list(zip(*sides, strict=False)) for sides in by_fold]

    def drawn(self, kind: str, content: object, draw: Callable[[], Pillow.Image]) -> Path | None:
        """The picture's file, drawn only if this `content` is new.

        None if it needs a file that is gone, such as an image of a dataset that was moved.
        """
        if not (path := self._cached([kind, content], ".jpg")).is_file():
            try:
                picture = draw()
            except InputError as error:
                self.problems.setdefault(kind, str(error))
                return None
            with atomic(path) as partial:
                picture.save(partial, quality=75)
        return path
