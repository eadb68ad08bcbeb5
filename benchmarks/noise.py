"""How much a quick trial's score varies between seeds, and what each remedy takes away.

Without arguments, this summarises noise.csv. With --record it trains the runs again, which takes
about 20 CPU-seconds each: four placements of SimAM on every seed and dataset.

Each row has four validation scores of one run, each with one more remedy: `official` with
YOLOv7's moving average, `reach` with that of `sprint`, `norms` with its batch-norm statistics
measured afresh, and `views` as the mean over all views. noise_replicates.npz has that last score's
replicates over the validation images, for settling.py.

The recorded datasets, besides the simulated scenes:
  ssdd  Zhang et al., SAR Ship Detection Dataset, Remote Sensing 13(18):3690, 2021. Apache-2.0.
  bccd  The BCCD dataset of blood cells, github.com/Shenggan/BCCD_Dataset. MIT.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from nets.evaluation.metrics import score
from nets.evaluation.predictor import Predictor
from nets.evaluation.views import STANDARD, VIEWS
from nets.recipes import configure
from nets.samples import Samples
from nets.training.schedule import Schedule
from nets.training.trainer import Trainer
from orchestrator.analysis.resampling import replicates
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.store import open_samples
from orchestrator.trainers.detector.settings import QUICK

SCORES = Path(__file__).with_name("noise.csv")
VARIANTS = {"none": None, "backbone-12": 12, "neck-76": 76, "neck-102": 102}
METRICS = ("map50_95", "map50")
STEPS = ("official", "reach", "norms", "views")


def trained(place: int | None, seed: int, samples: Samples) -> list[Predictor]:
    """One run's model for each of the first three steps. No average feeds back into training."""
    keys = QUICK | {"model.attention": [{"kind": "simam", "at": place}] if place else []}
    trainer = Trainer(configure(keys), seed, samples, torch.device("cpu"))
    schedule = Schedule(configure(keys | {"train.ema_reach": None}).train, len(samples.images))
    official, reach = trainer.state.values.clone(), trainer.state.values.clone()

    def average(batches: int) -> None:
        """The quick settings take a step after every batch."""
        official.lerp_(trainer.state.values, schedule.ema_weight(trainer.updates))
        reach.copy_(trainer.average_state.values)

    while trainer.epoch < trainer.config.train.epochs:
        trainer.train_epoch(average)
    predictors = []
    for values in (official, reach, trainer.average_state.values.clone()):
        trainer.average_state.values.copy_(values)
        predictors.append(Predictor(trainer.average, "cpu"))
    return predictors


def scored(models: list[Predictor], val: Samples) -> tuple[list[list], NDArray]:
    """A row for each metric, and the replicates of the first."""
    passes = [*product(models, [STANDARD]), *product(models[-1:], VIEWS.values())]
    found = [score(val.truth, model.detect_for_scoring(val, view)) for model, view in passes]
    rows = []
    for metric in METRICS:
        values = [each.metrics[metric] for each in found]
        rows.append([metric, *(f"{value:.5f}" for value in (*values[:3], fmean(values[2:])))])
    return rows, np.mean([replicates(each.matches, METRICS[0]) for each in found[2:]], 0)


def record(paths: list[str], seeds: int, out: Path) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    size, moved = configure(QUICK).train.image_size, {}
    with tempfile.TemporaryDirectory() as cache, out.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["dataset", "variant", "seed", "metric", *STEPS])
        for path in paths:
            data = load_dataset(
                DataOptions(path=None if path == "simulated" else path), Path(cache)
            )
            train, val = (open_samples(data, p, size, Path(cache)) for p in (data.train, data.val))
            runs = []
            for (variant, place), seed in product(VARIANTS.items(), range(seeds)):
                rows, deviations = scored(trained(place, seed, train), val)
                writer.writerows([Path(path).name, variant, seed, *row] for row in rows)
                file.flush()
                runs.append(deviations)
            moved[Path(path).name] = np.reshape(runs, (len(VARIANTS), seeds, -1)).astype(np.float16)
            np.savez_compressed(out.with_name(f"{out.stem}_replicates.npz"), **moved)


def summarise(path: Path) -> None:
    """In points. `paired` is the standard deviation of two variants' difference on one seed."""
    groups = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            scores = [100 * float(row[step]) for step in STEPS]
            groups[row["metric"], row["dataset"]].append(scores)
    print(f"{'':20}seeds", *(f"{step + ': mean, seed, paired':>30}" for step in STEPS))
    for group, runs in groups.items():
        scores = np.reshape(runs, (len(VARIANTS), -1, len(STEPS)))
        seed = scores.var(1, ddof=1).mean(0) ** 0.5
        pairs = [a - b for index, a in enumerate(scores) for b in scores[:index]]
        paired = np.var(pairs, 1, ddof=1).mean(0) ** 0.5
        cells = zip(scores.mean((0, 1)), seed, paired, strict=True)
        texts = ("{:16.2f}{:7.2f}{:7.2f}".format(*each) for each in cells)
        print(f"{' '.join(group):20}{scores.shape[1]:5}", *texts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--record", nargs="+", metavar="DATA", help="paths, or `simulated`")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--scores", type=Path, default=SCORES, help="the file to read or write")
    args = parser.parse_args()
    if args.record:
        record(args.record, args.seeds, args.scores)
    summarise(args.scores)


if __name__ == "__main__":
    main()
