"""Autoanchor: anchors fitted to the training boxes."""

import numpy as np
from numpy.typing import NDArray

from nets.losses.candidates import misfit

ENOUGH = 0.98
MAX_BOXES = 5000
"""A sample of this size fixes nine anchors well, and keeps the time flat on large datasets."""


def fit_anchors(
    anchors: NDArray, sizes: NDArray, ratio_limit: float, always: bool = False
) -> NDArray:
    """`anchors` (levels, 3, 2), or better ones for boxes of `sizes` (M, 2), all in pixels.

    Unless `always`, they are replaced only if they suit too few boxes and the new ones suit more.
    The result does not depend on the trial's seed, so every trial with the same boxes shares it.
    """
    rng = np.random.default_rng(0)
    sizes = rng.permutation(sizes)[:MAX_BOXES].astype(np.float32)
    jittered = sizes * rng.uniform(0.9, 1.1, (len(sizes), 1))
    sizes = sizes[sizes.max(1) >= 2]

    def coverage(candidates: NDArray) -> float:
        return float((misfit(jittered, candidates.reshape(-1, 1, 2)).min(0) < ratio_limit).mean())

    def fitness(candidates: NDArray) -> float:
        best = misfit(sizes, candidates[:, None].astype(np.float32)).min(0)
        return float(((best < ratio_limit) / best).mean())

    if len(sizes) < anchors.size // 2 or (coverage(anchors) >= ENOUGH and not always):
        return anchors
    from scipy.cluster.vq import kmeans  # Slow to import, and most trials never get here.

    spread, mean = sizes.std(0) + 1e-6, sizes.mean(0)
    # Whitening a side that never varies would leave k-means to chase rounding errors.
    spread = np.where(spread < 1e-3 * mean, mean, spread)
    centres = kmeans(sizes / spread, anchors.size // 2, iter=30, rng=rng)[0] * spread
    # Few distinct sizes leave fewer centres than anchors.
    best = np.resize(centres, (anchors.size // 2, 2))
    score = fitness(best)
    for _ in range(1000):
        noise = (rng.random(best.shape) < 0.9) * rng.standard_normal(best.shape)
        mutant = (best * (1 + 0.1 * rng.random() * noise)).clip(min=2)
        if (mutant_score := fitness(mutant)) > score:
            best, score = mutant, mutant_score
    best = best[np.argsort(best.prod(1))].reshape(anchors.shape).astype(anchors.dtype)
    return best if always or coverage(best) > coverage(anchors) else anchors
