"""The keys that say where trials run."""

from typing import Literal

from pydantic import Field

from nets.config import Section, TrainConfig
from nets.errors import InputError


class Resources(Section):
    """Where trials run. None of this is part of a trial's identity."""

    workers: int = Field(default=1, ge=1)
    """Devices for one trial. It must divide the number of micro-batches in a batch."""
    threads: int | None = Field(default=None, ge=1)
    """CPU cores for one worker. By default, the cores are shared among the running trials."""
    trials_per_gpu: int | None = Field(default=None, ge=1, le=32)
    """Trials that share one GPU. By default, up to 4 when they are small."""
    compile: Literal["auto"] | bool = "auto"
    """Use `torch.compile`. `auto` does on a GPU, when the trial is long enough to repay it."""

    def check(self, train: TrainConfig) -> None:
        parts = max(train.batch // train.micro_batch, 1)
        if parts % self.workers:
            raise InputError(
                f"resources.workers ({self.workers}) must divide train.batch / train.micro_batch "
                f"({parts}). Change the workers, or lower train.micro_batch."
            )
