"""Count the false verdicts of cross-validated studies whose variants are equally good.

Nothing is assumed about how folds are related. Each study draws a small dataset, and really trains
and scores a classifier on every fold. Each variant reads features of its own, which are equally
telling, and a seed adds noise. The intervals and the stopping rule are the product's.
"""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.intervals import ALPHA, quantile
from orchestrator.analysis.sequential import Differences, Rule, follow

SAMPLES, FEATURES = 120, 4
SEEDS = ((1, 1), (3, 3), (10, 10), (2, 20))
"""At the first and the last look."""
NOISE = {"small": (0.2, 0), "large": (2, 0), "large, a fifth of it lasting": (1.79, 0.89)}
"""Standard deviations of what a seed does to one fold, and to all folds alike.

They are in units of the spread between folds.
"""
Learner = Callable[[NDArray, NDArray, NDArray], NDArray]
"""From training features (..., N, F), labels (N,) of ±1 and new features to its guesses' signs."""


def nearest_mean(known: NDArray, labels: NDArray, new: NDArray) -> NDArray:
    direction = (known * labels[:, None]).mean(-2, keepdims=True)
    return ((new - known.mean(-2, keepdims=True)) * direction).sum(-1)


def nearest_neighbour(known: NDArray, labels: NDArray, new: NDArray) -> NDArray:
    """It depends on single training samples, and so ties the folds together far more."""
    closeness = 2 * new @ known.swapaxes(-1, -2) - (known**2).sum(-1)[..., None, :]
    return labels[closeness.argmax(-1)]


def cross_validate(
    learner: Learner, variants: int, folds: int, studies: int, random: np.random.Generator
) -> NDArray:
    """(studies, variants, folds) accuracies, on stratified folds."""
    labels, fold = np.resize([1, -1], SAMPLES), np.arange(SAMPLES) // 2 % folds
    shape = studies, variants, SAMPLES, FEATURES
    features = random.standard_normal(shape, np.float32) + np.float32(0.4) * labels[:, None]
    scores = []
    for held in (fold == number for number in range(folds)):
        guesses = learner(features[:, :, ~held], labels[~held], features[:, :, held])
        scores.append((guesses * labels[held] > 0).mean(-1))
    return np.stack(scores, -1)


def false_verdicts(
    scores: NDArray, seeds: tuple[int, int], noise: str, random: np.random.Generator
) -> tuple[float, float]:
    """The share of studies with one: by the product, and by a t-test over all runs."""
    studies, variants, folds = scores.shape
    passing, lasting = np.multiply(NOISE[noise], scores.std(-1, ddof=1).mean())
    runs = scores[:, :, None] + random.normal(0, passing, (studies, variants, seeds[1], folds))
    runs += random.normal(0, lasting, (studies, variants, seeds[1], 1))
    by_fold = runs[:, 1:] - runs[:, :1]
    found = follow(Differences(by_fold.mean(-1), by_fold=by_fold), Rule(*seeds)).found
    each = by_fold[:, :, : seeds[0]].reshape(studies, variants - 1, -1)
    count = each.shape[-1]
    reach = quantile(count - 1, ALPHA / (variants - 1)) * each.std(-1, ddof=1) / np.sqrt(count)
    return found.clear.any(1).mean(), (np.abs(each.mean(-1)) > reach).any(1).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000, help="for each design")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    generator = np.random.default_rng(args.seed)
    designs = product((nearest_mean, nearest_neighbour), (2, 5), (3, 5, 10))
    tables = [cross_validate(*design, args.studies, generator) for design in designs]
    print(f"{len(tables)} designs a row, {args.studies:,} studies each\n")
    print("| Seeds | Seed noise | False verdicts, mean | Worst design | Plain t-test, mean |")
    print("|---|---|--:|--:|--:|")
    for seeds, noise in product(SEEDS, NOISE):
        ours, plain = np.array([false_verdicts(t, seeds, noise, generator) for t in tables]).T
        count = " to ".join(map(str, dict.fromkeys(seeds)))
        print(f"| {count} | {noise} | {ours.mean():.1%} | {ours.max():.1%} | {plain.mean():.1%} |")
