"""Replay learning curves through the product's search, in place of training.

Regret is how far the leading finalist's final score is below the best possible one, in points.
Searches are compared when they have trained equally many epochs, counted in full trials.
"""

import argparse
import csv
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nets.errors import InputError
from orchestrator.cli import run
from orchestrator.search.candidates import Candidate, Search
from orchestrator.search.halving import rungs
from orchestrator.search.proposals import Assessment
from orchestrator.study.identity import digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Study
from orchestrator.study.schema import MAX_TRIALS, SearchSection
from orchestrator.trainers import read_plan

HERE = Path(__file__).parent
Curves = dict[str, list[float]]
"""Each variant's metric after every epoch."""


def read_csv(path: Path) -> Curves:
    with path.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return {name: list(map(float, scores)) for name, *scores in rows}


def write_csv(curves: Curves, path: Path) -> None:
    epochs = max(map(len, curves.values()))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["variant", *range(1, epochs + 1)])
        writer.writerows([name, *(f"{x:.5g}" for x in curve)] for name, curve in curves.items())


def read_study(path: Path) -> Curves:
    """The first seed's finished trials."""
    study = Study.model_validate_json(path.read_bytes())
    trials = [trial for trial in study.trials if trial.status == "finished" and trial.seed == 0]
    if any(study.metric not in row for trial in trials for row in trial.history):
        raise InputError(f"{path}: some epochs have no score. Record with train.validate_every=1.")
    return {trial.variant: [row[study.metric] for row in trial.history] for trial in trials}


class Grid:
    """Recorded curves."""

    def __init__(self, plan: Plan, curves: Curves) -> None:
        self.plan, self.curves = plan, curves
        self.epochs = max(map(len, curves.values()))

    def curve(self, levels: Levels, seed: int) -> Sequence[float]:
        return self.curves["+".join(map(str, levels.values()))]

    def regret(self, levels: Levels, seed: int) -> float:
        return max(curve[-1] for curve in self.curves.values()) - self.curve(levels, seed)[-1]


class Surrogate:
    """A smooth peak over five ranges of unequal weight, in another place for each search seed.

    As on the recorded curves, a higher rate starts more slowly, and every score is noisy.
    """

    KEYS = ("train.lr", "augment.scale", "augment.hue", "augment.value", "augment.saturation")
    WEIGHTS = (3, 1.5, 0.7, 0.2, 0)
    BEST, NOISE = 0.35, 0.01
    epochs = 27

    def __init__(self) -> None:
        space = {key: {"low": 0.001, "high": 0.999} for key in self.KEYS}
        search = {"trials": 1, "space": space}
        settings = {"train.warmup_epochs": 1}
        self.plan = read_plan({"name": "surrogate", "settings": settings, "search": search})

    def curve(self, levels: Levels, seed: int) -> Sequence[float]:
        noise = np.random.default_rng(int(digest([levels, seed])[:8], 16))
        elapsed = np.arange(1, self.epochs + 1) / self.epochs
        learnt = elapsed ** (0.6 + 0.6 * float(str(levels["train.lr"])))
        final = self.BEST - self.regret(levels, seed)
        return noise.normal(final * learnt, self.NOISE).tolist()

    def regret(self, levels: Levels, seed: int) -> float:
        peak = np.random.default_rng(seed).uniform(0.2, 0.8, len(self.KEYS))
        distances = (np.array([levels[key] for key in self.KEYS]) - peak) ** 2
        return float(self.BEST * (1 - np.exp(-distances @ self.WEIGHTS)))


class FinalPruning(Search):
    """For comparison: a candidate that is pruned never goes on."""

    def overdue(self) -> None:
        return None


METHODS: dict[str, tuple[type[Search], dict[str, object]]] = {
    "default": (Search, {}),
    "random": (Search, {"sampler": "random"}),
    "tpe-final": (FinalPruning, {}),
    "random-final": (FinalPruning, {"sampler": "random"}),
    "no-halving": (Search, {"sampler": "random", "halving": False}),
}


@dataclass(frozen=True)
class Outcome:
    regrets: dict[int, float]
    """In points, by the epochs that had been trained when a candidate finished."""
    epochs: int

    def regret(self, epochs: float = np.inf) -> float:
        """After so many epochs, or when the first candidate finished if that was later."""
        return self.regrets[
            max((at for at in self.regrets if at <= epochs), default=min(self.regrets))
        ]


