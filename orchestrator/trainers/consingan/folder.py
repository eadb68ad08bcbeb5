"""A folder of generated images: a YOLO dataset with a record of where each image came from."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import PIL.Image
from pydantic import BaseModel, ValidationError

from gan.scenes import Scene
from nets.errors import InputError
from nets.files import write_texts
from orchestrator.datasets.corpus import read_corpus
from orchestrator.datasets.formats.yolo import yolo_text
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import Dataset, Part, digest_of, map_classes
from orchestrator.trainers.consingan.options import RECORD

_NAME = re.compile(r"generated-[\w-]*-[0-9a-f]{8}-\d+")


class Origin(BaseModel):
    source: str
    """The training image, by its name in the dataset."""
    source_content: str
    training_split: str
    """A digest of the images that its labeller saw."""

    @classmethod
    def of(cls, train: Part, index: int) -> "Origin":
        content, split = train.pool.contents[train.rows[index]], digest_of(train.contents)
        return cls(source=train.truth.names[index], source_content=content, training_split=split)


class Record(BaseModel):
    format: Literal[1] = 1
    labels: Literal["model-labelled"] = "model-labelled"
    classes: tuple[str, ...]
    images: dict[str, Origin] = {}
    """By stem. An image that the user deletes stays listed, so that it is not written again."""
    rejected: dict[str, int] = {}
    """Samples thrown away in the latest draw, by reason."""

    def rejections(self) -> str:
        counts = ", ".join(f"{count} {reason}" for reason, count in self.rejected.items())
        return f"rejected: {counts or 'none'}"

    def write(self, folder: Path) -> None:
        write_texts({RECORD: self.model_dump_json(indent=1)}, folder)

    @classmethod
    def read(cls, folder: Path) -> "Record":
        try:
            return cls.model_validate_json((folder / RECORD).read_text(encoding="utf-8-sig"))
        except OSError:
            raise InputError(
                f"{folder}: has no {RECORD}, so the sources of its images are unknown. "
                "Give a folder that `synthesize` wrote."
            ) from None
        except (ValidationError, UnicodeDecodeError):
            raise InputError(
                f"{folder / RECORD} is damaged or was written by a newer release. Upgrade, or "
                "synthesize into a new folder and copy your labels to it."
            ) from None


def sample_name(source: str, stream: object, number: int) -> str:
    """It depends on the pixels alone, so a picture never comes back under another name."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", Path(source).stem)[:60]
    return f"generated-{stem}-{digest_of(stream)[:8]}-{number:05d}"


def write_sample(folder: Path, name: str, scene: Scene) -> None:
    PIL.Image.fromarray(scene.image).save(folder / "images" / f"{name}.png")
    text = yolo_text(scene.boxes, scene.labels, scene.image.shape[1::-1])
    (folder / "labels" / f"{name}.txt").write_text(text)


def start(folder: Path, classes: Sequence[str]) -> None:
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    # LabelImg looks for it here, and adds to it.
    if not (path := folder / "labels" / "classes.txt").exists():
        path.write_text("".join(f"{name}\n" for name in classes), encoding="utf-8")


def read_generated(folder: Path, dataset: Dataset, cache: Path) -> tuple[Part, list[str]]:
    """The images with their labels as they are now, and notes for the user."""
    record, key = Record.read(folder), "synthetic.path"
    options = DataOptions(path=str(folder), format="yolo", unlabelled="skip")
    corpus = read_corpus(options, cache, key=key)
    training, kept = set(dataset.train.contents), []
    for index in corpus.usable.tolist():
        file = Path(corpus.everything.pool.files[index])
        if (origin := record.images.get(file.stem)) is None:
            raise InputError(
                f"{file}: is not in {RECORD}, so it may come from a held-out image. Remove it."
            )
        if origin.source_content in training:
            kept.append(index)
    if not kept:
        raise InputError(
            f"{folder}: none of its labelled images comes from the training split of "
            f"{dataset.source}. Synthesize again with this study's data settings."
        )
    part, known = corpus.everything.take(np.array(kept)), {n.casefold() for n in dataset.classes}
    for label in np.unique(part.truth.labels):
        if (name := part.truth.classes[label]).casefold() not in known:
            raise InputError(
                f"{folder}: has boxes of '{name}', which is no class of the dataset. Correct them, "
                f"or restore labels/classes.txt, which began: {', '.join(record.classes)}."
            )
    notes = []
    if leaks := len(corpus.usable) - len(kept):
        notes.append(f"Left out {leaks} images of {folder}: their sources are not training images.")
    if {each.training_split for each in record.images.values()} - {
        digest_of(dataset.train.contents)
    }:
        notes.append(
            f"{folder} was made for another training split, so the detector that checked its "
            "labels may have seen images that are now held out. Synthesize again to be sure."
        )
    return map_classes(part, dataset.classes, {}, key), notes


def refuse_generated(dataset: Dataset) -> None:
    """In a dataset itself, generated images escape the check of their sources against the split."""
    for part in filter(None, (dataset.val, dataset.test, *dataset.sets.values(), dataset.train)):
        for name in part.truth.names:
            if _NAME.fullmatch(Path(name).stem):
                raise InputError(
                    f"{dataset.source}: {name} is a generated image, which could leak into or from "
                    "validation. Keep these in their own folder, and --set synthetic.path=FOLDER."
                )
