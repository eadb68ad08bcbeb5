"""Replay recorded learning curves through the product's search, in place of training.

Regret is how far the leading finalist's final score is below the best of the whole grid, in points.
The cost is the search's epochs, as a share of training the whole grid to the end.
"""

import argparse
import csv
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nets.errors import InputError
from orchestrator.cli import run
from orchestrator.search.candidates import Assessment, Candidate, Search
from orchestrator.search.halving import rungs
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Study
from orchestrator.study.schema import SearchSection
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


@dataclass(frozen=True)
class Outcome:
    regret: float
    epochs: int


class Replay:
    def __init__(self, plan: Plan, curves: Curves) -> None:
        self.plan, self.curves = plan, curves
        self.best = max(curve[-1] for curve in curves.values())
        self.grid_epochs = sum(map(len, curves.values()))

    def search(self, section: SearchSection, workers: int, most_epochs: float = np.inf) -> Outcome:
        """`workers` candidates train at once. None starts after `most_epochs` are promised."""

        def assess(levels: Levels) -> Assessment:
            name = "+".join(map(str, levels.values()))
            warmup = self.plan.base.train.warmup_epochs
            return Assessment(
                name, {}, rungs(len(self.curves[name]), warmup, section.halving, None)
            )

        search = Search(self.plan, section, None, "replay", assess)
        training: list[tuple[Candidate, int]] = []
        spent = 0
        while True:
            while len(training) < workers and spent < most_epochs and (new := search.propose()):
                training.append((new, 0))
                spent += new.until
            if not training:
                break
            training = [(candidate, epoch + 1) for candidate, epoch in training]
            for candidate, epoch in training:
                if epoch == candidate.until:
                    search.reached(candidate, [self.curves[candidate.assessment.digest][epoch - 1]])
                    spent += candidate.until - epoch
            training = [each for each in training if each[0].state == "running"]
        return Outcome(100 * (self.best - search.finalists()[0].standings[-1][0]), spent)

    def row(self, trials: str, method: str, outcomes: list[Outcome], noise: float | None) -> str:
        regrets = [outcome.regret for outcome in outcomes]
        shares = [outcome.epochs / self.grid_epochs for outcome in outcomes]
        cells = [
            f"{trials} | {method} | {statistics.mean(shares):.0%} ({max(shares):.0%})",
            *(f"{figure(regrets):.2f}" for figure in (statistics.mean, statistics.median, max)),
            *(str(sum(regret <= limit for regret in regrets)) for limit in _limits(noise)),
        ]
        return f"| {' | '.join(cells)} |"


def _limits(noise: float | None) -> list[float]:
    return [0.0] if noise is None else [0.0, noise]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("curves", nargs="*", type=Path, help="CSV files, or a workspace's studies/NAME.json")
    add("--space", type=Path, default=HERE / "curves.yaml", help="the grid that was recorded")
    add("--trials", type=int, nargs="+", default=[16, 24, 32, 40, 48], help="budgets to show")
    add("--seeds", type=int, default=20, help="search seeds")
    add("--workers", type=int, default=1, help="trials that train at once")
    add("--noise", type=float, help="count the searches whose regret is within this many points")
    add("--save", type=Path, metavar="FILE.csv", help="also write the curves there")
    args = parser.parse_args()

    plan = read_plan(args.space)
    recorded: Curves = {}
    for path in args.curves or [HERE / "curves.csv"]:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give a CSV of curves or a study's JSON file.")
        recorded |= read_study(path) if path.suffix == ".json" else read_csv(path)
    if missing := [name for name in plan.grid() if name not in recorded]:
        raise InputError(f"{args.space}: '{missing[0]}' has no finished curve. Record it first.")
    replay = Replay(plan, {name: recorded[name] for name in plan.grid()})
    if args.save:
        write_csv(replay.curves, args.save)

    finals = sorted((100 * curve[-1] for curve in replay.curves.values()), reverse=True)
    leaders = ", ".join(f"{final:.2f}" for final in finals[:5])
    print(f"{len(finals)} configurations, {replay.grid_epochs} epochs, {args.seeds} search seeds.")
    print(f"Final scores: {leaders}, ...; median {statistics.median(finals):.2f}.\n")
    titles = ["Trials", "Search", "Epochs, mean (most)", "Mean regret", "Median", "Worst"]
    titles += ["Found the best", *([] if args.noise is None else [f"Within {args.noise:g}"])]
    print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    for trials in args.trials:
        sections = [SearchSection(trials=trials, seed=seed) for seed in range(args.seeds)]
        tpe = [replay.search(section, args.workers) for section in sections]
        print(replay.row(str(trials), "TPE, halving", tpe, args.noise))
        for method, halving in (("random, halving", 3), ("random, to the end", False)):
            rival = {"sampler": "random", "halving": halving, "trials": len(finals)}
            outcomes = [
                replay.search(section.model_copy(update=rival), args.workers, outcome.epochs)
                for section, outcome in zip(sections, tpe, strict=True)
            ]
            print(replay.row("", method, outcomes, args.noise))
    return 0


if __name__ == "__main__":
    run(main)
