"""Epochs, validation and checkpoints around a `Trainer`."""

import math
import time
from collections.abc import Callable

from torch import Tensor

from nets.evaluation.detections import Detections
from nets.evaluation.metrics import Scores, score
from nets.evaluation.predictor import Predictor
from nets.samples import Samples
from nets.training.checkpoint import History
from nets.training.divergence import explain, unlocated
from nets.training.trainer import Trainer

CHECKPOINT_SHARE = 0.03
"""Checkpoints follow every epoch, unless writing them would take more of the time than this."""


class Diverged(Exception):
    """The loss is no longer a finite number."""


def validate(trainer: Trainer, samples: Samples) -> tuple[Detections, Scores]:
    predictor = Predictor(trainer.average, trainer.device, trainer.precision)
    detections = predictor.detect_for_scoring(samples)
    return detections, score(samples.truth, detections)


def fit(
    trainer: Trainer,
    validation: Samples,
    history: History,
    *,
    until: int | None = None,
    progress: Callable[[float], None] = lambda epochs: None,
    checkpoint: Callable[[], None] = lambda: None,
    rewind: Callable[[], History] | None = None,
) -> Detections | None:
    """Train up to epoch `until` (default: the last), adding a row per epoch to `history`.

    `progress` gets the epochs done, at the same batches on every worker. Only the first worker
    validates and calls `checkpoint`. After a divergence, `rewind` puts `trainer` at the latest
    checkpoint and returns its history, so that the cause is found without starting over.

    Returns the last epoch's validation detections, if this call made them.
    """
    train, batches = trainer.config.train, trainer.schedule.batches_per_epoch
    first, until = trainer.epoch, until or train.epochs
    next_checkpoint, detections = 0.0, None
    start = trainer.state.values.to("cpu", copy=True) if first == 0 else None

    def after_batch(done: int) -> None:
        # Often at first, so that there is soon a rate to estimate the time left from.
        early = trainer.epoch == first and done in (1, 2, 4, 8, 16, 32)
        if done < batches and (early or done % 64 == 0):
            progress(trainer.epoch + done / batches)

    while trainer.epoch < until:
        started = time.perf_counter()
        row = trainer.train_epoch(after_batch)
        if not (math.isfinite(row["loss"]) and _finite(trainer)):
            what = f"diverged in epoch {trainer.epoch}: the loss or the weights are not finite."
            raise Diverged(f"{what} {_cause(trainer, start, rewind, progress)}")
        last = trainer.epoch == until
        if trainer.rank == 0 and (last or trainer.epoch % train.validate_every == 0):
            detections, scores = validate(trainer, validation)
            row |= scores.metrics
        now = time.perf_counter()
        history.append({"epoch": trainer.epoch, **row, "seconds": now - started})
        if trainer.rank == 0 and (last or now >= next_checkpoint):
            checkpoint()
            next_checkpoint = now + (time.perf_counter() - now) / CHECKPOINT_SHARE
        start = None if rewind else start  # The first epoch always has a checkpoint.
        progress(trainer.epoch)
    return detections


def _cause(
    trainer: Trainer,
    start: Tensor | None,
    rewind: Callable[[], History] | None,
    progress: Callable[[float], None],
) -> str:
    """Train up to the failure again, and watch its epoch. Healthy training needs no watching."""
    healthy = trainer.epoch - 1

    def alive(batches: int) -> None:
        if batches % 16 < 2:
            progress(healthy)

    if start is not None:
        trainer.restart(start)
    elif not (rewind and rewind()):
        return unlocated(trainer)
    try:
        while trainer.epoch < healthy:
            trainer.train_epoch(alive)
        return explain(trainer, alive)
    except RuntimeError as error:  # Such as a GPU too full for the checks.
        return f"The search for its origin failed ({error}). {unlocated(trainer)}"


def _finite(trainer: Trainer) -> bool:
    return bool(trainer.state.values.isfinite().all())
