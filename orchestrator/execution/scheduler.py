"""Which task starts next and how large it is, and what follows when one ends early.

Ray chooses the nodes and devices. This only keeps as many attempts under way as they have room for.
"""

import errno
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Protocol

from nets.errors import InputError
from orchestrator.execution.failures import Failure
from orchestrator.execution.health import Device, Health
from orchestrator.execution.placement import Placement, Size
from orchestrator.storage.backend import Storage
from orchestrator.storage.trials import TrialStore
from orchestrator.trainers.contract import Task
from orchestrator.words import duration

DEATHS = 3
"""With no progress in between, so many deaths of a trial's worker are a failure."""
SILENCE_FACTOR = 10
"""A slow trial is not given up before it has been silent this much longer than ever before."""
BUSY_SECONDS = 1
WAITING_SECONDS = 30


class Source(Protocol):
    """Where the tasks come from, and who is told about them."""

    def next_task(self) -> Task | None:
        """None while nothing can start. With no task under way, that is the end."""

    def backlog(self) -> float:
        """How many more tasks could start now. A search has infinitely many."""

    def started(self, task: Task) -> None: ...

    def advanced(self, task: Task, report: Mapping[str, Any]) -> bool:
        """Returns whether the task should stop."""

    def postponed(self, task: Task, news: str, error: str) -> None:
        """It failed, and will be tried in another way."""

    def ended(self, task: Task, error: str | None) -> None: ...

    def tell(self, news: str, task: Task | None = None) -> None: ...


@dataclass(eq=False)
class _State:
    """What is remembered of a task from one attempt to the next."""

    task: Task
    running: bool = False
    epochs: float = 0
    deaths: int = 0
    error: str = ""
    whole_gpu: bool = False
    one_worker: bool = False
    busy_until: float = 0


@dataclass(eq=False)
class Attempt:
    state: _State
    size: Size
    avoid: set[Device]
    """Ray cannot be asked to avoid a GPU. An attempt that lands on one of these declines it."""
    declined: Device | None = None
    """It now only holds that device, so that Ray puts the next attempt on another."""
    processes: set[tuple[Device, int]] = field(default_factory=set)
    """Each worker that has started, with its process id."""
    heard: float = field(default_factory=monotonic)
    reports: int = 0
    longest_silence: float = 0
    killed: Failure | None = None
    """Why the scheduler had it killed."""
    unwanted: bool = False
    """Its source would have it stop."""


