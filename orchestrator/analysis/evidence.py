"""What a report needs to look behind the scores: the validation labels and each trial's detections.

The labels are copied into the workspace, so they outlast a dataset that is moved or edited.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from nets.errors import InputError
from nets.evaluation.detections import Detections
from nets.files import atomic
from nets.samples import Truth
from orchestrator.datasets.parts import Dataset, Indices, Part, Pool, digest_of
from orchestrator.storage.detections import load_detections
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study, Trial
from orchestrator.workspace import Workspace

FORMAT = 1
_TRUTH_ARRAYS = ("sizes", "image", "boxes", "labels", "crowd", "difficult")


@dataclass(frozen=True)
class Validation:
    part: Part
    slices: dict[str, Indices]
    """The images of each slice that lies in this split."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Validation":
        val = dataset.val
        slices = {
            name: np.flatnonzero(np.isin(val.rows, part.rows))
            for name, part in dataset.sets.items()
            if part.pool.digest == val.pool.digest and np.isin(part.rows, val.rows).all()
        }
        return cls(val, {k: images for k, images in slices.items() if _same(dataset, k, images)})

    def save(self, workspace: Workspace) -> str:
        """Returns its key, which is a digest of all that it holds."""
        truth, pool = self.part.truth, self.part.pool
        arrays = {k: v for k in _TRUTH_ARRAYS if (v := getattr(truth, k)) is not None}
        arrays["rows"] = self.part.rows
        lists = {
            "classes": truth.classes,
            "names": list(truth.names),
            "files": list(pool.files),
            "contents": list(pool.contents),
            "slices": {name: images.tolist() for name, images in self.slices.items()},
        }
        key = digest_of(lists, *arrays.values())
        with atomic(_path(workspace, key)) as path:
            text = np.frombuffer(json.dumps(lists).encode(), np.uint8)
            np.savez_compressed(path, version=FORMAT, lists=text, **arrays)
        return key

    @classmethod
    def load(cls, workspace: Workspace, key: str) -> "Validation | None":
        if not (path := _path(workspace, key)).is_file():
            return None
        try:
            with np.load(path) as file:
                if file["version"] > FORMAT:
                    raise InputError(f"{path}: written by a newer release. Upgrade to read it.")
                lists, rows = json.loads(file["lists"].tobytes()), file["rows"]
                arrays = {name: file[name] for name in _TRUTH_ARRAYS if name in file}
        except (OSError, EOFError, ValueError, KeyError, BadZipFile):
            raise InputError(f"{path} is damaged. Run the sweep again to rewrite it.") from None
        truth = Truth(classes=tuple(lists["classes"]), names=lists["names"], **arrays)
        slices = {name: np.array(images) for name, images in lists["slices"].items()}
        return cls(Part(truth, Pool(lists["files"], lists["contents"]), rows), slices)


def _same(dataset: Dataset, name: str, images: Indices) -> bool:
    """An extra set may have the validation images with other labels, and is then no slice."""
    return dataset.val.view(images).digest == dataset.sets[name].digest


def _path(workspace: Workspace, key: str) -> Path:
    return workspace.root / "validation" / f"{key}.npz"


def keep_validation(dataset: Dataset, workspace: Workspace) -> list[str]:
    """Store each fold's validation split, and return `Study.validation_sets`."""
    return [Validation.of(fold).save(workspace) for fold in dataset.folds or [dataset] if fold.val]


class Evidence:
    """Whatever is missing is None: a study may have no dataset, and a trainer no predictions."""

    def __init__(self, study: Study, workspace: Workspace) -> None:
        self.study, self.workspace = study, workspace
        self._loaded: dict[str, Validation | None] = {}

    def validation(self, fold: int | None = None) -> Validation | None:
        if not self.study.validation_sets:
            return None
        if (key := self.study.validation_sets[fold or 0]) not in self._loaded:
            self._loaded[key] = Validation.load(self.workspace, key)
        return self._loaded[key]

    def detections(self, trial: Trial) -> Detections | None:
        """On the standard view of its validation images. They are read anew at each call."""
        if (validation := self.validation(trial.fold)) is None:
            return None
        path = TrialFiles.of(self.workspace, trial.identity).detections
        return load_detections(path, validation.part.digest)
