"""Finding images that look the same as a whole, in time that grows with their number."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.parts import Indices

SIDE = 32
FINGERPRINT_BYTES = SIDE * SIDE
NEAR = 0.8
"""The cosine between fingerprints from which two images look the same."""
NOISE_FLOOR = 0.5
"""Detail below this many grey levels is mostly rounding and compression."""
MIN_DETAILED_SHARE = 0.15
SIGNATURE_BITS = 256
MAX_DIFFERING_BITS = 80
"""At the threshold, signatures differ in 52 bits on average; unrelated ones in 128."""
ROUNDS = 96
TURNS = 8
"""The flips and quarter turns of an image, counting the image itself."""
BLOCK = 256
Fingerprints = NDArray[np.int8]


def fingerprint(grey: NDArray[np.uint8]) -> NDArray[np.int8]:
    """The fine detail of a 32 × 32 thumbnail, with equal weight for dark and bright regions.

    A plain thumbnail of a SAR chip is all ship, so two chips with a ship in the same place would
    match. Here the speckle around it outvotes the ship, and only real copies share their speckle.
    An image with too little detail to judge gets zeros, which match nothing.
    """
    thumbnail = cv2.resize(grey.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    detail = thumbnail - cv2.blur(thumbnail, (3, 3))
    detail /= np.sqrt(cv2.blur(detail * detail, (3, 3)) + NOISE_FLOOR**2)
    if np.count_nonzero(np.abs(detail) > 0.25) < MIN_DETAILED_SHARE * detail.size:
        return np.zeros(FINGERPRINT_BYTES, np.int8)
    return np.rint(detail * 42).astype(np.int8).ravel()  # Over 3 × 3 cells, |detail| is under 3.


def similarity(prints: Fingerprints, first: Indices, second: Indices) -> NDArray[np.float64]:
    """The cosine of each pair."""
    return similarities(prints, first, second, [0])[0]


def similarities(
    prints: Fingerprints, first: Indices, second: Indices, turns: Sequence[int] = range(TURNS)
) -> NDArray[np.float64]:
    """(turns, pairs) cosines. The sums are of integers, so every machine gets the same."""
    cosines = [np.zeros((len(turns), 0))]
    for start in range(0, len(first), BLOCK):
        # No sum reaches 2²⁴, so float32 is exact.
        a, b = (prints[side[start : start + BLOCK]].astype(np.float32) for side in (first, second))
        squares = np.vecdot(a, a).astype(np.float64) * np.vecdot(b, b)
        products = [np.vecdot(a, turned(b, turn)) for turn in turns]
        cosines.append(np.array(products) / np.sqrt(np.maximum(squares, 1)))
    return np.hstack(cosines)


def turned(prints: NDArray, turn: int) -> NDArray:
    """The three bits of `turn` flip left and right, flip top and bottom, and then transpose."""
    cells = prints.reshape(-1, SIDE, SIDE)[:, :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return (cells.transpose(0, 2, 1) if turn & 4 else cells).reshape(prints.shape)


def turn_map(turn: int) -> NDArray[np.float64]:
    """From an image that looks like a turned one to that one, in fractions of their sides."""
    across, down = ((0, 1, 0), (1, 0, 0)) if turn & 4 else ((1, 0, 0), (0, 1, 0))
    one = np.array([0.0, 0, 1])
    return np.array([one - across if turn & 1 else across, one - down if turn & 2 else down, one])


def exact_copies(contents: Sequence[str], queries: Indices, references: Indices) -> Indices:
    """(P, 2) pairs of a query and the first other reference with the same bytes."""
    first = {contents[index]: index for index in references[::-1].tolist()}
    pairs = [(i, j) for i in queries.tolist() if (j := first.get(contents[i], i)) != i]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _neighbours(
    vectors: Fingerprints, queries: Indices, references: Indices, rounds: int = ROUNDS
) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Charikar's search: sort by shuffled random-hyperplane bits, and look at the neighbours.

    Gives the queries with detail, a reference for each, and the bits by which they differ.
    """
    # The legacy generator's stream is frozen, so a NumPy upgrade never changes a split.
    rng = np.random.RandomState(0)
    planes = rng.choice([-1, 1], (vectors.shape[1], SIGNATURE_BITS)).astype(np.float32)
    blocks = range(0, len(vectors), BLOCK)
    bits = np.vstack([vectors[i : i + BLOCK].astype(np.float32) @ planes > 0 for i in blocks])
    packed = np.packbits(bits, axis=1).view(np.uint64)
    detailed = np.asarray(vectors.any(axis=1))
    queries, references = queries[detailed[queries]], references[detailed[references]]
    if not len(references):
        return
    own = packed[queries]
    for _ in range(rounds):
        chosen = bits.take(rng.permutation(SIGNATURE_BITS)[:32], axis=1)
        keys = np.packbits(chosen).view(">u4").astype(np.int64)
        ordered = references[np.sort(keys[references] << 31 | np.arange(len(references))) % 2**31]
        position = np.searchsorted(keys[ordered], keys[queries])
        for offset in (-2, -1, 0, 1):
            others = ordered.take(position + offset, mode="clip")
            differing = sum(np.bitwise_count(own ^ packed.take(others, axis=0)).T.astype(np.int16))
            yield queries, others, np.where(queries == others, SIGNATURE_BITS, differing)


def lookalikes(prints: Fingerprints) -> Indices:
    """(P, 2) pairs that look the same as they stand, whatever their objects. Not every pair."""
    everything = np.arange(len(prints))
    codes = [np.zeros(0, np.int64)]
    for queries, others, differing in _neighbours(prints, everything, everything):
        codes.append((queries * len(prints) + others)[differing <= MAX_DIFFERING_BITS])
    found = np.sort(np.concatenate(codes))
    pairs = np.column_stack(np.divmod(found[np.diff(found, prepend=-1) > 0], len(prints)))
    return pairs[similarity(prints, *pairs.T) >= NEAR]


def nearest(prints: Fingerprints, queries: Indices, references: Indices) -> Indices:
    """(P, 2) pairs of a query and the few references most like it, as they stand or turned."""
    used = np.union1d(queries, references)
    prints, queries, references = (
        prints[used],
        used.searchsorted(queries),
        used.searchsorted(references),
    )
    # The sum of an image's eight turns is the same for each of them.
    half = SIDE // 2
    cells = prints.reshape(-1, SIDE, SIDE)
    cells = cells[:, :half].astype(np.int16) + cells[:, : half - 1 : -1]
    cells = cells[:, :, :half] + cells[:, :, : half - 1 : -1]
    unturned = (cells + cells.transpose(0, 2, 1)).reshape(len(prints), -1)
    pairs = [np.zeros((0, 2), np.int64)]
    for vectors in (prints, unturned):
        best = np.full((2, len(prints)), (MAX_DIFFERING_BITS + 1) * len(prints))
        for step, (asked, others, differing) in enumerate(
            _neighbours(vectors, queries, references, ROUNDS // 2)
        ):
            # The nearest from either side in the sorted order.
            side = best[step // 2 % 2]
            side[asked] = np.minimum(side[asked], differing.astype(np.int64) * len(prints) + others)
        sides, found = np.nonzero(best // len(prints) <= MAX_DIFFERING_BITS)
        pairs.append(np.column_stack([found, best[sides, found] % len(prints)]))
    return used[np.vstack(pairs)]
