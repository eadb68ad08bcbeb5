"""A trained model as `predict` and `evaluate` see it, whichever trainer made it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from nets.config import Precision
from nets.errors import InputError
from nets.evaluation.caps import caps_notes
from nets.evaluation.detections import Detections, Found
from nets.samples import Truth
from orchestrator.datasets.parts import Part
from orchestrator.storage.files import CARD
from orchestrator.trainers import KINDS
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from nets.models.seen import Seen


@dataclass(frozen=True)
class Wanted:
    """How the user asks for a model to run. None leaves the choice to its trainer."""

    device: str | None = None
    precision: Precision | None = None
    python: str | None = None


class StoredModel(ABC):
    classes: tuple[str, ...]
    image_size: int
    confidence: float | None
    """The score threshold that was stored with it."""
    seen: "Seen | None"
    format: int | None = None
    """The version of its weights file, if that is one of ours."""

    @abstractmethod
    def __init__(self, name: str, file: Path, wanted: Wanted) -> None:
        """`name` is what the user typed, and `file` the weights or the card that it leads to."""

    @abstractmethod
    def detect(
        self, sources: Iterable[Path | bytes], confidence: float
    ) -> Iterator[Found | InputError]:
        """One result for each image file, in order. An unreadable one yields its error."""

    @abstractmethod
    def detect_for_scoring(self, part: Part, cache: Path) -> Detections:
        """The detections that a trial's scores are defined on."""

    def scoring_notes(self, truth: Truth) -> list[str]:
        return caps_notes(truth, "this set")


def trainer_of(file: Path) -> str:
    """The kind of trainer that made these weights, or the model on this card."""
    if file.name != CARD:
        return "detector"
    try:
        kind = json.loads(file.read_bytes())["trainer"]
        if KINDS[kind].model:
            return kind
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{file} is damaged, describes no model, or was written by a newer release.")


def open_stored(name: str, file: Path, wanted: Wanted) -> StoredModel:
    return resolve_name(KINDS[trainer_of(file)].model)(name, file, wanted)


def may_run_code(name: str, file: Path) -> bool:
    """Only if the user named more than a file: a URI, a folder, or a part of a workspace.

    A file that was downloaded may have anything beside it.
    """
    file = file.absolute()
    return not Path(name).expanduser().is_file() or any(
        each.studies.is_dir() and any(map(file.is_relative_to, (each.trials, each.artifacts)))
        for each in map(Workspace, file.parents)
    )
