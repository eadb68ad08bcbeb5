"""Numbered images that are the frames of a video."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from orchestrator.datasets.duplicates import Fingerprints, similarity
from orchestrator.datasets.gallery import Gallery
from orchestrator.datasets.naming import bare, has_versions, without_split
from orchestrator.datasets.parts import Indices, pick

VIDEO_WORDS = re.compile(r"(?<![a-z])(frames?|videos?|vid|clip|seq|sequence|mp4|avi|mov)(?![a-z])")
VIDEO_LIKENESS = 0.2
"""The median similarity of neighbours from which numbered images count as video."""
FIXED_LIKENESS = 0.5
"""The median similarity of distant frames from which the camera counts as fixed."""
SHORT = 12
"""A sequence of fewer frames has no distant ones."""
SAMPLE = 64
_NUMBERED = [re.compile(rf"(.*\D|)(\d+)((?:[^\d/]+\d+){{{later}}}[^\d/]*)") for later in range(3)]
"""A frame's number is the last in its name, or else an earlier one, as in `frame_12_cam1`."""
_TIME = re.compile(r"((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)(?:\.(\d{3,}))?")
"""A date and time, whose parts count as one number."""


class Run(NamedTuple):
    """Images whose names differ only in a number, in its order."""

    frames: Indices
    numbers: Indices
    called_video: bool


def numbered_runs(names: Sequence[str], skipped: Container[int] = ()) -> Iterator[Run]:
    """A run that was dealt out among the folders of a split is put together again."""
    rest = {
        index: _TIME.sub(lambda time: "".join(time.groups("")), bare(name))
        for index, name in enumerate(names)
        if index not in skipped
    }
    for pattern in _NUMBERED:
        runs: dict[tuple[str, str], list[tuple[int, int, str]]] = defaultdict(list)
        for index, name in rest.items():
            if match := pattern.fullmatch(name):
                runs[without_split(match[1]), match[3]].append((int(match[2]), index, match[1]))
        for run in (sorted(run) for run in runs.values() if len(run) > 2):
            parts = [run]
            if not _dealt_out(run, has_versions(names[run[0][1]])):
                by_folder = sorted(run, key=lambda frame: frame[2])
                parts = [list(part) for _, part in groupby(by_folder, lambda frame: frame[2])]
            for part in (part for part in parts if len(part) > 2 and part[0][0] != part[-1][0]):
                ranks = np.cumsum([0, *(a[0] != b[0] for a, b in pairwise(part))])
                frames = [index for _, index, _ in part]
                yield Run(np.array(frames), ranks, bool(VIDEO_WORDS.search(part[0][2].lower())))
                for index in frames:
                    del rest[index]


def _dealt_out(run: list[tuple[int, int, str]], versions: bool) -> bool:
    """Folders that each count from 1 hold different videos, and so do a few long stretches."""
    changes = [a[0] == b[0] for a, b in pairwise(run) if a[2] != b[2]]
    folders = len({prefix for _, _, prefix in run})
    return len(changes) >= folders and (versions or 4 * sum(changes) < len(changes))


def videos(names: Sequence[str], prints: Fingerprints, skipped: set[int]) -> list[Indices]:
    """The runs that may be video. Numbered stills, often sorted by class, are not among them."""
    return [
        frames
        for frames, _, called_video in numbered_runs(names, skipped)
        if called_video or np.median(similarity(prints, frames[:-1], frames[1:])) >= VIDEO_LIKENESS
    ]


def shuffled_frames(gallery: Gallery, train: Indices, held_out: Indices) -> Indices:
    """(P, 2) pairs of a training frame and the nearest held-out one, in videos split at random.

    Such a video has held-out frames between training frames, and most of them adjoin one.
    """
    images = np.union1d(train, held_out)
    is_held = np.isin(images, held_out)
    pairs = [np.zeros((0, 2), np.int64)]
    for run in numbered_runs(pick(gallery.names, images)):
        held = is_held[run.frames]
        ours, theirs = run.numbers[~held], run.numbers[held]
        if not len(ours) or not ((ours[0] < theirs) & (theirs < ours[-1])).any():
            continue
        trained, scored = images[run.frames[~held]], images[run.frames[held]]
        beside = _nearest(ours, theirs)
        adjoining = np.flatnonzero(np.abs(ours[beside] - theirs) <= 1)
        if 2 * len(adjoining) <= len(theirs):
            continue
        sample = adjoining[:: len(adjoining) // SAMPLE + 1]
        if len(held) >= SHORT:
            far = trained[(beside[sample] + len(trained) // 2) % len(trained)]
        elif run.called_video:
            far = train[
                (train.searchsorted(trained[beside[sample]]) + len(train) // 2) % len(train)
            ]
        else:
            continue
        if _continuous(gallery, scored[sample], trained[beside[sample]], far, run.called_video):
            pairs.append(np.column_stack([trained, scored[_nearest(theirs, ours)]]))
    return np.vstack(pairs)


def _nearest(ascending: Indices, values: Indices) -> Indices:
    return np.searchsorted((ascending[:-1] + ascending[1:]) / 2, values)


def _continuous(
    gallery: Gallery, frames: Indices, beside: Indices, far: Indices, called_video: bool
) -> bool:
    """Whether frames have more in common with their neighbours than with distant frames.

    Names are not enough: stills from a fixed camera are numbered too, and all look alike.
    """
    near, distant = (similarity(gallery.fingerprints, frames, other) for other in (beside, far))
    usual = np.median(distant)
    wins, count = (near > distant).sum(), len(frames)
    clearly = wins >= 0.75 * count and np.median(near) - usual >= 0.1 * (1 - usual)
    closer = clearly or wins >= count / 2 + 1.5 * count**0.5  # Three deviations above chance.
    if called_video and closer:
        return True
    if called_video or usual >= FIXED_LIKENESS:
        return _creeping(gallery, frames, beside) >= max(0.5, _creeping(gallery, frames, far) + 0.4)
    return bool(closer and np.median(near) >= 0.75 * VIDEO_LIKENESS)


def _creeping(gallery: Gallery, frames: Indices, others: Indices) -> float:
    """Of the objects that moved between paired frames, the share that moved only a little."""
    overlaps = np.concatenate(
        [
            gallery.objects(a).sample().overlaps(gallery.objects(b))
            for a, b in zip(frames.tolist(), others.tolist(), strict=True)
        ]
    )
    moved = overlaps[overlaps < 0.98]
    return float((moved >= 0.3).sum() / max(len(moved), 4))
