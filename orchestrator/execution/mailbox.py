"""Carries tasks to the workers and their reports back to the driver.

Ray Train's own reports would keep unconnected workers in step, and training waiting on the driver.
"""

from typing import Any, Self

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.trainers.contract import Stopped

DRIVER = "driver"
"""Its address. A worker's is the id of its trial in Tune."""


@ray.remote(num_cpus=0)
class _Box:
    """It holds only bytes, so its process imports nothing that a task needs."""

    def __init__(self) -> None:
        self._messages: dict[str, list[bytes]] = {}
        self._stopped: set[str] = set()

    def put(self, address: str, message: bytes, sender: str = "") -> bool:
        self._messages.setdefault(address, []).append(message)
        return sender in self._stopped

    def stop(self, sender: str) -> None:
        self._stopped.add(sender)

    def take(self, address: str) -> list[bytes]:
        return self._messages.pop(address, [])


class Mailbox:
    def __enter__(self) -> Self:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._box: Any = _Box.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
        return self

    def __exit__(self, *details: object) -> None:
        ray.kill(self._box)

    def send(self, address: str, *message: object) -> None:
        ray.get(self._box.put.remote(address, cloudpickle.dumps(message)))

    def report(self, sender: str, news: dict[str, Any]) -> None:
        """A worker's `Report`."""
        if ray.get(self._box.put.remote(DRIVER, cloudpickle.dumps((sender, news)), sender)):
            raise Stopped

    def stop(self, address: str) -> None:
        """That worker's next report raises `Stopped`."""
        self._box.stop.remote(address)

    def receive(self, address: str) -> list[Any]:
        """Those that have come since the last call."""
        return [cloudpickle.loads(each) for each in ray.get(self._box.take.remote(address))]
