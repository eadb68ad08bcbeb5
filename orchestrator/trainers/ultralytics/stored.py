"""A trained model: Ultralytics' own `last.pt`, and a card with what it takes to run it."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from nets.errors import InputError
from nets.evaluation.caps import detection_caps
from nets.evaluation.detections import Detections, Found
from nets.evaluation.names import SCORING_CONFIDENCE
from nets.models.seen import Seen
from orchestrator.datasets.parts import Part
from orchestrator.datasets.store import original_image
from orchestrator.storage.files import FOREIGN_WEIGHTS, TrialFiles
from orchestrator.trainers.stored import StoredModel, Wanted, may_run_code
from orchestrator.trainers.ultralytics import client

PACKAGED_AS = "ultralytics_client"


class Card(BaseModel):
    format: Literal[1] = 1
    trainer: Literal["ultralytics"] = "ultralytics"
    python: str
    version: str
    """Of Ultralytics."""
    classes: tuple[str, ...]
    arguments: dict[str, Any]
    confidence: float | None = None
    seen: Seen | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            card = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is damaged, or was written by a newer release.") from None
        for needed in _beside(path):
            if not needed.is_file():
                raise InputError(f"{needed} is missing. Copy the model's whole folder.")
        return card


def _beside(card: Path) -> tuple[Path, Path]:
    """The weights and the code."""
    return card.with_name(FOREIGN_WEIGHTS), TrialFiles(card.parent).code


def open_server(card: Card, folder: Path, **config: Any) -> client.Server:
    return client.open_model(card.model_dump(), *_beside(folder / "card"), config)


def detect_part(server: client.Server, part: Part) -> Detections:
    loaders = (partial(original_image, part.pool, row) for row in part.rows.tolist())
    results = server.detect(loaders, SCORING_CONFIDENCE, detection_caps(part.truth).per_image)
    found = []
    for index, result in enumerate(results):
        if isinstance(result, InputError):
            raise result
        found.append(replace(result.detections, image=np.full(len(result.detections), index)))
    return Detections.joined(found)


class StoredUltralytics(StoredModel):
    def __init__(self, name: str, file: Path, wanted: Wanted) -> None:
        if not may_run_code(name, file):
            raise InputError(
                f"{name}: opening an Ultralytics model runs code from its files. If you trust "
                f"them, name their folder, {file.parent}."
            )
        card = Card.read(file)
        self.classes, self.image_size = card.classes, card.arguments["imgsz"]
        self.confidence, self.seen = card.confidence, card.seen
        self._server = open_server(card, file.parent, **asdict(wanted))
        if (version := self._server.ask("about")["version"]) != card.version:
            print(f"Ultralytics {card.version} trained {name}; {version} runs it.", file=sys.stderr)

    def detect(
        self, sources: Iterable[Path | bytes], confidence: float
    ) -> Iterator[Found | InputError]:
        return self._server.detect_sources(sources, confidence)

    def detect_for_scoring(self, part: Part, cache: Path) -> Detections:
        return detect_part(self._server, part)


def save_package(folder: Path, file: Path, run_id: str, lineage: dict[str, str]) -> None:
    from orchestrator.trainers.package import save_pyfunc  # MLflow is slow to import.

    card, (weights, code), copy = Card.read(file), _beside(file), folder.with_name(PACKAGED_AS)
    shutil.copytree(client.PROGRAM.parent, copy / client.PROGRAM.parent.name)
    shutil.copy(client.__file__, copy / "__init__.py")
    facts = {"classes": list(card.classes), "image_size": card.arguments["imgsz"]}
    save_pyfunc(
        folder,
        run_id,
        loader=f"{PACKAGED_AS}:open_packaged",
        artifacts={"card": file, "weights": weights, "code": code},
        facts={**facts, "confidence": card.confidence, "ultralytics": card.version, **lineage},
        config={"python": "auto"},
        packages=[copy],
    )
