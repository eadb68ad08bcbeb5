"""The files in a trial's folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from nets.errors import InputError
from nets.files import write_texts
from orchestrator.storage.mounts import refresh
from orchestrator.workspace import Workspace

RESULT = "result.json"
CARD = "model.json"
"""Describes a model that another program runs. It names its `trainer`."""
FOREIGN_WEIGHTS = "last.pt"
"""Beside a card: weights in that program's own format, which only it ever opens."""


class TrialFiles:
    """The files of one trial. Those of a finished trial never change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.weights = folder / "weights.safetensors"
        self.code = folder / "code.zip"
        """The snapshot of the user's modules, if the model has any."""
        self.model = (self.weights, folder / FOREIGN_WEIGHTS, folder / CARD)
        """Its model is those of these that exist."""
        self.figures = folder / "figures"
        self.examples = self.figures / "predictions.jpg"
        """Predictions drawn on validation images, the same ones for every trial of a study."""
        self.matches = folder / "matches.safetensors"
        """The validation split's `nets.evaluation.Matches`, for resampling images."""
        self.detections = folder / "detections.parquet"
        """What it found on the validation split: see `storage.detections`."""
        self.out = folder / "out"
        """The own folder of a program that trains it."""
        self.log = folder / "output.log"
        """That program's output."""
        self.artifacts = folder / "artifacts"
        """Further files for the trial's MLflow run."""

    def view(self, name: str) -> Path:
        """The matches on another view of the validation images."""
        return self.folder / "views" / f"{name}.npz"

    def all_matches(self, views: Iterable[str]) -> list[Path]:
        """Those of the standard view, then of these."""
        return [self.matches, *map(self.view, views)]

    @classmethod
    def of(cls, workspace: Workspace, identity: str) -> "TrialFiles":
        return cls(workspace.trials / identity)


class Result(BaseModel):
    """A trial's `result.json`: the truth about it, from which MLflow and reports are filled."""

    format: Literal[1] = 1
    training: str = ""
    """Tells this training of the trial from an earlier one whose files were deleted."""
    history: list[dict[str, float]] = []
    """The epochs up to the latest checkpoint."""
    scores: dict[str, dict[str, float]] = {}
    """Metrics of the kept weights, under keys that the trainer chooses."""
    diverged: str = ""
    """Why it stopped. The same arithmetic would diverge again, so this is final."""
    seconds: float = 0
    parallel_seconds: float = 0
    """The part of `seconds` that workers beyond the first spent."""
    device: str = ""
    latency: dict[str, float] = {}
    notes: list[str] = []
    """What went wrong without changing the result."""

    def write(self, folder: Path) -> None:
        write_texts({RESULT: self.model_dump_json()}, folder)

    @classmethod
    def read(cls, folder: Path) -> "Result":
        refresh(path := folder / RESULT)
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise InputError(
                f"{path} is damaged or was written by a newer release. Upgrade, or delete its "
                "folder to train this trial again."
            ) from None
