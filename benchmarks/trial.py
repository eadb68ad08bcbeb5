"""One trial without Ray or MLflow, which prints its steps and epochs as the YOLO trainers do."""

import tempfile
from pathlib import Path

import cv2
import torch

from benchmarks.measure import parser_for
from nets.hardware import default_device
from nets.samples import Samples
from nets.training.loop import validate
from nets.training.trainer import Trainer
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.store import open_samples
from orchestrator.study.layers import assignments, resolve
from orchestrator.trainers.detector.settings import DetectorSettings


def prepare(settings: DetectorSettings, cache: Path, seed: int) -> tuple[Trainer, Samples]:
    """The trainer and the validation samples."""
    cv2.setNumThreads(torch.get_num_threads())
    dataset, size = load_dataset(settings.data, cache), settings.train.image_size
    train, val = (open_samples(dataset, part, size, cache) for part in (dataset.train, dataset.val))
    compiled = settings.resources.compile is True
    return Trainer(settings.detector(), seed, train, default_device(), compiled=compiled), val


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="where the resized images go")
    args = parser.parse_args()
    settings = resolve(DetectorSettings, [assignments(DetectorSettings, args.set, args.data)])
    with tempfile.TemporaryDirectory(dir=args.cache) as cache:
        trainer, val = prepare(settings, Path(cache), args.seed)
        epochs, batches = settings.train.epochs, trainer.schedule.batches_per_epoch
        while trainer.epoch < epochs:
            trainer.train_epoch(
                lambda done: print(f"{trainer.epoch}/{epochs} batch {done}/{batches} done")
            )
            if trainer.epoch % settings.train.validate_every == 0 or trainer.epoch == epochs:
                _, scores = validate(trainer, val)
                print(f"all {len(val.images)} {scores.metrics['map50_95']:.6f}")


if __name__ == "__main__":
    main()
