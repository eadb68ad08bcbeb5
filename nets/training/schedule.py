"""Learning rate, momentum and accumulation as pure functions of progress."""

import math
from dataclasses import dataclass

from nets.config import TrainConfig


@dataclass(frozen=True)
class Rates:
    lr: float
    bias_lr: float
    momentum: float
    accumulate: int
    """Batches per optimiser step."""


class Schedule:
    """Counts whole batches, so it is the same on any number of devices."""

    def __init__(self, config: TrainConfig, images: int) -> None:
        self.config = config
        self.batches_per_epoch = math.ceil(images / config.batch)
        by_epochs = round(config.warmup_epochs * self.batches_per_epoch)
        self.warmup_batches = max(by_epochs, config.warmup_min_batches)
        self.accumulate = max(round(config.nominal_batch / config.batch), 1)

    def at(self, epoch: int, batch: int) -> Rates:
        config = self.config
        done = epoch * self.batches_per_epoch + batch
        if config.cooldown is None:
            height = (1 + math.cos(math.pi * epoch / config.epochs)) / 2
        else:
            left = 1 - done / (config.epochs * self.batches_per_epoch)
            height = min(left / config.cooldown, 1)
        lr = config.lr * (config.final_lr + (1 - config.final_lr) * height)
        if done >= self.warmup_batches:
            return Rates(lr, lr, config.momentum, self.accumulate)

        def ramp(start: float, end: float) -> float:
            return start + (end - start) * done / self.warmup_batches

        return Rates(
            lr=ramp(0, lr),
            bias_lr=ramp(config.warmup_bias_lr, lr),
            momentum=ramp(config.warmup_momentum, config.momentum),
            accumulate=max(round(ramp(1, config.nominal_batch / config.batch)), 1),
        )

    def ema_weight(self, updates: int) -> float:
        """The share of the newest weights in the moving average."""
        config = self.config
        if config.ema_reach:
            return 1 / (1 + config.ema_reach * updates)
        return 1 - config.ema_decay * (1 - math.exp(-updates / config.ema_ramp))
