"""Simulate studies with known truths, and count how often the verdicts are wrong or right.

A score is the seed's own effect, shared by all variants, plus normal noise of the variant's own.
The intervals and the stopping rule are the product's.
"""

import argparse
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.intervals import rounds, sequential

VARIANTS = range(2, 9)
SEEDS = range(3, 11)
MAX_SEEDS = 20
MARGIN = 1.0
"""In units of a variant's noise, like the true differences."""
NOISY = {"equal noise": None, "one variant 4× noisier": -1, "baseline 4× noisier": 0}


@dataclass(frozen=True)
class Outcome:
    false_verdicts: float
    """The share of studies with any verdict that the truth contradicts, equivalence included."""
    coverage: float
    """The share of studies whose intervals all hold the truth."""
    power: float
    """The share of studies that call the first variant better."""
    seeds: float
    """The mean number that the first variant used."""


def simulate(
    truths: NDArray,
    looks: list[int],
    studies: int,
    random: np.random.Generator,
    noisy: int | None = None,
    margin: float | None = None,
) -> Outcome:
    """`truths` are the true differences from the baseline; row `noisy` is four times noisier."""
    noise = np.ones((len(truths) + 1, 1))
    if noisy is not None:
        noise[noisy] = 4
    scores = noise * random.standard_normal((studies, len(noise), looks[-1]))
    scores += 2 * random.standard_normal((studies, 1, looks[-1])) + np.append(0, truths)[:, None]
    found, _ = sequential(scores[:, 1:] - scores[:, :1], looks, margin)
    false = found.clear & (found.mean * truths <= 0)
    false |= found.within(margin) & (np.abs(truths) >= (margin or 0))
    return Outcome(
        false_verdicts=false.any(1).mean(),
        coverage=(np.abs(found.mean - truths) <= found.half_width).all(1).mean(),
        power=(found.clear & (found.mean > 0))[:, 0].mean(),
        seeds=found.size[:, 0].mean(),
    )


def print_errors(studies: int, random: np.random.Generator) -> None:
    designs = list(product(VARIANTS, SEEDS))
    error = np.sqrt(0.05 * 0.95 / studies)
    print(f"{len(designs)} designs a row, {studies:,} studies each; standard error {error:.2%}\n")
    print("| Seeds | Noise | False verdicts, mean | Worst design | Coverage, mean | Worst design |")
    print("|---|---|--:|--:|--:|--:|")
    for adaptive, (name, noisy) in product((False, True), NOISY.items()):
        false, covered = [], []
        for variants, seeds in designs:
            looks = rounds(seeds, MAX_SEEDS if adaptive else seeds)
            null, spread = np.zeros(variants - 1), np.linspace(1, 3, variants - 1)
            false.append(simulate(null, looks, studies, random, noisy).false_verdicts)
            covered.append(simulate(spread, looks, studies, random, noisy, MARGIN).coverage)
        print(
            f"| {'adaptive' if adaptive else 'fixed'} | {name} | {np.mean(false):.2%} "
            f"| {max(false):.2%} | {np.mean(covered):.2%} | {min(covered):.2%} |"
        )


def print_power(studies: int, random: np.random.Generator) -> None:
    differences = (1, 2, 4)
    print(f"\n| Variants | Seeds | {' | '.join(f'Power at {d}σ' for d in differences)} |")
    print("|--:|---|" + "--:|" * len(differences))
    plans = ([3], [5], [10], [MAX_SEEDS], rounds(3, MAX_SEEDS))
    for variants, looks in product((2, 5, 8), plans):
        cells = []
        for difference in differences:
            truths = np.append(difference, np.zeros(variants - 2))
            outcome = simulate(truths, looks, studies, random)
            used = f" ({outcome.seeds:.1f} seeds)" if len(looks) > 1 else ""
            cells.append(f"{outcome.power:.0%}{used}")
        print(f"| {variants} | {' → '.join(map(str, looks))} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20_000, help="for each design")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    generator = np.random.default_rng(args.seed)
    print_errors(args.studies, generator)
    print_power(args.studies, generator)
