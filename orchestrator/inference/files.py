"""The images that `predict` reads, and the files that it writes."""

import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np
from PIL import Image as Pillow

from nets.errors import InputError
from nets.evaluation.drawing import draw_boxes
from nets.files import atomic
from nets.images import IMAGE_SUFFIXES, read_image
from orchestrator.cli import file_errors
from orchestrator.datasets.formats.yolo import yolo_text

if TYPE_CHECKING:
    from nets.evaluation.detections import Found

Results = Iterable[tuple[Path, "Found | InputError"]]

_WRITERS = 4
_BACKLOG = 256
_ERRORS_SHOWN = 10
_UNWRITABLE = "It cannot be written, so choose another place."
_RESULTS_OR_EMPTY = re.compile(rb'\s*(\Z|\[\s*(\]|\{\s*"image_id"))')


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files, and the images under the folders. Each has its own stem, which is its id."""
    by_stem: dict[str, Path] = {}
    for path in paths:
        with file_errors("Check the path."):
            path.stat()
            images = sorted(_under(path, set())) if path.is_dir() else [path]
        if not images:
            raise InputError(f"{path}: holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
        for image in images:
            first = by_stem.setdefault(image.stem, image)
            if first is not image and first.resolve() != image.resolve():
                raise InputError(
                    f"{first} and {image} would both have the image_id '{image.stem}'. "
                    "Rename one, or predict them in separate runs."
                )
    return list(by_stem.values())


def _under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    # Links to folders are followed, and may form a loop.
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for entry in list(os.scandir(folder)):
        if entry.name.startswith("."):
            continue
        path = Path(entry)
        if entry.is_dir():
            yield from _under(path, visited)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            yield path


@dataclass(frozen=True, kw_only=True)
class Outputs:
    results: Path
    drawn: Path | None
    """Folder for the drawn images."""
    labels: Path | None
    """Folder for the YOLO text."""

    @file_errors(_UNWRITABLE)
    def check(self, images: Sequence[Path], weights: Path, *, overwrite: bool) -> None:
        """Refuse to replace an input, and anything but earlier results unless told to."""
        inputs = {_identity(path) for path in (*images, weights) if path.exists()}
        planned = set()
        for option, path in self._files(images):
            if (absolute := str(path.absolute())) in planned:
                raise InputError(f"{path}: would be written twice. Rename it or change {option}.")
            planned.add(absolute)
            if not path.exists():
                continue
            if _identity(path) in inputs:
                raise InputError(f"{path}: {option} would overwrite this input. Change {option}.")
            if not path.is_file():
                raise InputError(f"{path}: {option} must write a plain file here. Change {option}.")
            if not (overwrite or (option == "--out" and _holds_results(path))):
                raise InputError(
                    f"{path}: exists, and {option} would replace it. "
                    f"Change {option}, or add --overwrite."
                )

    def _files(self, images: Sequence[Path]) -> Iterator[tuple[str, Path]]:
        yield "--out", self.results
        if self.drawn:
            yield from (("--draw", self.drawn / f"{image.stem}.jpg") for image in images)
        if self.labels:
            yield "--labels", self.labels / "classes.txt"
            yield from (("--labels", self.labels / f"{image.stem}.txt") for image in images)

    def write(self, results: Results, classes: Sequence[str]) -> int:
        """Write everything and count the boxes. `self.results` is only ever replaced whole."""
        with file_errors(_UNWRITABLE), atomic(self.results) as partial:
            with partial.open("w", encoding="utf-8") as file:
                boxes, readable, errors = self._stream(results, classes, file)
            if errors:
                raise InputError(self._salvage(partial, readable, errors))
        return boxes

    def _stream(
        self, results: Results, classes: Sequence[str], file: TextIO
    ) -> tuple[int, int, list[str]]:
        for folder in filter(None, (self.drawn, self.labels)):
            folder.mkdir(parents=True, exist_ok=True)
        if self.labels:
            (self.labels / "classes.txt").write_text("\n".join([*classes, ""]), encoding="utf-8")
        boxes, readable, errors = 0, 0, []
        pending: deque[Future] = deque()
        file.write("[")
        with ThreadPoolExecutor(_WRITERS) as pool:
            for image, found in results:
                if isinstance(found, InputError):
                    errors.append(str(found))
                    continue
                readable += 1
                for record in _coco_records(image.stem, found):
                    file.write(f"{',' if boxes else ''}\n{record}")
                    boxes += 1
                if self.labels:
                    text = yolo_text(found.detections.boxes, found.detections.labels, found.size)
                    (self.labels / f"{image.stem}.txt").write_text(text)
                if self.drawn:
                    target = self.drawn / f"{image.stem}.jpg"
                    pending.append(pool.submit(_draw, image, found, classes, target))
                    if len(pending) > _BACKLOG:
                        pending.popleft().result()
            for future in pending:
                future.result()
        file.write("\n]\n")
        return boxes, readable, errors

    def _salvage(self, partial: Path, readable: int, errors: list[str]) -> str:
        """Keep the work done, under a name that does not pass for a whole result."""
        lines = errors[:_ERRORS_SHOWN]
        if len(errors) > len(lines):
            lines.append(f"... and {len(errors) - len(lines)} more unreadable images.")
        if readable:
            kept = partial.replace(self.results.with_suffix(f".incomplete{self.results.suffix}"))
            lines.append(f"Results for the readable images ({readable}) are in {kept}.")
        return "\n".join([*lines, f"{self.results} was not written."])


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _holds_results(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_RESULTS_OR_EMPTY.match(file.read(64)))


def _coco_records(stem: str, found: "Found") -> Iterator[str]:
    name, detections = json.dumps(stem), found.detections
    rows = np.column_stack([detections.boxes, detections.scores]).tolist()
    for label, (x1, y1, x2, y2, score) in zip(detections.labels.tolist(), rows, strict=True):
        # Nine digits keep distinct fp32 scores distinct, so the ranking and the mAP survive.
        yield (
            f'{{"image_id": {name}, "category_id": {label}, '
            f'"bbox": [{x1:.3f}, {y1:.3f}, {x2 - x1:.3f}, {y2 - y1:.3f}], "score": {score:.9g}}}'
        )


def _draw(image: Path, found: "Found", classes: Sequence[str], target: Path) -> None:
    # Decoding again costs less than holding every original until its batch has run.
    shown = found.detections
    drawn = draw_boxes(read_image(image), shown.boxes, shown.labels, classes, shown.scores)
    Pillow.fromarray(drawn).save(target, quality=90)
