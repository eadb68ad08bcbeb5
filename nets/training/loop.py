"""Epochs, validation and checkpoints around a `Trainer`."""

import math
import time
from collections.abc import Callable

from nets.evaluation.metrics import Scores, score
from nets.evaluation.predictor import Predictor
from nets.samples import Samples
from nets.training.checkpoint import History
from nets.training.trainer import Trainer

CHECKPOINT_SHARE = 0.03
"""Checkpoints follow every epoch, unless writing them would take more of the time than this."""


class Diverged(Exception):
    """The loss is no longer a finite number."""


def validate(trainer: Trainer, samples: Samples) -> Scores:
    predictor = Predictor(trainer.average, trainer.device, trainer.precision)
    return score(samples.truth, predictor.detect_for_scoring(samples))


def fit(
    trainer: Trainer,
    validation: Samples,
    history: History,
    *,
    until: int | None = None,
    progress: Callable[[float], None] = lambda epochs: None,
    checkpoint: Callable[[], None] = lambda: None,
) -> None:
    """Train up to epoch `until` (default: the last), adding a row per epoch to `history`.

    `progress` gets the epochs done, at the same batches on every worker. Only the first worker
    validates and calls `checkpoint`.
    """
    train, batches = trainer.config.train, trainer.schedule.batches_per_epoch
    first, until = trainer.epoch, until or train.epochs
    next_checkpoint = 0.0

    def after_batch(done: int) -> None:
        # Often at first, so that there is soon a rate to estimate the time left from.
        early = trainer.epoch == first and done in (1, 2, 4, 8, 16, 32)
        if done < batches and (early or done % 64 == 0):
            progress(trainer.epoch + done / batches)

    while trainer.epoch < until:
        started = time.perf_counter()
        row = trainer.train_epoch(after_batch)
        if not (math.isfinite(row["loss"]) and _finite(trainer)):
            raise Diverged(
                f"diverged in epoch {trainer.epoch}: the loss or the weights are not finite. "
                "Lower train.lr or set train.clip_norm."
            )
        last = trainer.epoch == until
        if trainer.rank == 0 and (last or trainer.epoch % train.validate_every == 0):
            row |= validate(trainer, validation).metrics
        now = time.perf_counter()
        history.append({"epoch": trainer.epoch, **row, "seconds": now - started})
        if trainer.rank == 0 and (last or now >= next_checkpoint):
            checkpoint()
            next_checkpoint = now + (time.perf_counter() - now) / CHECKPOINT_SHARE
        progress(trainer.epoch)


def _finite(trainer: Trainer) -> bool:
    return bool(trainer.state.values.isfinite().all())
