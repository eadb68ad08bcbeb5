"""How many trials run at once, and with what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nets.errors import InputError
from orchestrator.execution.machine import Node
from orchestrator.study.resources import Resources
from orchestrator.words import plural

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
    share: int = 1
    """Trials on one GPU."""
    per_node: int = 0
    """Without GPUs, the most workers on a node."""
    widens: bool = False
    """A trial takes more workers when GPUs would otherwise be idle."""
    spreads: bool = False
    """A trial takes a whole GPU when there are enough."""
    patience: float = math.inf
    """Seconds."""

    def seats(self, cpus: float, gpus: float) -> int:
        """How many workers fit in that much of a node."""
        most = int(gpus * self.share + 0.01) if self.gpus else self.per_node
        return min(most, int(cpus // self.threads))

    def fraction(self, seats: int) -> float:
        """Of a GPU."""
        return 1.0 if self.gpus and seats == self.share else self.gpus

    def describe(self) -> str:
        if not self.gpus:
            each = plural(self.threads, "core")
        else:
            each = "1 GPU" if self.gpus == 1 else f"1/{self.share} of a GPU"
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        spare = ", or more when some are idle" if self.widens else ""
        return f"{self.slots} at a time, each on {workers}{each}{spare}"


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
    workers = 1 if wanted.workers == "auto" else wanted.workers
    gpus = sum(node.gpus for node in nodes)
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
        # Ray counts ten-thousandths, and rounding up would leave the last share no room.
        placement = Placement(0, workers, threads, 10_000 // share / 10_000, share)
        if wanted.trials_per_gpu is None:
            placement = replace(placement, spreads=share > 1)
        if wanted.workers == "auto" and gpus > 1 and share == 1 and not exclusive:
            placement = replace(placement, widens=True)
    else:
        at_once = 1 if exclusive else min(*fitting, -(-trials * workers // len(nodes)))
        at_once = max(at_once, -(-workers // len(nodes)))
        threads = wanted.threads or max(min(node.cpus for node in nodes) // at_once, 1)
        placement = Placement(0, workers, threads, 0.0, per_node=at_once)
    seats = [placement.seats(node.cpus, node.gpus) for node in nodes]
    if sum(seats) < workers:
        raise InputError(
            f"resources.threads: {workers} worker(s) with {threads} cores each do not fit on nodes "
            f"of {', '.join(str(node.cpus) for node in nodes)} cores. Lower it."
        )
    # A trial spans only nodes that are too small for it.
    slots = sum(n // workers for n in seats) + sum(n for n in seats if n < workers) // workers
    return replace(placement, slots=min(slots, trials), patience=60 * wanted.patience)