def replay(
    problem: Grid | Surrogate,
    section: SearchSection,
    workers: int = 1,
    most_epochs: float = np.inf,
    kind: type[Search] = Search,
) -> Outcome:
    """`workers` candidates train at once. None starts after `most_epochs` are trained."""
    warmup, seed = problem.plan.base.train.warmup_epochs, section.seed
    epochs = rungs(problem.epochs, warmup, section.halving, None)
    search = kind(
        problem.plan, section, None, "replay", lambda levels: Assessment(str(levels), {}, epochs)
    )
    training: list[tuple[Candidate, int]] = []
    kept: dict[int, int] = {}  # The epoch of each checkpoint. Without one, a trial starts over.
    regrets, spent = {}, 0
    while True:
        while len(training) < workers and spent < most_epochs and (new := search.propose()):
            training.append((new, kept.pop(new.number, 0)))
        if not training:
            return Outcome(regrets, spent)
        training = [(candidate, epoch + 1) for candidate, epoch in training]
        spent += len(training)
        for candidate, epoch in (each for each in training if each[1] == each[0].until):
            search.reached(candidate, [problem.curve(candidate.levels, seed)[epoch - 1]])
            if search.near_miss(candidate):
                kept[candidate.number] = epoch
            if candidate.state == "finished":
                regrets[spent] = 100 * problem.regret(search.finalists()[0].levels, seed)
        training = [each for each in training if each[0].state == "running"]


def read_grid(space: Path, paths: Sequence[Path]) -> Grid:
    plan, recorded = read_plan(space), Curves()
    for path in paths or [space.with_suffix(".csv")]:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give a CSV of curves or a study's JSON file.")
        recorded |= read_study(path) if path.suffix == ".json" else read_csv(path)
    if missing := [name for name in plan.grid() if name not in recorded]:
        raise InputError(f"{space}: '{missing[0]}' has no finished curve. Record it first.")
    return Grid(plan, {name: recorded[name] for name in plan.grid()})


def _mean(values: Sequence[float]) -> str:
    """With its standard error."""
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values) / len(values) ** 0.5:.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("curves", nargs="*", type=Path, help="CSV files, or a workspace's studies/NAME.json")
    add("--space", type=Path, default=HERE / "curves.yaml", help="the grid that was recorded")
    add("--surrogate", action="store_true", help="a smooth continuous space, in place of a grid")
    add("--budgets", type=float, nargs="+", default=[5, 8, 12], help="in full trials")
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    add("--seeds", type=int, default=100, help="search seeds")
    add("--workers", type=int, default=1, help="trials that train at once")
    add("--save", type=Path, metavar="FILE.csv", help="also write the curves there")
    args = parser.parse_args()

    problem = Surrogate() if args.surrogate else read_grid(args.space, args.curves)
    trials, space = MAX_TRIALS, problem.plan.search.space if problem.plan.search else {}
    if isinstance(problem, Grid):
        if args.save:
            write_csv(problem.curves, args.save)
        finals = sorted((100 * curve[-1] for curve in problem.curves.values()), reverse=True)
        leaders, trials = ", ".join(f"{final:.2f}" for final in finals[:5]), len(finals)
        print(f"{trials} final scores: {leaders}, ...; median {statistics.median(finals):.2f}.\n")
    titles = ["Search", *(f"{budget:g} full trials" for budget in args.budgets), "Spent"]
    print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    budgets = [budget * problem.epochs for budget in args.budgets]
    for method in args.methods:
        kind, options = METHODS[method]
        sections = (
            SearchSection.model_validate(
                {"space": space, "trials": trials, "seed": seed, **options}
            )
            for seed in range(args.seeds)
        )
        found = [replay(problem, each, args.workers, max(budgets), kind) for each in sections]
        cells = [_mean([each.regret(budget) for each in found]) for budget in budgets]
        spent = statistics.mean(each.epochs for each in found) / problem.epochs
        print(f"| {method} | {' | '.join(cells)} | {spent:.1f} |", flush=True)
    return 0


if __name__ == "__main__":
    run(main)
