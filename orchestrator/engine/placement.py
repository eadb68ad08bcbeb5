"""How many trials run at once, and with what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nets.errors import InputError
from orchestrator.analysis.wording import plural
from orchestrator.engine.machine import Node
from orchestrator.spaces.resources import Resources

PROCESS_BYTES = 1 << 30
"""Python and PyTorch, before any tensor."""
GPU_PROCESS_BYTES = 3 << 30
"""A CUDA context, cuDNN's workspaces, and validation."""
USABLE_MEMORY = 0.85
MOST_PER_GPU = 4
BUSY_GFLOPS = 400
"""Forward work in one micro-batch that keeps a GPU busy by itself."""


@dataclass(frozen=True)
class Placement:
    slots: int
    """Trials at once."""
    workers: int
    threads: int
    """Per worker."""
    gpus: float
    """Per worker."""

    def describe(self) -> str:
        if not self.gpus:
            each = plural(self.threads, "core")
        else:
            each = "1 GPU" if self.gpus == 1 else f"1/{round(1 / self.gpus)} of a GPU"
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        return f"{self.slots} at a time, each on {workers}{each}"


def place(
    nodes: Sequence[Node],
    wanted: Resources,
    *,
    trials: int,
    memory: int,
    gflops: float,
    exclusive: bool = False,
) -> Placement:
    """`memory` and `gflops` are the largest variant's, for one micro-batch.

    `trials` counts finished ones too, so that a resumed sweep keeps its thread count and with it
    its exact results. `exclusive` gives each trial a device of its own, to measure latency on.
    """
    workers, gpus = wanted.workers, sum(node.gpus for node in nodes)
    kind, devices = ("GPU", gpus) if gpus else ("CPU core", sum(node.cpus for node in nodes))
    if workers > devices:
        raise InputError(
            f"resources.workers: {workers} is more than the {devices} {kind}(s) available. "
            f"Lower it with --set resources.workers={devices}, or use a larger cluster."
        )
    memory += GPU_PROCESS_BYTES if gpus else PROCESS_BYTES
    fitting = [max(int(node.memory * USABLE_MEMORY // memory), 1) for node in nodes]
    if gpus:
        cores = min(node.cpus // node.gpus for node in nodes)
        threads, share = wanted.threads or 1, wanted.trials_per_gpu
        if exclusive or workers > 1:
            share = 1
        elif share is None:
            useful = min(MOST_PER_GPU, math.ceil(BUSY_GFLOPS / gflops), -(-trials // gpus))
            share = max(min(useful, *fitting, cores // threads), 1)
        room = sum(min(node.gpus * share, node.cpus // threads) for node in nodes)
        # Ray counts ten-thousandths, and rounding up would leave the last share no room.
        fraction = 10_000 // share / 10_000
    else:
        at_once = 1 if exclusive else min(*fitting, -(-trials * workers // len(nodes)))
        at_once = max(at_once, -(-workers // len(nodes)))
        threads = wanted.threads or max(min(node.cpus for node in nodes) // at_once, 1)
        room = sum(min(node.cpus // threads, at_once) for node in nodes)
        fraction = 0.0
    if room < workers:
        raise InputError(
            f"resources.threads: {workers} worker(s) with {threads} cores each do not fit on nodes "
            f"of {', '.join(str(node.cpus) for node in nodes)} cores. Lower it."
        )
    return Placement(min(room // workers, trials), workers, threads, fraction)
