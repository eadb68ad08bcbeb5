"""How many trials run at once, and with what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nets.errors import InputError
from orchestrator.execution.machine import Node
from orchestrator.study.schema import Resources
from orchestrator.trainers.contract import Needs, Workers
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
class Size:
    """What one attempt at a task gets."""

    workers: int
    threads: int
    gpus: float
    """Per worker, like `threads`."""
    slots: int
    """In all. A slot is the room of one of the study's ordinary workers."""
    train: bool
    """Whether it runs under Ray Train."""
    one_node: bool

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.threads, "GPU": self.gpus}


@dataclass(frozen=True)
class Placement:
    at_once: int
    """Trials."""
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

    def slots_in(self, cpus: float, gpus: float) -> int:
        """How many workers fit in that much of a node."""
        most = int(gpus * self.share + 0.01) if self.gpus else self.per_node
        return min(most, int(cpus // self.threads))

    def size(
        self, workers: Workers, slots: Sequence[int], spare: int, whole_gpu: bool, one_worker: bool
    ) -> Size:
        """`slots` are each node's, and `spare` is how many are free for each waiting task."""
        wanted = workers.wanted
        if self.widens:
            wanted = max(wanted, min(workers.most, spare, max(slots)))
        devices = [count // self.share for count in slots]
        most = 1 if one_worker else min(wanted, sum(devices))
        count = max((each for each in workers.counts if each <= most), default=1)
        train = count > 1 or not workers.connected
        whole = train or whole_gpu or (self.spreads and spare >= self.share)
        return Size(
            workers=count,
            threads=self.threads,
            gpus=1.0 if whole and self.gpus else self.gpus,
            slots=count * self.share if whole else 1,
            train=train,
            one_node=workers.connected and count <= max(devices),
        )

    def describe(self) -> str:
        if not self.gpus:
            each = plural(self.threads, "core")
        else:
            each = "1 GPU" if self.gpus == 1 else f"1/{self.share} of a GPU"
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        spare = ", or more when some are idle" if self.widens else ""
        return f"{self.at_once} at a time, each on {workers}{each}{spare}"


def place(
    nodes: Sequence[Node],
    wanted: Resources,
    needs: Needs,
    *,
    trials: int,
    exclusive: bool = False,
) -> Placement:
    """`needs` are the largest variant's.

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
    memory = needs.memory + (GPU_PROCESS_BYTES if gpus else PROCESS_BYTES)
    fitting = [max(int(node.memory * USABLE_MEMORY // memory), 1) for node in nodes]
    if gpus:
        cores = min(node.cpus // node.gpus for node in nodes)
        threads, share = wanted.threads or 1, wanted.trials_per_gpu
        if exclusive or workers > 1:
            share = 1
        elif share is None:
            useful = min(MOST_PER_GPU, math.ceil(BUSY_GFLOPS / needs.gflops), -(-trials // gpus))
            share = max(min(useful, *fitting, cores // threads), 1)
        # Ray counts ten-thousandths, and rounding up would leave the last share no room.
        fraction, spreads = 10_000 // share / 10_000, wanted.trials_per_gpu is None and share > 1
        widens = wanted.workers == "auto" and gpus > 1 and share == 1 and not exclusive
        placement = Placement(0, workers, threads, fraction, share, widens=widens, spreads=spreads)
    else:
        at_once = (
            1 if exclusive else min(*fitting, -(-trials * workers * needs.shares // len(nodes)))
        )
        at_once = max(at_once, -(-workers // len(nodes)))
        threads = wanted.threads or max(min(node.cpus for node in nodes) // at_once, 1)
        placement = Placement(0, workers, threads, 0.0, per_node=at_once)
    slots = [placement.slots_in(node.cpus, node.gpus) for node in nodes]
    if sum(slots) < workers:
        raise InputError(
            f"resources.threads: {workers} worker(s) with {threads} cores each do not fit on nodes "
            f"of {', '.join(str(node.cpus) for node in nodes)} cores. Lower it."
        )
    # A trial spans only nodes that are too small for it.
    at_once = sum(n // workers for n in slots) + sum(n for n in slots if n < workers) // workers
    return replace(placement, at_once=min(at_once, trials), patience=60 * wanted.patience)
