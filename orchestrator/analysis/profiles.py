"""One trial's score taken apart: by kind of error, object size, class, slice and IoU threshold."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from nets.evaluation.curves import CONFIDENCES, IOUS, RECALLS
from nets.evaluation.errors import Kind, find_errors
from nets.evaluation.matches import AVERAGE_PRECISIONS, Matches, View, class_mean
from nets.files import atomic
from orchestrator.analysis.evidence import Evidence, Validation
from orchestrator.analysis.resampling import MOST_IMAGES, weightings
from orchestrator.datasets.parts import digest_of
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study, Trial

VERSION = 1
"""Of what a cached profile means."""
SIZES = {"small": View.SMALL, "medium": View.MEDIUM, "large": View.LARGE}
SHOWN_IOUS = (0.5, 0.75, 0.9)
WHOLE = "whole"
KINDS = [kind.name.lower() for kind in Kind]


@dataclass(frozen=True)
class Profile:
    parts: dict[str, NDArray]
    """Each one's value, followed by its replicates, if any. A part that the trial's metrics have
    too has its name there. The others are `WHOLE`, `error/<kind>`, `found/<size>` and
    `iou/<threshold>`."""
    precision: NDArray
    """At each of `curves.RECALLS`, at IoU 0.5, as a mean over the classes."""


def split_metric(study: Study) -> str:
    """The mAP that is taken apart: the study's metric, if that is one."""
    name = study.metric.rpartition("/")[2]  # It may be one class's or one slice's.
    return name if name in AVERAGE_PRECISIONS else "map50_95"


def profile(evidence: Evidence, trial: Trial, views: list[str]) -> Profile | None:
    """None if the trial left no matches. A finished trial never changes, so this is cached."""
    study, files = evidence.study, TrialFiles.of(evidence.workspace, trial.identity)
    matches, validation = files.all_matches(views), evidence.validation(trial.fold)
    if validation is None or not all(path.is_file() for path in matches):
        return None
    sources = filter(Path.is_file, [*matches, files.detections])
    key = digest_of(
        [xxh3_128_hexdigest(path.read_bytes()) for path in sources],
        [VERSION, study.validation_sets[trial.fold or 0], split_metric(study), study.folds],
    )
    cache = evidence.workspace.root / "resamples" / f"profile-{key}.npz"
    if not cache.is_file():
        made = _measure(evidence, trial, validation, matches)
        with atomic(cache) as path:
            names, values = json.dumps(list(made.parts)), list(made.parts.values())
            np.savez(path, names=names, values=values, precision=made.precision)
    with np.load(cache) as file:
        parts = dict(zip(json.loads(file["names"].item()), file["values"], strict=True))
        return Profile(parts, file["precision"])


class _Weights:
    """Of the images: as they are, then as each replicate has them."""

    def __init__(self, count: int, images: NDArray | None, *, replicated: bool) -> None:
        counts, self._factor = weightings(count, images)
        once = (counts[:1] > 0).astype(np.int32)
        self.counts = np.vstack([once, counts]) if replicated else once

    def summed_up(self, scores: NDArray) -> NDArray:
        """From a score for each row of `counts`: its value, and then its replicates."""
        others = scores[1:]
        return np.append(scores[0], self._factor * (others - others.sum() / max(len(others), 1)))


def _weights(validation: Validation, *, replicated: bool) -> dict[str, _Weights]:
    """Of the `WHOLE` split, and of each slice under `set/<name>`."""
    sets = {WHOLE: None} | {f"set/{name}": images for name, images in validation.slices.items()}
    count = len(validation.part)
    return {name: _Weights(count, images, replicated=replicated) for name, images in sets.items()}


def _measure(
    evidence: Evidence, trial: Trial, validation: Validation, views: list[Path]
) -> Profile:
    """Values are means over the views. Replicates and errors are those of the standard view."""
    study, truth = evidence.study, validation.part.truth
    count, found, curves = len(validation.part), defaultdict(list), []
    matches, weights = None, partial(_weights, validation)
    once = weights(replicated=False)
    for path in views[: max(MOST_IMAGES // count, 1)]:
        replicated = not (matches or study.folds)  # Folds take the place of replicates.
        matches = Matches.load(path, same_targets=matches)
        own = weights(replicated=True) if replicated else once
        by_class = dict(matches.precision_curves(View.ALL, own[WHOLE].counts))
        for name, values in _parts(matches, by_class, truth.classes, split_metric(study), own):
            found[name].append(values)
        at_half = [curve[0, 0] for curve in by_class.values()]
        curves.append(np.mean(at_half, 0) if at_half else np.nan * RECALLS)
    parts = {
        name: np.append(np.mean([values[0] for values in each]), each[0][1:])
        for name, each in found.items()
        if np.isfinite(each[0][0])
    }
    if (detections := evidence.detections(trial)) is not None:
        whole = _Weights(count, None, replicated=not study.folds)
        costs = find_errors(truth, detections).costs(whole.counts)
        for kind, values in zip(KINDS, costs.T, strict=True):
            parts[f"error/{kind}"] = whole.summed_up(values)
    return Profile(parts, np.mean(curves, 0))


def _parts(
    matches: Matches,
    curves: dict[int, NDArray],
    classes: Sequence[str],
    metric: str,
    weights: dict[str, _Weights],
) -> Iterator[tuple[str, NDArray]]:
    """NaN where there is nothing to find. `curves` are each class's, over objects of all sizes."""
    view, ious = AVERAGE_PRECISIONS[metric]
    counts, summed_up = weights[WHOLE].counts, weights[WHOLE].summed_up
    whole = matches.average_precisions(view, counts, curves if view == View.ALL else None)
    yield WHOLE, summed_up(class_mean(whole[:, ious].mean(1)))
    for label, name in enumerate(classes):
        yield f"class/{name}/{metric}", summed_up(whole[:, ious, label].mean(1))
    for iou in SHOWN_IOUS:
        yield f"iou/{iou:.2f}", summed_up(class_mean(whole[:, np.abs(IOUS - iou).argmin()]))
    sure = matches.step >= np.searchsorted(CONFIDENCES, matches.best_f1(matches.once)[2][0])
    for size, band in SIZES.items():
        yield f"found/{size}", summed_up(_found(matches, sure, band, counts))
    for size, band in SIZES.items():
        yield f"map_{size}", summed_up(class_mean(matches.average_precisions(band, counts).mean(1)))
    for name, own in weights.items():
        if name != WHOLE:
            yield f"{name}/{metric}", own.summed_up(matches.resampled(metric, own.counts))


def _found(matches: Matches, sure: NDArray, band: View, counts: NDArray) -> NDArray:
    """(R,) the share of objects that the `sure` detections find at IoU 0.5."""
    hit = (matches.hits[band] & 1).astype(bool) & sure
    found, wanted = matches.image[hit], matches.target_image[matches.wanted[band]]
    with np.errstate(invalid="ignore"):
        return counts.take(found, 1).sum(1) / counts.take(wanted, 1).sum(1)
