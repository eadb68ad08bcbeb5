"""The keys that say where trials run."""

from typing import Annotated, Literal

from pydantic import Field

from nets.config import Section


class Resources(Section):
    """Where trials run. None of this is part of a trial's identity."""

    workers: Annotated[int, Field(ge=1)] | Literal["auto"] = 1
    """Devices for one trial: a divisor of a batch's micro-batches, or `auto` to fill idle GPUs."""
    threads: int | None = Field(default=None, ge=1)
    """CPU cores for one worker. By default, the cores are shared among the running trials."""
    trials_per_gpu: int | None = Field(default=None, ge=1, le=32)
    """Trials that share one GPU. By default, up to 4 when they are small."""
    compile: Literal["auto"] | bool = "auto"
    """Use `torch.compile`. `auto` does on a GPU, when the trial is long enough to repay it."""
    patience: float = Field(default=120, gt=0)
    """Minutes after which a silent trial is restarted, and a sweep with no node left stops."""
