"""Several queues as the scheduler's one `Source`: those of a study's datasets."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.runner.queue import TaskQueue
from orchestrator.trainers.contract import Task


class Turns:
    """The queues take turns, so that a sweep stopped early is equally far on each dataset."""

    def __init__(self, queues: Sequence[TaskQueue]) -> None:
        self._queues = list(queues)
        """The one that has waited longest is first."""
        self._owners: dict[str, TaskQueue] = {}
        """Of the tasks under way, by identity."""
        self._twins: list[tuple[Task, TaskQueue]] = []
        """Tasks that wait while another queue's task of the same identity is under way."""

    def next_task(self) -> Task | None:
        while True:
            free = next(
                (each for each in self._twins if each[0].identity not in self._owners), None
            )
            if free:
                self._twins.remove(free)
            if not (found := free or self._take()):
                return None
            task, queue = found
            if self._owners.setdefault(task.identity, queue) is queue:
                return task
            self._twins.append(found)

    def _take(self) -> tuple[Task, TaskQueue] | None:
        # Work that is known to be needed goes first. Asked for more, a queue may train ahead.
        for queue in sorted(self._queues, key=lambda queue: not queue.has_ready):
            if task := queue.next_task():
                self._queues.remove(queue)
                self._queues.append(queue)
                return task, queue
        return None

    def backlog(self) -> float:
        return sum(queue.backlog() for queue in self._queues)

    def started(self, task: Task) -> None:
        self._owners[task.identity].started(task)

    def advanced(self, task: Task, report: Mapping[str, Any]) -> bool:
        return self._owners[task.identity].advanced(task, report)

    def postponed(self, task: Task, news: str, error: str) -> None:
        self._owners[task.identity].postponed(task, news, error)

    def ended(self, task: Task, error: str | None) -> None:
        self._owners.pop(task.identity).ended(task, error)

    def tell(self, news: str, task: Task | None = None) -> None:
        (self._owners[task.identity] if task else self._queues[0]).tell(news, task)
