"""What `model` and `pretrained` name: a model file, and perhaps weights to start from."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from nets.errors import InputError
from orchestrator.datasets.parts import Dataset
from orchestrator.storage.files import CARD, FOREIGN_WEIGHTS, TrialFiles
from orchestrator.study.identity import digest, file_digest
from orchestrator.tracking.registry import resolve_model
from orchestrator.trainers.detector.seen import refuse_trained_on, refuse_unlisted
from orchestrator.trainers.ultralytics.installation import Installation
from orchestrator.trainers.ultralytics.modelfile import (
    SUFFIXES,
    essential,
    read_definition,
    unscaled,
)
from orchestrator.trainers.ultralytics.stored import Card
from orchestrator.trainers.ultralytics.task import Weights
from orchestrator.words import listing


@dataclass(frozen=True)
class Start:
    model: str
    definition: dict[str, Any]
    weights: Weights | None

    @property
    def is_rt_detr(self) -> bool:
        return "RTDETR" in str(self.definition["head"][-1][2]).upper()

    @property
    def manifest(self) -> dict[str, str]:
        """The checksums of its files, by their short names."""
        weights = {_short(self.weights.name): self.weights.digest} if self.weights else {}
        return {_short(self.model): digest(self.definition)} | weights

    def refuse_leaks(self, dataset: Dataset, loaded: Mapping[str, Any]) -> None:
        if weights := self.weights:
            key = "model" if weights.name == self.model else "pretrained"
            if weights.seen:
                refuse_trained_on(weights.seen, dataset, weights.name, key)
            else:
                refuse_unlisted(loaded["classes"], dataset, weights.name, key)

    def in_words(self, loaded: Mapping[str, Any]) -> str:
        """`loaded` is what the program says of the weights."""
        if not self.weights:
            scale = self.definition.get("scale")
            return f"from scratch, at scale {scale}" if scale else "from scratch"
        text = f"from {_short(self.weights.name)}: {int(1000 * loaded['share']) / 10:g}% loaded"
        if loaded["moved"]:
            text += f", {loaded['moved']} layer(s) from another index"
        return f"{text}. Not loaded: {listing(loaded['fresh'], 6)}" if loaded["fresh"] else text


class Starts:
    """Each file stays as the study first saw it, though a search describes variants late."""

    def __init__(self, installation: Installation, folder: Path) -> None:
        self._installation, self._folders = installation, (folder, Path.cwd())
        self._definition, self._weights = cache(self._read_definition), cache(self._find_weights)

    def of(self, model: object, pretrained: object) -> Start:
        if not model or not isinstance(model, str):
            raise InputError("model: give a model file, such as yolo11n.yaml, or a .pt file.")
        is_yaml = Path(model).suffix.lower() in SUFFIXES
        weights: Weights | None
        if isinstance(pretrained, str):
            weights = self._weights("pretrained", pretrained)
        elif pretrained is None or pretrained is False or (pretrained is True and not is_yaml):
            weights = None if is_yaml or pretrained is False else self._weights("model", model)
        else:
            raise InputError(
                f"pretrained: {str(pretrained).lower()} would load nothing into {_short(model)}. "
                "Name the weights, such as yolo11n.pt, or remove the key."
            )
        return Start(model, self._definition(model, is_yaml), weights)

    def _read_definition(self, model: str, is_yaml: bool) -> dict[str, Any]:
        installation = self._installation
        if is_yaml:
            scale = installation.recall("scale", name=Path(model).name)
            return read_definition(model, scale, self._folders, installation.package)
        weights = self._weights("model", model)
        return essential(installation.recall("definition", weights.digest, path=str(weights.path)))

    def _find_weights(self, key: str, name: str) -> Weights:
        places = (folder / name for folder in self._folders)
        found = name if ":/" in name else next(filter(Path.exists, places), None)
        try:
            if found is None and Path(name).name == name:
                found = self._installation.published_weights(name)
            path = resolve_model(self._installation.workspace, str(found or name))
            if path.suffix == ".safetensors":
                raise InputError(f"{name} is no Ultralytics model. Give a .pt file.")
            seen = Card.read(path).seen if path.name == CARD else None
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        path = path.with_name(FOREIGN_WEIGHTS) if path.name == CARD else path
        return Weights(name, path, file_digest(path), seen)


def own_files(name: str, folder: Path) -> Iterator[tuple[str, Path]]:
    """The user's files that `name` may need, each with its path from the study's `folder`."""
    named = Path(name)
    names = [named.name, unscaled(named.name, "[a-z]")]
    if named.name == FOREIGN_WEIGHTS:
        names += [CARD, TrialFiles(folder).code.name]
    for base in (Path.cwd(), folder):
        for path in filter(Path.is_file, (base / named.parent / each for each in names)):
            yield os.path.relpath(path, folder if named.is_absolute() else base), path


def _short(name: str) -> str:
    return name if ":/" in name else Path(name).name