class Scheduler:
    def __init__(self, source: Source, placement: Placement, storage: Storage) -> None:
        self.source, self.placement, self.storage = source, placement, storage
        self.attempts: set[Attempt] = set()
        self._health, self._left_out = Health(), set[Device]()
        self._open: set[_State] = set()
        self._next: deque[_State] = deque()
        self._second_opinions: deque[_State] = deque()
        """Failed tasks. They go last, since a device may be held idle while they seek another."""
        self._nodes: dict[str, Mapping[str, Any]] = {}
        self._gpus_seen: dict[str, set[str]] = {}
        self._had_nodes = self._had_worker = monotonic()

    @property
    def done(self) -> bool:
        """Ask when `next_attempt` has given None."""
        return not self._open

    def watch(
        self, nodes: Iterable[Mapping[str, Any]], awaited: Callable[[], bool]
    ) -> list[tuple[Device, int]]:
        """Call every second or so with Ray's living nodes. Returns the workers to kill.

        `awaited` says whether Ray has a request for devices that it cannot meet yet.
        """
        before, now, patience = self._nodes, monotonic(), self.placement.patience
        self._nodes = {node["NodeID"]: node for node in nodes if self._slots(node)}
        for name in before.keys() - self._nodes.keys():
            host = before[name]["NodeManagerAddress"]
            self.source.tell(f"Node {host} is gone. Its trials go on elsewhere.")
        self._had_nodes = now if self._nodes else self._had_nodes
        if now - self._had_nodes > patience:
            raise InputError(
                f"The cluster has had no node to train on for {duration(patience)}. Bring one "
                "back, then run the same command to continue from the checkpoints."
            )
        running = [attempt for attempt in self.attempts if attempt.processes]
        self._had_worker = now if running else self._had_worker
        if now - self._had_worker > WAITING_SECONDS and self.attempts and awaited():
            self._had_worker = math.inf
            self.source.tell("Waiting for a free device.")
        self._review()
        for each in (each for each in running if not each.killed):
            if (silence := now - each.heard) > max(patience, SILENCE_FACTOR * each.longest_silence):
                fix = "If that is normal for this trial, raise resources.patience."
                each.killed = Failure("died", f"Silent for {duration(silence)}. {fix}")
        return [process for each in running if each.killed for process in each.processes]

    def _slots(self, node: Mapping[str, Any]) -> int:
        return self.placement.slots_in(node["Resources"].get("CPU", 0), self._gpus(node))

    def _gpus(self, node: Mapping[str, Any]) -> int:
        return int(node["Resources"].get("GPU", 0)) if self.placement.gpus else 0

    def _devices(self) -> set[Device]:
        """A GPU's name is known only once a worker has had it. The others get placeholders."""
        devices = set()
        for name, node in self._nodes.items():
            seen = self._gpus_seen.get(name, set())
            gpus = [*seen, *(f"?{index}" for index in range(len(seen), self._gpus(node)))]
            devices |= {Device(name, gpu) for gpu in gpus or [""]}
        return devices

    def _review(self) -> None:
        """Give up the tasks that have nowhere left to be tried, and leave out faulty devices."""
        if not (devices := self._devices()):
            return
        for queue in (self._next, self._second_opinions):
            for state in [s for s in queue if self._health.hopeless(s.task.identity, devices)]:
                queue.remove(state)
                self._health.blame(state.task.identity)
                self._close(state, state.error)
        before, self._left_out = self._left_out, self._health.suspects(devices)
        for device in self._left_out - before:
            self.source.tell(f"Trials keep failing on {self._name(device)}. It is left out.")
        for device in (before - self._left_out) & devices:
            self.source.tell(f"The fault was not with {self._name(device)}. It is back.")

    def _name(self, device: Device) -> str:
        node = f"node {self._nodes[device.node]['NodeManagerAddress']}"
        return f"GPU {device.gpu} of {node}" if device.gpu else node

    def next_attempt(self) -> Attempt | None:
        room = {name: self._slots(node) for name, node in self._nodes.items()}
        for attempt in self.attempts:
            if attempt.declined and attempt.declined.node in room:
                room[attempt.declined.node] -= attempt.size.slots
        slots = [count for count in room.values() if count > 0]
        free = sum(slots) - sum(each.size.slots for each in self.attempts if not each.declined)
        if (free <= 0 and self._open) or not (state := self._first(sum(slots))) or not slots:
            return None
        waiting = self.source.backlog() + len(self._next) + len(self._second_opinions)
        task, spare, avoid = state.task, int(free // waiting), self._avoided(state.task)
        usable = [n for name, n in room.items() if n > 0 and Device(name) not in avoid] or slots
        size = self.placement.size(task.workers, usable, spare, state.whole_gpu, state.one_worker)
        if free < min(size.slots, sum(slots)):
            return None
        if task.workers.connected and size.workers < task.workers.wanted and not state.one_worker:
            self.source.tell(f"the cluster now has room for only {size.workers} worker(s)", task)
        self._next.remove(state)
        self.attempts.add(attempt := Attempt(state, size, avoid))
        return attempt

    def _first(self, slots: int) -> _State | None:
        """The task whose turn it is, which is then in `_next`."""
        while True:
            for state in (each for each in self._next if each.busy_until <= monotonic()):
                if not TrialStore(self.storage, state.task.identity).in_use():
                    return state
                if not state.busy_until:
                    self.source.tell("another process is training it, so it waits", state.task)
                state.busy_until = monotonic() + BUSY_SECONDS
            if len(self._second_opinions) <= slots and (task := self.source.next_task()):
                self._open.add(state := _State(task))
                self._next.append(state)
            elif self._second_opinions:
                self._next.append(self._second_opinions.popleft())
            else:
                return None

    def _avoided(self, task: Task) -> set[Device]:
        """A task that failed is tried on another node if there is one, else on another GPU."""
        tried = self._health.tried(task.identity)
        nodes = {device.node for device in tried}
        if any(device.node not in nodes for device in self._devices() - self._left_out):
            tried = {Device(node) for node in nodes}
        return tried | self._left_out

    def must_hold(self, attempt: Attempt) -> bool:
        """Whether an attempt that declined its device should go on holding it."""
        state, device = attempt.state, attempt.declined
        assert device
        sought = (
            state in self._open and not state.running and device.among(self._avoided(state.task))
        )
        if all(each.declined for each in self.attempts):
            # Two tasks may each hold the device that the other seeks. The next one keeps its own.
            sought = sought and bool(self._next) and state is self._next[0]
        if not (holds := bool(self._open) and (sought or device in self._left_out)):
            self.attempts.discard(attempt)
        return holds

    def heard(self, attempt: Attempt, report: Mapping[str, Any]) -> None:
        state, now = attempt.state, monotonic()
        if attempt.reports > 2:  # Starting up says nothing of its pace.
            attempt.longest_silence = max(attempt.longest_silence, now - attempt.heard)
        attempt.heard, attempt.reports = now, attempt.reports + 1
        if device := report.get("device"):
            self._gpus_seen.setdefault(device.node, set()).add(device.gpu)
        if "declined" in report:
            attempt.declined = device
            self._next.appendleft(state)
        elif device:
            attempt.processes.add((device, report["pid"]))
            state.running = True
            self.source.started(state.task)
        else:
            if "part" in report or int(report.get("epochs", 0)) > state.epochs:
                state.epochs, state.deaths = int(report.get("epochs", 0)), 0
            attempt.unwanted = self.source.advanced(state.task, report)

    def ended(self, attempt: Attempt, failure: Failure | None) -> None:
        self.attempts.discard(attempt)
        if attempt.declined:
            return
        state, size, task = attempt.state, attempt.size, attempt.state.task
        devices = {device for device, _ in attempt.processes}
        state.running = False
        if failure is None:
            self._health.finished(task.identity, devices)
            self._close(state, None)
            return
        failure = attempt.killed or failure
        # With a URI for storage, the disk that is full is one node's.
        if failure.kind == "disk" and (folder := self.storage.local("")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
        # Another node may have what a program lacks. Each further wait for a hang costs as much.
        if failure.kind == "hung" or (failure.kind == "program" and len(self._nodes) == 1):
            self._health.blame(task.identity)
            self._close(state, failure.message)
            return
        state.deaths += failure.kind == "died"
        if failure.kind == "busy":
            state.busy_until = monotonic() + BUSY_SECONDS
        elif failure.kind == "died" and state.deaths < DEATHS:
            self.source.tell(f"continuing from its checkpoint. {failure.message}", task)
        elif failure.kind == "memory" and 0 < size.gpus < 1:
            state.whole_gpu = True
            self.source.tell("out of memory on a shared GPU, so it gets one to itself", task)
        elif size.workers > 1 and task.workers.connected:
            state.one_worker, state.deaths = True, 0
            self.source.postponed(task, "continuing on one device", failure.message)
        else:
            state.error = failure.message
            self._health.failed(task.identity, {failure.device} if failure.device else devices)
            self._second_opinions.append(state)
            self._review()
            if state in self._open:
                self.source.postponed(task, "it will be tried on another device", failure.message)
            return
        self._next.appendleft(state)

    def _close(self, state: _State, error: str | None) -> None:
        self._open.remove(state)
        self.source.ended(state.task, error)
