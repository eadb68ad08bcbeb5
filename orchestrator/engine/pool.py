"""The cluster as it is now: nodes come and go, others use them too, and some GPUs are faulty."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray._private.state import available_resources_per_node

from orchestrator.engine.attempt import NODE_LABEL, Guard
from orchestrator.engine.jobs import Job
from orchestrator.engine.seats import Grant, Room
from orchestrator.execution.health import Device
from orchestrator.execution.placement import Placement


@dataclass(eq=False)
class Lease:
    """One attempt at a job, and what it holds."""

    job: Job
    grant: Grant
    heard: float
    """When it was granted, or last reported."""
    epochs: float
    devices: list[Device] = field(default_factory=list)
    """Ray chooses among a node's GPUs, so they are known only once the workers have started."""
    longest_silence: float = 0


@dataclass
class _Node:
    host: str
    cpus: float
    gpus: int
    others: tuple[float, float] = (0, 0)
    """The cores and GPUs that other programs hold."""
    guards: dict[str, Any] = field(default_factory=dict)
    asked: tuple[Any, Any] | None = None
    """A guard that is starting, and the call that will say which GPU it got."""


class Pool:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.nodes: dict[str, _Node] = {}
        """The living ones that can run trials."""
        self.benched: set[Device] = set()

    def refresh(self, leases: Iterable[Lease]) -> None:
        placement, available = self.placement, available_resources_per_node()
        seats, workers = _taken(leases)
        nodes = {}
        for found in ray.nodes():
            name, has = found["NodeID"], found["Resources"]
            cpus, gpus = has.get("CPU", 0), int(has.get("GPU", 0)) if placement.gpus else 0
            if not (found["Alive"] and placement.seats(cpus, gpus)):
                continue
            node = self.nodes.get(name) or _Node(found["NodeManagerAddress"], cpus, gpus)
            left = available.get(name, has)
            ours = seats[name] / placement.share + len(node.guards)
            node.others = (
                max(cpus - left.get("CPU", 0) - workers[name] * placement.threads, 0),
                max(gpus - left.get("GPU", 0) - ours, 0),
            )
            nodes[name] = node
        self.nodes = nodes

    def devices(self, nodes: Collection[str] | None = None) -> set[Device]:
        return {
            Device(name, gpu)
            for name, node in self.nodes.items()
            if nodes is None or name in nodes
            for gpu in [str(index) for index in range(node.gpus)] or [""]
        }

    def describe(self, device: Device) -> str:
        node = self.nodes.get(device.node)
        host = f"node {node.host}" if node else "a lost node"
        return f"GPU {device.gpu} of {host}" if device.gpu else host

    def bench(self, devices: set[Device]) -> None:
        """Leave these out from now on, and no others. Call it again until the guards stand."""
        self.benched = devices
        for name, node in self.nodes.items():
            wanted = {device.gpu for device in devices if device.node == name}
            if len(wanted) >= node.gpus:  # The whole node is left out, which needs no guard.
                wanted = set()
            if node.asked and ray.wait([node.asked[1]], timeout=0)[0]:
                (guard, answer), node.asked = node.asked, None
                try:
                    node.guards[ray.get(answer)] = guard
                except ray.exceptions.RayError:
                    continue
            if wanted <= node.guards.keys():
                # A guard ends with its handle. Those on good GPUs only steered the next one.
                node.guards, node.asked = {gpu: node.guards[gpu] for gpu in wanted}, None
            elif not node.asked:
                guard = Guard.options(label_selector={NODE_LABEL: name}).remote()  # type: ignore[attr-defined]
                node.asked = guard, guard.gpu.remote()

    def rooms(self, leases: Collection[Lease]) -> dict[str, Room]:
        placement, rooms = self.placement, {}
        seats, _ = _taken(leases)
        busy = Counter(d.node for d in {device for lease in leases for device in lease.devices})
        busy.update(node for lease in leases if not lease.devices for node in lease.grant.nodes)
        for name, node in self.nodes.items():
            out = {device.gpu for device in self.benched if device.node == name}
            if len(out) >= max(node.gpus, 1):
                continue
            cpus, gpus = node.cpus - node.others[0], node.gpus - len(out) - node.others[1]
            free = max(placement.seats(cpus, gpus) - seats[name], 0)
            free = free if out <= node.guards.keys() else 0
            whole = max(min(int(gpus) - busy[name], free), 0) if node.gpus else free
            rooms[name] = Room(placement.seats(node.cpus, node.gpus - len(out)), free, whole)
        return rooms


def _taken(leases: Iterable[Lease]) -> tuple[Counter[str], Counter[str]]:
    """Seats and workers, by node."""
    seats: Counter[str] = Counter()
    workers: Counter[str] = Counter()
    for lease in leases:
        for node in lease.grant.nodes:
            seats[node] += lease.grant.seats
            workers[node] += 1
    return seats, workers
