"""Carries tasks to the workers and their reports back to the driver.

Ray Train's own reports would keep unconnected workers in step, and training waiting on the driver.
"""

from typing import Any, Self

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0)
class _Box:
    """It holds only bytes, so its process imports nothing that a task needs."""

    def __init__(self) -> None:
        self._tasks: dict[str, bytes] = {}
        self._reports: list[tuple[str, bytes]] = []

    def put(self, trial_id: str, task: bytes) -> None:
        self._tasks[trial_id] = task

    def get(self, trial_id: str) -> bytes | None:
        return self._tasks.get(trial_id)

    def drop(self, trial_id: str) -> None:
        del self._tasks[trial_id]

    def post(self, trial_id: str, report: bytes) -> None:
        self._reports.append((trial_id, report))

    def collect(self) -> list[tuple[str, bytes]]:
        reports, self._reports = self._reports, []
        return reports


class Mailbox:
    def __enter__(self) -> Self:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._box: Any = _Box.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
        return self

    def __exit__(self, *details: object) -> None:
        ray.kill(self._box)

    def send(self, trial_id: str, task: object) -> None:
        ray.get(self._box.put.remote(trial_id, cloudpickle.dumps(task)))

    def receive(self, trial_id: str) -> Any:
        return cloudpickle.loads(ray.get(self._box.get.remote(trial_id)))

    def withdraw(self, trial_id: str) -> None:
        self._box.drop.remote(trial_id)

    def report(self, trial_id: str, report: dict[str, Any]) -> None:
        ray.get(self._box.post.remote(trial_id, cloudpickle.dumps(report)))

    def reports(self) -> list[tuple[str, dict[str, Any]]]:
        found = ray.get(self._box.collect.remote())
        return [(trial_id, cloudpickle.loads(report)) for trial_id, report in found]
