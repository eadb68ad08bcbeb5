"""Proposing pairs of images that share a region, however it is shifted, turned, mirrored or scaled.

A landmark is two nearby spots of an image, which fix a position, an angle and a scale, and 128 bits
that say where the image is locally bright around them. Images that share several landmarks in the
same arrangement probably share pixels. Landmarks are found with whole numbers only.
"""

import math
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.parts import Indices

COUNT = 96
LANDMARK = np.dtype([("bits", "<u8", 2), ("spots", "<f4", 4)])
"""The bits on either side of the line through the spots, and x, y of each spot in pixels."""
LARGEST_LEVEL = 136**2
"""The most pixels in a level of the pyramid."""
STEPS = (1.0, 0.794, 0.63)
"""The scales within an octave. They are of the image's own pixels, so that crops share levels."""
LEVELS = 4
BORDER = 6
FAINTEST = 8
"""The contrast of a spot, in sixty-fourths of a grey level."""
NEAREST, FARTHEST = 5, 10
"""The distance between a landmark's spots, in pixels of its level."""
MAX_DIFFERING_BITS = 26
FEWEST_ROUNDS, MOST_ROUNDS = 20, 96
SEARCH_BUDGET = 1 << 24
"""Landmarks times rounds. A small dataset can afford a more thorough search."""
WINDOW = 6
"""How many of the same two images' matches, on either side, a match is compared with."""
SINGLES = 2000
"""How many of the closest matches propose a pair without any other's vote."""

_AROUND = np.ones((5, 5), np.uint8)
_SQUARED_DISTANCE = np.array([[-2, 0, 0, 0], [0, -2, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]], np.float32)
# Sixty-four points of a half disc and their mirror images, in sixteenths of the spots' distance.
_HALF = sorted(
    ((along, across) for along in range(-21, 22, 3) for across in range(2, 22, 3)),
    key=lambda point: point[0] ** 2 + point[1] ** 2,
)[:64]
_A, _B = np.array([(8 + a, side * b) for side in (1, -1) for a, b in _HALF], np.float32).T / 16
_PATTERN = np.array([[1 - _A, _B, _A, -_B], [-_B, 1 - _A, _B, _A]])
"""From the spots' x1, y1, x2, y2 to the points' x, and to their y."""


