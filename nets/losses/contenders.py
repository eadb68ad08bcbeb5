"""The few pairs of a target and a candidate that decide SimOTA in a crowded image.

Most pairs do not overlap. Their cost depends on the candidate and the target's class alone, and is
called the distant cost here. Overlap can only lower a cost.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nets.spatial import Grid, ranges

_TARGETS_AT_ONCE = 256


def contenders(
    boxes: NDArray, wanted: NDArray, labels: NDArray, spans: NDArray, distant: NDArray, *, best: int
) -> Iterator[tuple[NDArray, NDArray]]:
    """Target and candidate indices, sorted in that order, for some whole targets at a time.

    A target gets each candidate of its image that overlaps it, and each that could be among its
    `best` cheapest so far when they are read in order. `distant` is (N, classes). The other
    arguments are those of `assign`.
    """
    count, classes = distant.shape
    live = np.flatnonzero(spans[:, 1])
    wanted, labels, spans = wanted[live], labels[live], spans[live]
    images, image = np.unique(spans, axis=0, return_inverse=True)
    grid, sizes = _grid(boxes, np.repeat(np.arange(len(images)), images[:, 1]), wanted, image)

    kinds, kind = np.unique(image * classes + labels, return_inverse=True)
    leaders = [
        start + _running_leaders(distant[start : start + length, label], best)
        for (start, length), label in zip(images[kinds // classes], kinds % classes, strict=True)
    ]
    lengths = np.array([len(each) for each in leaders])
    starts, all_leaders = lengths.cumsum() - lengths, np.concatenate(leaders)

    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    left, top, right, bottom = np.ascontiguousarray(wanted.T)
    for first in range(0, len(live), _TARGETS_AT_ONCE):
        last = first + _TARGETS_AT_ONCE
        owner, place = ranges(starts[kind[first:last]], lengths[kind[first:last]])
        keys = [(first + owner) * count + all_leaders[place]]
        for c, box in grid.pairs(first * sizes, last * sizes):
            t = box // sizes
            touch = (x1[c] < right[t]) & (left[t] < x2[c]) & (y1[c] < bottom[t]) & (top[t] < y2[c])
            keys.append((t * count + c)[touch])
        pairs = np.sort(np.concatenate(keys))
        target, candidate = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
        yield live[target], candidate


def _grid(
    boxes: NDArray, image: NDArray, wanted: NDArray, wanted_image: NDArray
) -> tuple[Grid, int]:
    """Candidates' centres in S size bands, against S widened copies of each target. Also S.

    A candidate can overlap a target only if its centre lies within half its size of that target.
    """
    boxes = boxes.astype(np.float64)
    half = (boxes[:, 2:] - boxes[:, :2]) / 2
    octave = np.log2(np.maximum(half[:, 0], half[:, 1]).clip(min=4)).astype(int)
    octaves, band = np.unique(octave, return_inverse=True)
    sizes = len(octaves)
    reach = np.array([half[band == each].max(0) for each in range(sizes)])
    widened = (wanted[:, None] + np.hstack([-reach, reach])).reshape(-1, 4)
    groups = (wanted_image[:, None] * sizes + np.arange(sizes)).ravel()
    return Grid(boxes[:, :2] + half, image * sizes + band, widened, groups), sizes


def _running_leaders(costs: NDArray, best: int) -> NDArray:
    """Positions that include every cost which is among the `best` lowest up to its own place."""
    bar = np.full(len(costs), np.inf, costs.dtype)
    read = best
    while read < len(costs):
        bar[read : 2 * read] = np.partition(costs[:read], best - 1)[best - 1]
        read *= 2
    return np.flatnonzero(costs < bar)
