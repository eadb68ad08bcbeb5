"""Replay studies drawn from real runs: their false verdicts, and the trainings that settle them.

The scores are those of noise.csv, and noise_replicates.npz has the same runs' `replicates`. Each
variant's mean is removed, so only the noise is real and the true differences are the planted ones.
"""

import argparse
import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from orchestrator.analysis.calibration import EQUAL, NOISIER, SIMULATED_SEEDS, UNEQUAL, WITH_LOOKS
from orchestrator.analysis.intervals import ALPHA, moderated, quantile, running_moments
from orchestrator.analysis.sequential import Differences, Intervals, Rule, follow

HERE = Path(__file__).parent
DATASETS = ("simulated", "ssdd", "bccd")
"""The method was chosen on the first two."""
VARIANTS = ("none", "backbone-12", "neck-76", "neck-102")
SCORES = ("official", "norms", "views")
FIRST, MARGIN = 3, 0.01
PLANTED = {"1 point": (0.01, 0, 0), "2 points": (0.02, 0, 0)}
LIMIT, LOW_LIMIT = 100, 20
"""`max_seeds`, the same for both releases."""
SHUFFLED = "Variants shuffled within a seed"
"""Seeds come in random orders. This has the most distinct draws, but evens out the noise."""
SIGNS = "Random signs"
"""Likewise, but each variant keeps its own noise, which has only one value for each seed."""
REPLACED = "With replacement"
"""It keeps any skew too, but may repeat a seed at once, which no real study does."""


def recorded(dataset: str) -> tuple[dict[str, NDArray], NDArray]:
    """Differences from the baseline: (comparisons, seeds) for each of `SCORES`, and replicates."""
    with np.load(HERE / "noise_replicates.npz") as file:
        replicates = file[dataset].astype(float)
    with (HERE / "noise.csv").open(encoding="utf-8") as file:
        runs = {
            (row["variant"], int(row["seed"])): [float(row[score]) for score in SCORES]
            for row in csv.DictReader(file)
            if (row["dataset"], row["metric"]) == (dataset, "map50_95")
        }
    seeds = range(replicates.shape[1])
    scores = np.array([[runs[variant, seed] for seed in seeds] for variant in VARIANTS])
    differences = np.moveaxis(scores[1:] - scores[0], -1, 0)
    return dict(zip(SCORES, differences, strict=True)), replicates[1:] - replicates[0]


