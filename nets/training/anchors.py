"""Autoanchor: anchors fitted to the training boxes."""

import numpy as np
from numpy.typing import NDArray

from nets.losses.candidates import misfit

ENOUGH = 0.98
MAX_BOXES = 5000
"""A sample of this size fixes nine anchors well, and keeps the time flat on large datasets."""
JITTER = 0.1
"""Coverage is judged on boxes scaled at random by up to this share."""


def may_refit(anchors: NDArray, sizes: NDArray, ratio_limit: float) -> bool:
    """Whether `fit_anchors` could find that `anchors` suit too few of boxes like these.

    It judges a random sample, so this allows three standard errors.
    """
    if not len(sizes):
        return False
    scales = np.linspace(1 - JITTER, 1 + JITTER, 9)
    sizes = np.random.default_rng(0).permutation(sizes)[: 4 * MAX_BOXES]
    missed = 1 - np.mean([_coverage(anchors, sizes * scale, ratio_limit) for scale in scales])
    return bool(missed + 3 * np.sqrt(missed / min(len(sizes), MAX_BOXES)) > 1 - ENOUGH)


def _coverage(anchors: NDArray, sizes: NDArray, ratio_limit: float) -> float:
    return float((misfit(sizes, anchors.reshape(-1, 1, 2)).min(0) < ratio_limit).mean())


def fit_anchors(
    anchors: NDArray, sizes: NDArray, ratio_limit: float, always: bool = False
) -> NDArray:
    """`anchors` (levels, 3, 2), or better ones for boxes of `sizes` (M, 2), all in pixels.

    Unless `always`, they are replaced only if they suit too few boxes and the new ones suit more.
    The result does not depend on the trial's seed, so every trial with the same boxes shares it.
    """
    rng = np.random.default_rng(0)
    sizes = rng.permutation(sizes)[:MAX_BOXES].astype(np.float32)
    jittered = sizes * rng.uniform(1 - JITTER, 1 + JITTER, (len(sizes), 1))
    sizes = sizes[sizes.max(1) >= 2]

    def coverage(candidates: NDArray) -> float:
        return _coverage(candidates, jittered, ratio_limit)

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
