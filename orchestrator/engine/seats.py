"""Which devices a job gets, given those that are free now.

A node has a number of seats. A worker takes one, or all of a GPU's if it must have it to itself.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from orchestrator.engine.jobs import Job
from orchestrator.execution.placement import Placement

PFLOP_PER_WORKER = 10
"""Less work than this for each worker, a few minutes on a GPU, does not repay starting them."""


@dataclass(frozen=True)
class Room:
    """What one node has for this sweep."""

    seats: int
    """Were nothing running on it."""
    free: int
    whole: int
    """GPUs on which nothing runs."""


@dataclass(frozen=True)
class Grant:
    nodes: tuple[str, ...]
    """Each worker's."""
    seats: int = 1
    """Per worker."""


def grant(
    job: Job,
    placement: Placement,
    rooms: Mapping[str, Room],
    *,
    waiting: int,
    alone: bool = False,
    warm: Collection[str] = (),
) -> Grant | None:
    """None if it must wait. `waiting` counts this job. `warm` nodes have a process to reuse."""
    spare = sum(room.free for room in rooms.values()) // waiting
    if placement.workers > 1:
        return _together(job, placement.workers, rooms)
    if placement.widens:
        for workers in widths(job, job.start, spare):
            if node := _fullest(rooms, workers):
                return Grant((node,) * workers)
    share = placement.share
    if alone or (placement.spreads and spare >= share):
        if node := next((name for name, room in rooms.items() if room.whole), None):
            return Grant((node,), share)
        if alone:
            return None
    free = [name for name, room in rooms.items() if room.free]
    # Packing leaves whole nodes for wide trials. Otherwise spreading gives each more of a host.
    order = 1 if placement.widens else -1
    node = min(free, key=lambda name: (name not in warm, order * rooms[name].free), default=None)
    return Grant((node,)) if node else None


def widths(job: Job, epochs: float, most: int) -> list[int]:
    """The worker counts, from `most` down to 2, that suit what is left after `epochs`."""
    worthwhile = int((job.until - epochs) * job.pflop / PFLOP_PER_WORKER)
    return [each for each in _divisors(job, min(most, worthwhile)) if each > 1]


def _divisors(job: Job, most: int) -> list[int]:
    """With any other count, the workers could not share out a batch's micro-batches."""
    parts = job.config.train.batch // job.config.train.micro_batch or 1
    return [each for each in range(most, 0, -1) if parts % each == 0]


def _fullest(rooms: Mapping[str, Room], seats: int) -> str | None:
    fitting = (name for name, room in rooms.items() if room.free >= seats)
    return min(fitting, key=lambda name: rooms[name].free, default=None)


def _together(job: Job, workers: int, rooms: Mapping[str, Room]) -> Grant | None:
    """One node if any is large enough. A cluster that has become too small gives fewer workers."""
    workers = max(_divisors(job, min(workers, sum(r.seats for r in rooms.values()))), default=1)
    if node := _fullest(rooms, workers):
        return Grant((node,) * workers)
    small = [name for name, room in rooms.items() if room.seats < workers]
    small.sort(key=lambda name: -rooms[name].free)
    nodes = [name for name in small for _ in range(rooms[name].free)]
    return Grant(tuple(nodes[:workers])) if len(nodes) >= workers else None