def draw(
    dataset: str, studies: int, limit: int, random: np.random.Generator, how: str = SIGNS
) -> tuple[dict[str, NDArray], NDArray]:
    """Studies without true differences, as `recorded` gives one. A seed is drawn whole."""
    scores, replicates = recorded(dataset)
    count = replicates.shape[1]
    if how != REPLACED:
        orders = random.random((studies, -(-limit // count), count)).argsort()
        seeds = orders.reshape(studies, -1)[:, :limit]
    else:
        seeds = random.integers(count, size=(studies, limit))
    signs = random.choice([-1, 1], (2, studies, 1, limit))

    def noise(values: NDArray) -> NDArray:
        centred = (values - values.mean(1, keepdims=True)) * np.sqrt(count / (count - 1))
        return centred.astype(np.float32)[:, seeds].swapaxes(0, 1)

    places = random.random((studies, len(VARIANTS), limit)).argsort(1)

    def varied(drawn: NDArray) -> NDArray:
        if how != SHUFFLED:
            return drawn * (signs[0] if how == SIGNS else 1.0)
        shuffled = np.take_along_axis(np.insert(drawn, 0, 0, 1), places, 1).astype(float)
        return shuffled[:, 1:] - shuffled[:, :1]

    # A seed that is drawn twice must not pass for an effect of the images that lasts.
    mean, passing = replicates.mean(1), replicates.var(1, ddof=1).mean(-1) / count
    lasting = mean * np.sqrt(np.maximum(1 - passing / (mean**2).mean(-1), 0))[:, None]
    return (
        {name: varied(noise(values)) for name, values in scores.items()},
        lasting[:, None] + noise(replicates) * signs[1][..., None],
    )


def stop_at_first(values: NDArray, looks: list[int], half_widths: NDArray) -> Intervals:
    """Each comparison at the first of `looks` that settles it, or else at the last."""
    size, mean, _ = (each[..., np.subtract(looks, 1)] for each in running_moments(values))
    every = Intervals(mean, half_widths + 0 * mean, np.nan * mean, np.nan * mean, size)
    settled = every.settled(MARGIN)
    settled[..., -1] = True
    return Intervals(
        *(np.take_along_axis(a, settled.argmax(-1)[..., None], -1)[..., 0] for a in every)
    )


def release_0_3(values: NDArray) -> Intervals:
    """Student intervals on doubling seeds. The error is divided among comparisons and rounds."""
    looks, limit = [FIRST], values.shape[-1]
    while looks[-1] < limit:
        looks.append(limit if 2.5 * looks[-1] > limit else 2 * looks[-1])
    sizes = np.array(looks)
    critical = quantile(sizes - 1, ALPHA / values.shape[-2] * sizes / sizes.sum())
    variance = running_moments(values).variance[..., sizes - 1]
    return stop_at_first(values, looks, critical * np.sqrt(variance / sizes))


def with_earlier_trials(noise: NDArray, truths: NDArray) -> Intervals:
    """Borrowing from a workspace's other trials at their best: endless, and exactly as noisy.

    The level is calibrated as the product's is, since a new variant may be noisier than they were.
    """
    count, limit = noise.shape[1:]

    def shared(values: NDArray, earlier: float) -> tuple[NDArray, NDArray, NDArray]:
        """The mean, its standard error and their degrees of freedom at each look."""
        size, mean, own = (a[..., FIRST - 1 :].swapaxes(1, 2) for a in running_moments(values))
        lenders = ((0, 0), (0, 0), (0, 1))
        freedom = np.pad(size[:1] - 1, lenders, constant_values=10_000)
        variance = np.pad(own, lenders, constant_values=earlier)
        variance, freedom = (a[..., :-1] for a in moderated(variance, freedom, freedom > 0))
        return mean, np.sqrt(variance / size), freedom

    decay = np.minimum(SIMULATED_SEEDS / np.arange(FIRST, limit + 1), 1)[:, None]
    normal, level = np.random.default_rng(0).standard_normal((4000, count + 1, limit)), ALPHA
    for noisy, share in (([], EQUAL), ([0], UNEQUAL), ([1], UNEQUAL)):
        scores = normal.copy()
        scores[:, noisy] *= NOISIER
        mean, error, freedom = shared(scores[:, 1:] - scores[:, :1], 2)
        smallest = (2 * stdtr(freedom, -np.abs(mean) / error) / decay).min((1, 2))
        level = min(level, np.quantile(smallest, share * WITH_LOOKS * ALPHA))
    _, error, freedom = shared(noise, noise.var())
    half_widths = (quantile(freedom, level * decay) * error).swapaxes(1, 2)
    return stop_at_first(noise + truths, list(range(FIRST, limit + 1)), half_widths)


def steps(
    noise: dict[str, NDArray], replicates: NDArray, truths: NDArray
) -> Iterator[tuple[str, Intervals]]:
    """Each step adds to those before it. All but the first use the product's code."""
    official, norms, views = (noise[score] + truths[:, None] for score in SCORES)
    now = Rule(FIRST, official.shape[-1], MARGIN)
    keep = replace(now, sign=0)
    yield "0.3.0", release_0_3(official)
    alone = follow(Differences(official[:, :, None]), replace(keep, alpha=ALPHA / len(truths)))
    yield "One seed at a time", Intervals(*(each[..., 0] for each in alone.found))
    yield "Shared variance", follow(Differences(official), keep).found
    yield "Steadier weights", follow(Differences(norms), keep).found
    yield "Eight views", follow(Differences(views), keep).found
    yield "Dropping", follow(Differences(views), now).found
    yield "Covering the images: now", follow(Differences(views, replicates=replicates), now).found


@dataclass(frozen=True)
class Cost:
    trainings: float
    """The mean for a study, with the baseline's. One that the limit ends counts as it stands."""
    settled: float
    """The share of comparisons."""
    false: float
    """The share of studies with a verdict that the truth contradicts, equivalence included."""

    @classmethod
    def of(cls, found: Intervals, truths: NDArray) -> "Cost":
        false = found.clear & (found.mean * truths <= 0)
        false |= found.within(MARGIN) & (np.abs(truths) >= MARGIN)
        trainings = found.size.sum(1) + found.size.max(1)
        return cls(trainings.mean(), found.settled(MARGIN).mean(), false.any(1).mean())


def replay(
    drawn: tuple[dict[str, NDArray], NDArray], planted: tuple[float, ...]
) -> dict[str, Cost]:
    truths = np.array(planted)
    return {name: Cost.of(found, truths) for name, found in steps(*drawn, truths)}


def print_table(title: str, columns: dict[str, dict[str, str]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


def false_verdicts(dataset: str, studies: int, random: np.random.Generator) -> dict[str, str]:
    cells = {}
    for how in (SHUFFLED, SIGNS, REPLACED):
        before, *_, now = replay(draw(dataset, studies, LOW_LIMIT, random, how), (0, 0, 0)).values()
        cells[how] = f"{before.false:.1%}, {now.false:.1%}"
    return cells


def trainings(
    drawn: tuple[dict[str, NDArray], NDArray], planted: tuple[float, ...]
) -> dict[str, str]:
    costs, (noise, replicates) = replay(drawn, planted), drawn
    before, *_, now = costs.values()
    cells = {step: f"{cost.trainings:.0f}" for step, cost in costs.items()}
    cells["**Now / 0.3.0**"] = f"**{now.trainings / before.trainings:.2f}**"
    cells["Settled: 0.3.0, now"] = f"{before.settled:.0%}, {now.settled:.0%}"
    short = {name: values[..., :LOW_LIMIT] for name, values in noise.items()}
    before, *_, now = replay((short, replicates[:, :, :LOW_LIMIT]), planted).values()
    cells[f"Up to {LOW_LIMIT} seeds: trainings"] = f"{before.trainings:.0f}, {now.trainings:.0f}"
    cells[f"Up to {LOW_LIMIT} seeds: settled"] = f"{before.settled:.0%}, {now.settled:.0%}"
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--earlier", action="store_true", help="try borrowing from earlier trials")
    args = parser.parse_args()
    generator, false, costs = np.random.default_rng(0), {}, {}
    for name in args.datasets:
        false[name] = false_verdicts(name, 4 * args.studies, generator)
        studies = draw(name, args.studies, LIMIT, generator)
        costs |= {f"{name}, {size}": trainings(studies, each) for size, each in PLANTED.items()}
        if args.earlier:
            truths = np.array(PLANTED["1 point"])
            cost = Cost.of(with_earlier_trials(studies[0]["views"], truths[:, None]), truths)
            print(f"{name}, 1 point: {cost.trainings:.0f} with eight views and earlier trials")
    print_table("Trainings", costs)
    print_table("False verdicts: 0.3.0, now", false)