def find_landmarks(grey: NDArray[np.uint8]) -> NDArray[np.void]:
    """`COUNT` landmarks of the strongest spots. Unused places are zero."""
    found = np.zeros(COUNT, LANDMARK)
    levels = _pyramid(grey)
    if not levels:
        return found
    # The levels lie side by side, so that each filter is called once.
    lefts, inside = _strip_layout(tuple(level.shape for _, level in levels))
    tallest = len(inside)
    strip = cv2.hconcat(
        [cv2.copyMakeBorder(p, 0, tallest - len(p), 0, 0, cv2.BORDER_REPLICATE) for _, p in levels]
    )
    # Sixty-fourths of a grey level, as OpenCV blurs whole numbers alike on every machine.
    fine = cv2.GaussianBlur(np.left_shift(strip, 6, dtype=np.uint16), (5, 5), 0)
    coarse = cv2.GaussianBlur(fine, (7, 7), 0)
    strength = cv2.absdiff(fine, coarse)
    peaks = strength == cv2.dilate(np.maximum(strength, FAINTEST), _AROUND)
    spots = np.flatnonzero(peaks & inside)
    # The straight edge of a border or of padding is strong all along, and fixes no position.
    steps = 3 * np.array([0, -1, 1, -strip.shape[1], strip.shape[1]])
    own, *beside = strength.take(spots + steps[:, None])
    along = np.maximum(np.minimum(*beside[:2]), np.minimum(*beside[2:]))
    spots = spots[along < own - own // 4]
    if len(spots) < 2:
        return found
    spots = spots[np.argsort(~strength.take(spots), kind="stable")[: 4 * COUNT]]
    y, x = np.array(np.divmod(spots, strip.shape[1]), np.float32)

    # Each strong spot is paired with the strongest spot at a fitting distance. The squared
    # distances are whole numbers below 2²⁴, which float32 holds exactly.
    terms = np.array([x, y, x * x + y * y, np.ones_like(x)])
    distance = terms[:, : COUNT + 16].T @ (_SQUARED_DISTANCE @ terms)
    fitting = cv2.inRange(distance, np.array(NEAREST**2.0), np.array(FARTHEST**2.0))
    second = fitting.argmax(axis=1)
    first = np.flatnonzero(fitting[np.arange(len(second)), second])[:COUNT]
    if not len(first):
        return found
    ends = np.array([x[first], y[first], x[second[first]], y[second[first]]])
    columns, rows = ends.T @ _PATTERN
    bright = cv2.remap(cv2.compare(fine, coarse, cv2.CMP_GT), columns, rows, cv2.INTER_NEAREST)
    found["bits"][: len(first)] = np.packbits(bright > 0).view("<u8").reshape(-1, 2)
    level_of = lefts.searchsorted(ends[0], "right") - 1
    scale, lag = np.array([place for place, _ in levels])[level_of].T
    ends[::2] -= lefts[level_of]
    found["spots"][: len(first)] = ((ends + 0.5) / scale - lag).T
    return found


@lru_cache(64)
def _strip_layout(shapes: tuple[tuple[int, ...], ...]) -> tuple[Indices, NDArray[np.bool_]]:
    """Where each level starts, and the pixels that are clear of the levels' edges."""
    lefts = np.cumsum([0, *(width for _, width in shapes)])
    inside = np.zeros((shapes[0][0], lefts[-1]), bool)
    for left, (height, width) in zip(lefts, shapes, strict=False):
        inside[BORDER : height - BORDER, left + BORDER : left + width - BORDER] = True
    return lefts, inside


def _pyramid(grey: NDArray) -> list[tuple[tuple[float, float], NDArray]]:
    """Each level's scale, the pixels by which halving has shifted it, and its pixels."""
    levels: list[tuple[tuple[float, float], NDArray]] = []
    shrunk = 1
    while True:
        for step in STEPS:
            if len(levels) == LEVELS or min(grey.shape) * step < 2 * BORDER + FARTHEST:
                return levels
            if grey.size * step**2 <= LARGEST_LEVEL:
                # Halving has smoothed the later octaves, so that shrinking them does not alias.
                soft = grey if shrunk > 1 or step == 1 else cv2.GaussianBlur(grey, (3, 3), 0)
                level = cv2.resize(soft, None, None, step, step, cv2.INTER_LINEAR_EXACT)
                levels.append(((step / shrunk, (shrunk - 1) / 2), level))
        grey, shrunk = cv2.pyrDown(grey), shrunk * 2


def shared_regions(landmarks: NDArray[np.void]) -> tuple[Indices, Indices, NDArray[np.float64]]:
    """From (N, COUNT) landmarks: (P, 2) pairs of images, their votes, and (P, 2, 3) affine maps
    from the first image's pixels to the second's."""
    first, second, mirrored, differing = _matches(landmarks["bits"].reshape(-1, 2))
    single = np.zeros(len(first), bool)
    single[np.argsort(differing, kind="stable")[: min(SINGLES, 4 * len(landmarks) + 8)]] = True
    group = (first // COUNT * len(landmarks) + second // COUNT) * 2 + mirrored
    order = np.argsort(group, kind="stable")
    # Of two images' matches, those of the first's strongest landmarks are enough.
    padded = np.pad(group[order], (2 * WINDOW, 1), constant_values=-1)
    own, early = padded[2 * WINDOW : -1], padded[: len(order)] != group[order]
    accompanied = (own == padded[2 * WINDOW - 1 : -2]) | (own == padded[2 * WINDOW + 1 :])
    order = order[accompanied & early | single[order]]
    first, second, mirrored = first[order], second[order], mirrored[order]
    group, differing, single = group[order], differing[order], single[order]
    # As complex numbers, a turn and a change of scale are one multiplication.
    source, target = (
        landmarks["spots"][np.divmod(side, COUNT)].view(np.complex64) for side in (first, second)
    )
    source[mirrored] = source[mirrored].conj()
    span = source[:, 1] - source[:, 0]
    factor = (target[:, 1] - target[:, 0]) / span
    here, there = (source[:, 0] + source[:, 1]) / 2, (target[:, 0] + target[:, 1]) / 2

    # A match votes for the matches of the same two images that predict where it lies.
    votes = np.ones(len(group), np.int64)
    agreeing = []
    for offset in range(1, WINDOW + 1):
        a = np.flatnonzero(group[offset:] == group[:-offset])
        b = a + offset
        way = here[b] - here[a]
        error = np.abs((there[b] - there[a]) / factor[a] - way)
        agree = (error < 0.2 * np.abs(way)) & (np.abs(factor[b] / factor[a] - 1) < 0.25)
        agree &= np.abs(way) > np.abs(span[a])  # One spot seen at two levels is one vote.
        votes[a[agree]] += 1
        votes[b[agree]] += 1
        agreeing += [(a[agree], b[agree]), (b[agree], a[agree])]
    order = np.lexsort((differing, -votes, group // 2))
    best = order[np.unique(group[order] // 2, return_index=True)[1]]
    best = best[(votes[best] > 1) | single[best]]

    # The least-squares fit to the best match and its voters.
    pair_of = np.full(len(group), -1)
    pair_of[best] = np.arange(len(best))
    pair = np.concatenate([pair_of[best], *(pair_of[a] for a, _ in agreeing)])
    voters = np.concatenate([best, *(b for _, b in agreeing)])[pair >= 0]
    pair = pair[pair >= 0]

    def mean(values: NDArray) -> NDArray[np.complex128]:
        both = values[:, 0] + values[:, 1]
        return (np.bincount(pair, both.real) + 1j * np.bincount(pair, both.imag)) / votes[best] / 2

    start, end = mean(source[voters]), mean(target[voters])
    centred = source[voters] - start[pair, None]
    turn = mean(target[voters] * centred.conj()) / mean(centred * centred.conj())
    columns = np.column_stack([turn, turn * np.where(mirrored[best], -1j, 1j), end - turn * start])
    pairs = np.column_stack([first[best], second[best]]) // COUNT
    return pairs, votes[best], np.stack([columns.real, columns.imag], axis=1)


def _matches(bits: NDArray[np.uint64]) -> tuple[Indices, Indices, NDArray[np.bool_], Indices]:
    """Landmarks of different images with nearly the same bits: both, if mirrored, bits apart.

    Each round sorts by a hash of a few of the bits, and compares only sorted neighbours. So a
    landmark that is in every image, as on a fixed camera, costs no more than any other.
    """
    # The legacy generator's stream is frozen, so a NumPy upgrade never changes a split.
    rng = np.random.RandomState(0)
    used = np.flatnonzero(bits.any(axis=1))
    left, right = bits[used, 0], bits[used, 1]
    index_bits = max(len(bits), 2**12).bit_length()
    low = np.uint64(2**index_bits - 1)
    ties = np.zeros(len(bits), np.uint8)
    codes = []
    rounds = min(max(SEARCH_BUDGET // len(bits), FEWEST_ROUNDS), MOST_ROUNDS)
    for _ in range(rounds):
        chosen = rng.permutation(64)[: math.ceil(index_bits / 2) + 1].tolist()
        mask, shuffle = np.uint64(sum(1 << bit for bit in chosen)), np.uint64(rng.randint(2**30))
        # Mirroring swaps the two sides, and this hash does not depend on their order.
        one, other = left & mask, right & mask
        keys = _scramble(_scramble(np.minimum(one, other)) + np.maximum(one, other))
        keys = np.sort(keys & ~low | (used.view(np.uint64) ^ shuffle) & low)
        tied = np.flatnonzero(keys[1:] ^ keys[:-1] <= low)
        a, b = (((keys[tied + step] ^ shuffle) & low).view(np.int64) for step in (0, 1))
        (left_a, right_a), (left_b, right_b) = bits.take(a, axis=0).T, bits.take(b, axis=0).T
        straight = np.bitwise_count(left_a ^ left_b) + np.bitwise_count(right_a ^ right_b)
        swapped = np.bitwise_count(left_a ^ right_b) + np.bitwise_count(right_a ^ left_b)
        differing = np.minimum(straight, swapped)
        close = np.flatnonzero((differing <= MAX_DIFFERING_BITS) & (a // COUNT != b // COUNT))
        a, b, mirrored = a[close], b[close], swapped[close] < straight[close]
        pair = np.minimum(a, b) * len(bits) + np.maximum(a, b)
        codes.append((pair * 2 + mirrored) * 32 + differing[close])
        ties[a] += 1
        ties[b] += 1
        searching = ties[used] < rounds // 3  # One that keeps finding matches has enough.
        used, left, right = used[searching], left[searching], right[searching]
    found = np.sort(np.concatenate(codes))
    found = found[np.diff(found, prepend=-1) > 0]
    first, second = np.divmod(found // 64, len(bits))
    return first, second, found & 32 > 0, found % 32


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
