"""Proposing pairs of images that share a region, however it is shifted, turned, mirrored or scaled.

A landmark is two nearby spots of an image, which fix a position, an angle and a scale, and 128 bits
that say where the image is locally bright around them. Images that share several landmarks in the
same arrangement probably share pixels. Landmarks are found with whole numbers only.
"""

import math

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
NEAREST, FARTHEST = 5, 10
"""The distance between a landmark's spots, in pixels of its level."""
MAX_DIFFERING_BITS = 26
ROUNDS = 24
MAX_TIES = 8
"""A landmark leaves the search once it has been matched this often."""
WINDOW = 6
"""How many of the same two images' matches, on either side, a match is compared with."""
SINGLES = 2000
"""How many of the closest matches propose a pair without any other's vote."""

_FINE = np.array([1, 4, 6, 4, 1], np.float32)
_COARSE = np.array([1, 2, 3, 4, 3, 2, 1], np.float32)
# Sixty-four points of a half disc and their mirror images, in sixteenths of the spots' distance.
_HALF = sorted(
    ((along, across) for along in range(-21, 22, 3) for across in range(2, 22, 3)),
    key=lambda point: point[0] ** 2 + point[1] ** 2,
)[:64]
_PATTERN = (
    np.array([(16, 8 + a, side * b) for side in (1, -1) for a, b in _HALF], np.float32).T / 16
)


def find_landmarks(grey: NDArray[np.uint8]) -> NDArray[np.void]:
    """`COUNT` landmarks of the strongest spots. Unused places are zero."""
    found = np.zeros(COUNT, LANDMARK)
    levels = _pyramid(grey)
    if not levels:
        return found
    # The levels lie side by side, so that each filter is called once.
    lefts = np.cumsum([0, *(level.shape[1] for _, level in levels)])
    strip = np.zeros((len(levels[0][1]), lefts[-1]), np.uint8)
    inside = np.zeros_like(strip)
    for left, (_, level) in zip(lefts.tolist(), levels, strict=False):
        height, width = level.shape
        strip[:height, left : left + width] = level
        strip[height:, left : left + width] = level[-1]
        inside[BORDER : height - BORDER, left + BORDER : left + width - BORDER] = 1
    # Every sum is a whole number below 2²⁴, which float32 holds exactly.
    fine = cv2.sepFilter2D(strip, cv2.CV_32F, _FINE, _FINE)
    detail = fine * 256 - cv2.sepFilter2D(fine, cv2.CV_32F, _COARSE, _COARSE)
    strength = np.abs(detail)
    peaks = (strength == cv2.dilate(strength, np.ones((5, 5), np.uint8))) & (strength > 2**13)
    spots = np.flatnonzero(peaks & inside.view(bool))
    if len(spots) < 2:
        return found
    spots = spots[np.argsort(-strength.take(spots), kind="stable")]
    y, x = np.array(np.divmod(spots, strip.shape[1]), np.float32)

    # Each strong spot is paired with the strongest spot at a fitting distance.
    distance = (x[: COUNT + 16, None] - x) ** 2 + (y[: COUNT + 16, None] - y) ** 2
    fitting = (distance >= NEAREST**2) & (distance <= FARTHEST**2)
    first = np.flatnonzero(fitting.any(axis=1))[:COUNT]
    if not len(first):
        return found
    second = fitting.argmax(axis=1)[first]
    x1, y1, x2, y2 = x[first], y[first], x[second], y[second]
    columns = np.array([x1, x2 - x1, y1 - y2]).T @ _PATTERN
    rows = np.array([y1, y2 - y1, x2 - x1]).T @ _PATTERN
    bright = cv2.remap(detail, columns, rows, cv2.INTER_NEAREST) > 0
    found["bits"][: len(first)] = np.packbits(bright, axis=1).view("<u8")
    level_of = lefts.searchsorted(x1, "right") - 1
    left, (scale, lag) = lefts[level_of], np.array([place for place, _ in levels])[level_of].T
    found["spots"][: len(first)] = (
        (np.array([x1 - left, y1, x2 - left, y2]) + 0.5) / scale - lag
    ).T
    return found


def _pyramid(grey: NDArray) -> list[tuple[tuple[float, float], NDArray]]:
    """Each level's scale, the pixels by which halving has shifted it, and its pixels."""
    levels: list[tuple[tuple[float, float], NDArray]] = []
    shrunk = 1
    while True:
        for step in STEPS:
            if len(levels) == LEVELS or min(grey.shape) * step < 2 * BORDER + FARTHEST:
                return levels
            if grey.size * step**2 <= LARGEST_LEVEL:
                level = cv2.resize(grey, None, None, step, step, cv2.INTER_LINEAR_EXACT)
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
    order = order[(_run_lengths(group[order]) > 1) | single[order]]
    first, second, mirrored = first[order], second[order], mirrored[order]
    group, differing, single = group[order], differing[order], single[order]
    # As complex numbers, a turn and a change of scale are one multiplication.
    source, target = (
        landmarks["spots"][np.divmod(side, COUNT)].view(np.complex64) for side in (first, second)
    )
    source[mirrored] = source[mirrored].conj()
    span = source[:, 1] - source[:, 0]
    factor = (target[:, 1] - target[:, 0]) / span
    here, there = source.mean(axis=1), target.mean(axis=1)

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
        sums = np.zeros(len(best), np.complex128)
        np.add.at(sums, pair, values.mean(axis=1, dtype=np.complex128))
        return sums / votes[best]

    start, end = mean(source[voters]), mean(target[voters])
    centred = source[voters] - start[pair, None]
    turn = mean(target[voters] * centred.conj()) / mean(centred * centred.conj())
    columns = np.column_stack([turn, turn * np.where(mirrored[best], -1j, 1j), end - turn * start])
    pairs = np.column_stack([first[best], second[best]]) // COUNT
    return pairs, votes[best], np.stack([columns.real, columns.imag], axis=1)


def _run_lengths(ascending: Indices) -> Indices:
    _, counts = np.unique(ascending, return_counts=True)
    return counts.repeat(counts)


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
    for _ in range(ROUNDS):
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
        searching = ties[used] < MAX_TIES
        used, left, right = used[searching], left[searching], right[searching]
    found = np.sort(np.concatenate(codes))
    found = found[np.diff(found, prepend=-1) > 0]
    first, second = np.divmod(found // 64, len(bits))
    return first, second, found & 32 > 0, found % 32


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
