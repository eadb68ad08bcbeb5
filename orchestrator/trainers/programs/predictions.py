"""The dataset that a program is given, and the scores of the predictions that it leaves."""

import json
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import numpy as np
from filelock import FileLock

from nets.errors import InputError
from nets.evaluation.detections import Detections
from nets.evaluation.metrics import score
from nets.evaluation.names import DEFAULT_CONFIDENCE
from orchestrator.datasets.export import export_splits, exported_stems
from orchestrator.datasets.parts import Dataset, Part, digest_of
from orchestrator.storage.detections import save_detections
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.study.record import optional
from orchestrator.trainers.detector.task import scored_sets

FIGURE_SIZE = 384


def splits(dataset: Dataset) -> dict[str, Part]:
    """What is exported, by its key in `data.yaml`. A slice is not: it lies within another split."""
    parts = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
    found = {name: part for name, part in parts.items() if part}
    extra = {name: part for name, part in dataset.sets.items() if not _holder(part, found)}
    return found | {f"set-{quote(name, safe='')}": part for name, part in extra.items()}


def predictions_file(split: str) -> str:
    return "predictions.json" if split == "val" else f"predictions-{split}.json"


def _holder(part: Part, parts: Mapping[str, Part]) -> str | None:
    """The one of these that is `part`, or else that has all its images."""
    for name, each in sorted(parts.items(), key=lambda item: item[1] is not part):
        same_pool = name != "train" and each.pool.digest == part.pool.digest
        if same_pool and np.isin(part.rows, each.rows).all():
            return name
    return None


def exported(dataset: Dataset, cache: Path, progress: bool = False) -> Path:
    """The `data.yaml` of the splits. The first caller on a node makes it while the others wait."""
    parts = splits(dataset)
    # It holds its own path and links to the images, so it is made anew if either has moved.
    key = digest_of(str(cache), *([p.digest, p.files, list(p.truth.names)] for p in parts.values()))
    folder = cache / "exports" / key
    if not (folder / "data.yaml").exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / "data.yaml").exists():
                shutil.rmtree(folder, ignore_errors=True)
                export_splits(parts, folder, progress)
    return folder / "data.yaml"


def exported_images(dataset: Dataset, cache: Path, split: str) -> list[Path]:
    """The files of one of the exported splits, in the order of its images."""
    by_stem = {p.stem: p for p in (exported(dataset, cache).parent / "images" / split).iterdir()}
    return [by_stem[stem] for stem in exported_stems(splits(dataset))[split]]


def write_predictions(path: Path, found: Detections, stems: Sequence[str]) -> None:
    """What `read_predictions` reads, with every digit."""
    corners = found.boxes.astype(float)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    columns = (each.tolist() for each in (found.image, found.labels, boxes, found.scores))
    records = [
        {"image_id": stems[image], "category_id": label, "bbox": box, "score": value}
        for image, label, box, value in zip(*columns, strict=True)
    ]
    path.write_text(json.dumps(records))


def score_predictions(
    dataset: Dataset, keys: Mapping[str, str], files: TrialFiles, result: Result, cache: Path
) -> None:
    """Fill `result.scores` under `keys`. A set without predictions gets no scores."""
    parts, confidence = splits(dataset), None
    stems = exported_stems(parts)
    found = {
        split: read_predictions(path, stems[split], dataset.classes)
        for split in parts
        if (path := files.out / predictions_file(split)).is_file()
    }
    for prefix, part in scored_sets(dataset).items():
        result.scores[keys[prefix]] = {}
        if (split := _holder(part, parts)) not in found:
            continue
        detections = _within(found[split], parts[split], part)
        scores = score(part.truth, detections, confidence)
        result.scores[keys[prefix]] = scores.flat()
        if not prefix:  # Validation comes first, and its threshold holds for the other sets.
            confidence = scores.metrics.get("confidence", DEFAULT_CONFIDENCE)
            scores.matches.save(files.matches)
            save_detections(files.detections, detections, part.digest)
            with optional("A trial's figures", result.notes):
                from nets.evaluation.figures import draw_figures  # Matplotlib is slow to import.
                from orchestrator.datasets.store import open_samples

                samples = open_samples(dataset, part, FIGURE_SIZE, cache)
                draw_figures(samples, detections, scores, files.figures)


