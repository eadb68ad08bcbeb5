"""How far a trial's score would move on another validation set of the same size.

This is Fay's balanced repeated replication (Judkins, 1990). The images are cut into blocks, and
each replicate weights some blocks by 1.5 and the rest by 0.5. No image is ever left out, so a rare
class stays in the mean. The cost is that of `REPLICATES` scorings.
"""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from nets.evaluation.matches import Matches
from nets.evaluation.names import METRICS
from nets.files import atomic
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study, Trial, optional
from orchestrator.workspace import Workspace

REPLICATES = 32
"""A power of two."""
MOST_IMAGES = 4000
"""In all views together. A larger set uses fewer views, which can only widen an interval."""
# Columns of a Hadamard matrix: any two blocks are raised together as often as apart.
_SIGNS = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (REPLICATES.bit_length() - 1))


def replicates(matches: Matches, metric: str, images: NDArray | None = None) -> NDArray:
    """(REPLICATES,) deviations, whose sample variance is the score's over validation sets.

    `images` are the ascending indices of those that count, by default all.
    """
    counts, factor = weightings(matches.images, images)
    scores = matches.resampled(metric, counts)
    return factor * (scores - scores.mean())


def weightings(count: int, images: NDArray | None = None) -> tuple[NDArray, float]:
    """Weights (REPLICATES, count) of the images, and the factor for a score's deviations."""
    images = np.arange(count) if images is None else images
    blocks = min(REPLICATES - 1, len(images))
    # Neighbours share a block, since frames of a video or tiles of a scene follow each other.
    block = np.arange(len(images)) * blocks // len(images)
    counts = np.zeros((REPLICATES, count), np.int32)
    counts[:, images] = 2 + _SIGNS[:, 1 + block]
    unbiased = blocks / max(blocks - 1, 1) * (REPLICATES - 1) / REPLICATES
    return counts, 2 * np.sqrt(unbiased)


def add_replicates(study: Study, trials: Sequence[Trial], workspace: Workspace) -> None:
    """Give them to those of `trials` that lack them and have left their matches."""
    key, views, problems = study.deciding, study.deciding_views, list[str]()
    for trial in trials if study.metric in METRICS and not study.folds else ():
        if trial.stage != "compare" or key not in trial.metrics or key in trial.replicates:
            continue
        sources = TrialFiles.of(workspace, trial.identity).all_matches(views)
        if all(source.is_file() for source in sources):
            with optional("The intervals over validation images", problems):
                if np.isfinite(values := _cached(sources, study.metric, workspace)).all():
                    trial.replicates[key] = values.round(6).tolist()
    study.notes += [note for note in problems[:1] if note not in study.notes]


def _cached(views: list[Path], metric: str, workspace: Workspace) -> NDArray:
    """Their mean. A finished trial never changes, and many studies and runs may use it."""
    digest = xxh3_128_hexdigest(b"".join(view.read_bytes() for view in views))
    cache = workspace.root / "resamples" / f"v2-{digest}-{metric}.npy"
    if not cache.is_file():
        first = Matches.load(views[0])
        kept = [first, *map(Matches.load, views[1 : MOST_IMAGES // first.images])]
        with atomic(cache) as path:
            np.save(path, np.mean([replicates(matches, metric) for matches in kept], 0))
    return np.load(cache)
