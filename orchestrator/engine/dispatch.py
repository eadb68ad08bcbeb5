"""Keeps the devices full, and decides what follows when a job ends early."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from time import monotonic
from typing import Protocol

from nets.errors import InputError
from orchestrator.engine.jobs import Job
from orchestrator.engine.outcomes import Setback
from orchestrator.engine.pool import Lease, Pool
from orchestrator.engine.seats import Room, grant, widths
from orchestrator.execution.health import Device, Health
from orchestrator.execution.placement import Placement
from orchestrator.storage.backend import Storage
from orchestrator.storage.trials import TrialStore
from orchestrator.words import duration

RETRIES = 2
"""For a trial whose worker died, without an epoch gained since the last time."""
SILENCE_FACTOR = 10
"""A slow trial is not given up before it has been silent this much longer than ever before."""


class Feed(Protocol):
    def next_job(self) -> Job | None:
        """None while nothing can start. With no job under way, that ends the stream."""

    def started(self, job: Job) -> None: ...

    def advanced(self, job: Job, epochs: float, rows: list[dict[str, float]]) -> None: ...

    def postponed(self, job: Job, error: str) -> None:
        """It failed, and waits for a turn on another device."""

    def ended(self, job: Job, error: str | None) -> None: ...

    def tell(self, news: str, job: Job | None = None) -> None: ...


@dataclass
class _Case:
    """What is remembered of a job from one attempt to the next."""

    job: Job
    error: str = ""
    losses: int = 0
    alone: bool = False
    held_elsewhere: bool = False


class Dispatcher:
    """Call `watch` every second or so, and `starts` after that and after each `ended`."""

    def __init__(self, feed: Feed, first: Job, placement: Placement, storage: Storage) -> None:
        self.feed, self.placement, self.storage = feed, placement, storage
        self.pool, self.health = Pool(placement), Health()
        self.leases: set[Lease] = set()
        self._cases = {first.identity: _Case(first)}
        self._ready = [first.identity]
        self._benched: set[Device] = set()
        self._warm: list[str] = []
        self._widening: Lease | None = None
        self._had_nodes = monotonic()
        self._said_idle = self._dry = False

    @property
    def done(self) -> bool:
        return not self._cases

    def watch(self) -> list[tuple[Lease, Setback]]:
        """Look at the cluster. Returns the leases to end by force, and why."""
        pool, now, patience = self.pool, monotonic(), self.placement.patience
        before = pool.nodes
        pool.refresh(self.leases)
        for name in before.keys() - pool.nodes.keys():
            self.feed.tell(f"Node {before[name].host} is gone. Its trials go on elsewhere.")
        if pool.nodes:
            self._had_nodes = now
        elif now - self._had_nodes > patience:
            raise InputError(
                f"The cluster has had no node to train on for {duration(patience)}. Bring one "
                "back, then run the same command to continue from the checkpoints."
            )
        overdue = []
        for lease in self.leases:
            silence = now - lease.heard
            if not pool.nodes.keys() >= set(lease.grant.nodes):
                overdue.append((lease, Setback("displaced")))
            elif silence > max(patience, SILENCE_FACTOR * lease.longest_silence):
                fix = "If that is normal for this trial, raise resources.patience."
                overdue.append((lease, Setback("lost", f"Silent for {duration(silence)}. {fix}")))
        return overdue

    def starts(self) -> list[Lease]:
        """The jobs to start now."""
        devices = self.pool.devices()
        for identity in list(self._ready):
            if devices and self.health.hopeless(identity, devices):
                self._close(identity, self._cases[identity].error)
        rooms, started = self._rooms(), []
        unplaced = deque(self._ready)
        wanting = 0  # Jobs that lack only room, for which free seats are kept.
        while True:
            # Enough to learn whether there are seats to spare. A search decides best when late.
            free = sum(room.free for room in rooms.values()) // self.placement.workers
            while len(unplaced) + wanting < max(free, self.done) and (job := self._pull()):
                unplaced.append(job.identity)
            if not unplaced:
                break
            case = self._cases[unplaced.popleft()]
            if lease := self._start(case, rooms, len(unplaced) + 1):
                started.append(lease)
                rooms = self.pool.rooms(self.leases)
            elif not (case.held_elsewhere or self.health.tried(case.job.identity)):
                wanting += 1
        self._warm = []
        if self.placement.widens and not self._ready and not self._widening:
            self._widen(rooms)
        if self._cases and not (self.leases or free or self._said_idle):
            self._said_idle = True
            self.feed.tell("Waiting for a free device.")
        return started

    def _pull(self) -> Job | None:
        job = self.feed.next_job()
        self._dry = job is None
        if job:
            self._cases[job.identity] = _Case(job)
            self._ready.append(job.identity)
        return job

    def _rooms(self) -> dict[str, Room]:
        devices = self.pool.devices()
        benched = self.health.benched(devices)
        for device in benched - self._benched:
            self.feed.tell(f"Trials keep failing on {self.pool.describe(device)}. It is left out.")
        for device in (self._benched - benched) & devices:
            self.feed.tell(f"The fault was not with {self.pool.describe(device)}. It is back.")
        self._benched = benched
        # With nothing else to do, GPUs can be kept clear for a second opinion on the same node.
        tried = [self.health.tried(identity) for identity in self._ready]
        if self._dry and tried and all(tried) and not self._elsewhere(tried[0]):
            benched = benched | tried[0]
        self.pool.bench(benched)
        return self.pool.rooms(self.leases)

    def _elsewhere(self, tried: set[Device]) -> set[str]:
        """The usable nodes that have none of these devices."""
        usable = self.pool.devices() - self._benched
        return {device.node for device in usable} - {device.node for device in tried}

    def _start(self, case: _Case, rooms: dict[str, Room], waiting: int) -> Lease | None:
        job = case.job
        if tried := self.health.tried(job.identity):
            clear = rooms.keys() - {device.node for device in tried - self.pool.benched}
            rooms = {name: rooms[name] for name in rooms.keys() & (self._elsewhere(tried) or clear)}
        given = grant(
            job, self.placement, rooms, waiting=waiting, alone=case.alone, warm=self._warm
        )
        if given is None:
            return None
        if TrialStore(self.storage, job.identity).in_use():
            if not case.held_elsewhere:
                self.feed.tell("another process is training it, so it waits", job)
            case.held_elsewhere = True
            return None
        if len(given.nodes) < self.placement.workers:
            self.feed.tell(f"the cluster now has room for only {len(given.nodes)} worker(s)", job)
        if given.nodes[0] in self._warm:
            self._warm.remove(given.nodes[0])
        self._ready.remove(job.identity)
        self.leases.add(lease := Lease(job, given, monotonic(), job.start))
        self.feed.started(job)
        return lease

    def _widen(self, rooms: dict[str, Room]) -> None:
        """Ask the trial with the longest to go to stop at its next checkpoint, for more GPUs."""
        if lease := max(self._too_narrow(rooms), key=_time_left, default=None):
            TrialStore(self.storage, lease.job.identity).ask_to_pause()
            self._widening = lease

    def _too_narrow(self, rooms: dict[str, Room]) -> Iterator[Lease]:
        for lease in self.leases:
            own, job = Counter(lease.grant.nodes), lease.job
            if lease.epochs <= job.start or self.health.tried(job.identity):
                continue
            most = max((room.free + own[name] for name, room in rooms.items()), default=0)
            if max(widths(job, lease.epochs + 1, most), default=1) > own.total():
                yield lease

    def heard(self, lease: Lease, report: dict) -> None:
        now = monotonic()
        if lease.epochs > lease.job.start:  # Starting up says nothing of its pace.
            lease.longest_silence = max(lease.longest_silence, now - lease.heard)
        lease.heard = now
        lease.devices = report.get("devices", lease.devices)
        if "epochs" in report:
            lease.epochs = report["epochs"]
            self.feed.advanced(lease.job, report["epochs"], report["rows"])

    def ended(self, lease: Lease, setback: Setback | None) -> None:
        self.leases.remove(lease)
        self._warm += lease.grant.nodes[:1]
        self._widening = None if self._widening is lease else self._widening
        job, case = lease.job, self._cases[lease.job.identity]
        devices = set(lease.devices) or self.pool.devices(lease.grant.nodes)
        if setback is None:
            self.health.finished(job.identity, devices)
            self._close(job.identity, None)
            return
        # With a URI for storage, the disk that is full is one node's.
        if setback.kind == "disk" and self.storage.local(""):
            raise setback
        if int(lease.epochs) > job.start:
            case.job, case.losses = replace(job, start=int(lease.epochs)), 0
        self._ready.insert(0, job.identity)
        if setback.kind == "memory" and lease.grant.seats < self.placement.share:
            case.alone = True
            self.feed.tell("out of memory on a shared GPU, so it gets one to itself", job)
        elif setback.kind == "lost" and case.losses < RETRIES:
            case.losses += 1
            self.feed.tell(f"continuing from its checkpoint. {setback.message}", job)
        elif setback.kind != "displaced":
            case.error = setback.message
            self.health.failed(job.identity, devices)
            if not self.health.hopeless(job.identity, self.pool.devices()):
                self.feed.postponed(job, setback.message)

    def _close(self, identity: str, error: str | None) -> None:
        if error is not None:
            self._ready.remove(identity)
            self.health.blame(identity)
        self.feed.ended(self._cases.pop(identity).job, error)


def _time_left(lease: Lease) -> float:
    return (lease.job.until - lease.epochs) * lease.job.pflop / len(lease.grant.nodes)