def keep_detections(dataset: Dataset, files: TrialFiles) -> None:
    """For a trial whose predictions an earlier release scored."""
    stems = exported_stems(splits(dataset))["val"]
    found = read_predictions(files.out / predictions_file("val"), stems, dataset.classes)
    save_detections(files.detections, found, dataset.val.digest)


def _within(detections: Detections, split: Part, part: Part) -> Detections:
    """Those on a slice of the split."""
    position = np.full(len(split.pool.files), -1)
    position[part.rows] = np.arange(len(part))
    image = position[split.rows[detections.image]]
    kept = detections[image >= 0]
    return Detections(
        image=image[image >= 0], boxes=kept.boxes, scores=kept.scores, labels=kept.labels
    )


def read_predictions(path: Path, stems: Sequence[str], classes: Sequence[str]) -> Detections:
    """COCO results, whose ids are the images' `stems` and the classes' indices or names."""
    try:
        records = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path.name} is cut short, or is not JSON ({error}).") from None
    if not isinstance(records, list):
        raise InputError(f"{path.name}: write a list with an object for each box, as COCO does.")
    images, names = _Images(stems), {name: index for index, name in enumerate(classes)}
    rows = np.empty((len(records), 7))
    for index, record in enumerate(records):
        try:
            label, (x, y, width, height) = record["category_id"], record["bbox"]
            label = names[label] if label in names else float(label)
            rows[index] = images.index(record), label, record["score"], x, y, width, height
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(
                f"{path.name}, box {index + 1}: {json.dumps(record)[:200]} is not allowed. It "
                f"needs image_id (a file's stem in this split, such as '{stems[0]}'), category_id "
                "(an index in data.yaml's names), bbox [x, y, width, height] and score."
            ) from None
    rows = rows[np.lexsort((-rows[:, 2], rows[:, 0]))]
    labels = rows[:, 1]
    if len(rows) and labels.min() >= 1 and labels.max() == len(classes):
        labels = labels - 1  # They can only be counted from 1.
    if not np.isin(labels, np.arange(len(classes))).all():
        raise InputError(
            f"{path.name}: category_id runs from {labels.min():g} to {labels.max():g}. Give the "
            f"index in data.yaml's names, from 0 to {len(classes) - 1}."
        )
    if not np.isfinite(rows).all() or (rows[:, 5:] < 0).any():
        raise InputError(f"{path.name}: a box has a negative size, or a value that is not finite.")
    return Detections(
        image=rows[:, 0].astype(np.int64),
        labels=labels.astype(np.int64),
        scores=rows[:, 2],
        boxes=np.hstack([rows[:, 3:5], rows[:, 3:5] + rows[:, 5:]]),
    )


class _Images:
    def __init__(self, stems: Sequence[str]) -> None:
        self._by_stem = {stem: index for index, stem in enumerate(stems)}
        self._by_number = defaultdict(list)
        for stem, index in self._by_stem.items():
            if stem.isdecimal():
                self._by_number[int(stem)].append(index)

    def index(self, record: Mapping[str, Any]) -> int:
        """By its stem, name or path. COCO's tools write the stem `0042` as the number 42."""
        given = record.get("file_name") or record["image_id"]
        if not isinstance(given, str):
            (only,) = self._by_number[given]
            return only
        if given not in self._by_stem:
            path = PurePosixPath(given)
            self._by_stem[given] = self._by_stem[
                path.name if path.name in self._by_stem else path.stem
            ]
        return self._by_stem[given]
