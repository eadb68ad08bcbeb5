"""Finding exact and near copies of images, in time that grows with their number."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nets.samples import Image
from orchestrator.datasets.cache import cached_table
from orchestrator.datasets.parts import Indices, digest_of

SIDE = 32
FINGERPRINT_BYTES = SIDE * SIDE
NEAR = 0.8
"""The cosine between fingerprints from which two images count as copies."""
NOISE_FLOOR = 0.5
"""Detail below this many grey levels is mostly rounding and compression."""
MIN_DETAILED_SHARE = 0.15
SIGNATURE_BITS = 256
MAX_DIFFERING_BITS = 80
"""At the threshold, signatures differ in 52 bits on average; unrelated ones in 128."""
ROUNDS = 96
BLOCK = 4096
Fingerprints = NDArray[np.int8]


def fingerprint(image: Image) -> NDArray[np.int8]:
    """The fine detail of a 32 × 32 thumbnail, with equal weight for dark and bright regions.

    A plain thumbnail of a SAR chip is all ship, so two chips with a ship in the same place would
    match. Here the speckle around it outvotes the ship, and only real copies share their speckle.
    An image with too little detail to judge gets zeros, which match nothing.
    """
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    thumbnail = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    detail = thumbnail - cv2.blur(thumbnail, (3, 3))
    detail /= np.sqrt(cv2.blur(detail * detail, (3, 3)) + NOISE_FLOOR**2)
    if np.count_nonzero(np.abs(detail) > 0.25) < MIN_DETAILED_SHARE * detail.size:
        return np.zeros(FINGERPRINT_BYTES, np.int8)
    return np.rint(detail * 42).astype(np.int8).ravel()  # Over 3 × 3 cells, |detail| is under 3.


def similarity(prints: Fingerprints, first: Indices, second: Indices) -> NDArray[np.float64]:
    """The cosine of each pair. The sums are of integers, so every machine gets the same."""
    cosines = [np.zeros(0)]
    for start in range(0, len(first), BLOCK):
        a, b = (prints[side[start : start + BLOCK]].astype(np.int32) for side in (first, second))
        ab, aa, bb = (np.einsum("ij,ij->i", x, y) * 1.0 for x, y in ((a, b), (a, a), (b, b)))
        cosines.append(ab / np.sqrt(np.maximum(aa * bb, 1)))
    return np.concatenate(cosines)


def exact_copies(contents: Sequence[str], queries: Indices, references: Indices) -> Indices:
    """(P, 2) pairs of a query and the first other reference with the same bytes."""
    first = {contents[index]: index for index in references[::-1].tolist()}
    pairs = [(i, j) for i in queries.tolist() if (j := first.get(contents[i], i)) != i]
    return np.array(pairs, np.int64).reshape(-1, 2)


def near_copies(
    contents: Sequence[str],
    prints: Fingerprints,
    queries: Indices,
    references: Indices,
    cache: Path,
) -> Indices:
    """(P, 2) pairs of a query and a reference that looks the same. Not every such pair."""
    path = cache / "copies" / f"{digest_of(contents, queries, references)}.arrow"
    table = cached_table(path, lambda: pa.table({"pair": _search(prints, queries, references)}))
    return np.column_stack(np.divmod(table["pair"].to_numpy(), len(prints)))


def _search(prints: Fingerprints, queries: Indices, references: Indices) -> Indices:
    """Charikar's search: sort by shuffled random-hyperplane bits, and check sorted neighbours.

    Each pair is coded as query × N + reference.
    """
    # The legacy generator's stream is frozen, so a NumPy upgrade never changes a split.
    rng = np.random.RandomState(0)
    planes = rng.choice([-1, 1], (FINGERPRINT_BYTES, SIGNATURE_BITS)).astype(np.float32)
    blocks = range(0, len(prints), BLOCK)
    bits = np.vstack([prints[i : i + BLOCK].astype(np.float32) @ planes > 0 for i in blocks])
    signatures = np.packbits(bits, axis=1).view(np.uint64)
    detailed = np.asarray(prints.any(axis=1))
    queries, references = queries[detailed[queries]], references[detailed[references]]
    if not len(references):
        return np.zeros(0, np.int64)
    candidates = []
    for _ in range(ROUNDS):
        chosen = bits.take(rng.permutation(SIGNATURE_BITS)[:32], axis=1)
        keys = np.packbits(chosen, axis=1).view(">u4").ravel().astype(np.int64)
        ordered = references[np.argsort(keys[references], kind="stable")]
        position = np.searchsorted(keys[ordered], keys[queries])
        for offset in (-2, -1, 0, 1):
            others = ordered.take(position + offset, mode="clip")
            differing = np.bitwise_count(signatures[queries] ^ signatures[others]).sum(axis=1)
            close = (differing <= MAX_DIFFERING_BITS) & (queries != others)
            candidates.append(queries[close] * len(prints) + others[close])
    pairs = np.unique(np.concatenate(candidates))
    return pairs[similarity(prints, *np.divmod(pairs, len(prints))) >= NEAR]
