"""Check that a study's intervals hold on new images, using the matches that its trials left.

The validation images are halved at random, and so are the seeds. Two studies that share neither
must agree within their intervals. Then a difference is planted that depends on the image: each
variant misses every object on its own random tenth of the images, so none is better on new ones.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.matches import Matches
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.resampling import replicates
from orchestrator.analysis.sequential import Differences, Intervals, Rule, follow
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

BLIND = 0.1


def intervals(runs: NDArray, metric: str, images: NDArray) -> list[Intervals]:
    """Over seeds alone, then over images too. `runs` (variants, seeds) holds `Matches`."""
    counts = np.isin(np.arange(runs[0, 0].images), images)[None]
    scores = np.array([[run.resampled(metric, counts)[0] for run in row] for row in runs])
    moved = np.array([[replicates(run, metric, images) for run in row] for row in runs])
    rule = Rule(runs.shape[1], runs.shape[1])
    return [
        follow(Differences(scores[1:] - scores[0], replicates=each), rule).found
        for each in (None, moved[1:] - moved[0])
    ]


def blinded(runs: NDArray, random: np.random.Generator) -> NDArray:
    rows = []
    for row in runs:
        sees = random.random(row[0].images) >= BLIND
        rows.append([replace(run, hits=run.hits * sees[run.image]) for run in row])
    return np.array(rows)


def agreement(runs: NDArray, metric: str, random: np.random.Generator) -> list[bool]:
    """Whether all differences between two halves lie within their combined intervals."""
    images = np.array_split(random.permutation(runs[0, 0].images), 2)
    seeds = np.array_split(random.permutation(runs.shape[1]), 2)
    halves = (intervals(runs[:, s], metric, np.sort(i)) for s, i in zip(seeds, images, strict=True))
    return [
        (np.abs(one.mean - other.mean) <= np.hypot(one.half_width, other.half_width)).all()
        for one, other in zip(*halves, strict=True)
    ]


def print_checks(runs: NDArray, metric: str, repeats: int) -> None:
    random, rows = np.random.default_rng(0), []
    for _ in range(repeats):
        planted = blinded(runs, random)
        agree = agreement(runs, metric, random), agreement(planted, metric, random)
        rows.append(agree)
    print("| Halves agree | Seeds alone | With images |\n|---|--:|--:|")
    for name, shares in zip(("As trained", "Planted"), np.mean(rows, 0), strict=True):
        print(f"| {name} | {shares[0]:.0%} | {shares[1]:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a finished study with six or more fixed seeds")
    parser.add_argument("--workspace", type=Path, default=Path("runs"))
    parser.add_argument("--repeats", type=int, default=100)
    args = parser.parse_args()
    workspace = Workspace(args.workspace)
    study = Study.load(workspace, args.name)
    grid = Grid.of_study(study)
    files = {(t.variant, t.seed): TrialFiles.of(workspace, t.identity) for t in study.trials}
    loaded = [[Matches.load(files[v, seed].matches) for seed in grid.seeds] for v in grid.variants]
    print_checks(np.array(loaded), study.metric, args.repeats)
