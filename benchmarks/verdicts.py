"""Simulate studies with known truths, and count how often the verdicts are wrong or right.

Scores have normal noise. What a seed does to all variants alike cancels, so it is left out.
The intervals and the stopping rule are the product's.
"""

import argparse
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.sequential import Differences, Rule, follow

VARIANTS = (2, 3, 5, 8)
SEEDS = (2, 3, 5, 10)
MAX_SEEDS = 20
MARGIN = 1.0
"""In units of a variant's noise, like the true differences."""
NOISE = {
    "equal": (1, 1),
    "one variant 4×": (1, 4),
    "the baseline 4×": (4, 1),
    "one variant 100×": (1, 100),
}
"""The standard deviations of the baseline and of the last variant."""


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
    truths: NDArray, rule: Rule, studies: int, random: np.random.Generator, noise: str = "equal"
) -> Outcome:
    """`truths` are the true differences from the baseline."""
    found = follow(draw(truths, rule.last, studies, random, noise), rule).found
    false = found.clear & (found.mean * truths <= 0)
    false |= found.within(rule.margin) & (np.abs(truths) >= rule.margin)
    return Outcome(
        false_verdicts=false.any(1).mean(),
        coverage=(np.abs(found.mean - truths) <= found.half_width).all(1).mean(),
        power=(found.clear & (found.mean > 0))[:, 0].mean(),
        seeds=found.size[:, 0].mean(),
    )


def draw(
    truths: NDArray, seeds: int, studies: int, random: np.random.Generator, noise: str = "equal"
) -> Differences:
    spreads = np.ones((len(truths) + 1, 1))
    spreads[[0, -1], 0] = NOISE[noise]
    scores = spreads * random.standard_normal((studies, len(spreads), seeds))
    return Differences(scores[:, 1:] - scores[:, :1] + truths[:, None])


def print_errors(studies: int, random: np.random.Generator) -> None:
    designs = list(product(VARIANTS, SEEDS))
    error = np.sqrt(0.05 * 0.95 / studies)
    print(f"{len(designs)} designs a row, {studies:,} studies each; standard error {error:.2%}\n")
    print("| Seeds | Noise | False verdicts, mean | Worst design | Coverage, mean | Worst design |")
    print("|---|---|--:|--:|--:|--:|")
    for adaptive, noise in product((False, True), NOISE):
        false, covered = [], []
        for variants, seeds in designs:
            rule = Rule(seeds, MAX_SEEDS if adaptive else seeds, MARGIN)
            null, spread = np.zeros(variants - 1), np.linspace(1, 3, variants - 1)
            false.append(simulate(null, rule, studies, random, noise).false_verdicts)
            covered.append(simulate(spread, rule, studies, random, noise).coverage)
        print(
            f"| {'adaptive' if adaptive else 'fixed'} | {noise} | {np.mean(false):.1%} "
            f"| {max(false):.1%} | {np.mean(covered):.1%} | {min(covered):.1%} |"
        )


def print_power(studies: int, random: np.random.Generator) -> None:
    differences = (1, 2, 4)
    print(f"\n| Variants | Seeds | {' | '.join(f'Power at {d}σ' for d in differences)} |")
    print("|--:|---|" + "--:|" * len(differences))
    for variants, (first, last) in product((2, 5, 8), ((3, 3), (5, 5), (10, 10), (3, MAX_SEEDS))):
        cells = []
        for difference in differences:
            truths = np.append(difference, np.zeros(variants - 2))
            outcome = simulate(truths, Rule(first, last), studies, random)
            used = f" ({outcome.seeds:.1f} seeds)" if first < last else ""
            cells.append(f"{outcome.power:.0%}{used}")
        seeds = f"{first} to {last}" if first < last else first
        print(f"| {variants} | {seeds} | {' | '.join(cells)} |")


def print_raising(studies: int, random: np.random.Generator) -> None:
    """Five equal variants. A false verdict counts even if the next report withdraws it."""
    print("\n| `max_seeds`, from 3 seeds | False verdicts in any report |\n|---|--:|")
    for limits in ((20, 40), (10, 20, 40, 80), (3, 20)):
        differences = draw(np.zeros(4), limits[-1], studies, random)
        false = [follow(differences, Rule(3, limit)).found.clear for limit in limits]
        print(f"| {', then '.join(map(str, limits))} | {np.any(false, (0, 2)).mean():.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=10_000, help="for each design")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    generator = np.random.default_rng(args.seed)
    print_errors(args.studies, generator)
    print_power(args.studies, generator)
    print_raising(args.studies, generator)
