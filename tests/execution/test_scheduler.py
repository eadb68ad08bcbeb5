"""Orders of events that are too rare to arrange on a real cluster."""

from collections import deque

import pytest

from benchmarks.scheduling import StandIn
from orchestrator.execution.failures import Failure
from orchestrator.execution.health import Device
from orchestrator.execution.placement import Placement
from orchestrator.execution.scheduler import Scheduler
from orchestrator.storage.backend import Storage


class Tasks:
    def __init__(self, *names, **fields):
        self.left = deque(StandIn(identity=name, seed=0, during=print, **fields) for name in names)
        self.told = []

    def tell(self, news, task=None):
        self.told.append(news)

    def next_task(self):
        return self.left.popleft() if self.left else None

    def backlog(self):
        return len(self.left)

    def ignore(self, *news):
        pass

    started = postponed = ended = ignore


def node(name):
    return {"NodeID": name, "NodeManagerAddress": name, "Resources": {"CPU": 2, "GPU": 2}}


def test_a_slow_start_is_not_called_waiting_for_a_device(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.execution.scheduler.WAITING_SECONDS", -1)
    scheduler = Scheduler(tasks := Tasks("a"), Placement(2, 1, 1, 1.0), Storage.at(str(tmp_path)))
    scheduler.watch([node("n")], lambda: False)
    assert scheduler.next_attempt()
    scheduler.watch([node("n")], lambda: False)
    assert tasks.told == []
    for _ in range(2):
        scheduler.watch([node("n")], lambda: True)
    assert tasks.told == ["Waiting for a free device."]


def test_two_failed_trials_do_not_hold_the_gpu_that_the_other_seeks(tmp_path):
    scheduler = Scheduler(Tasks("a", "b"), Placement(2, 1, 1, 1.0), Storage.at(str(tmp_path)))
    scheduler.watch([node("n")], lambda: False)
    gpus = [Device("n", "0"), Device("n", "1")]
    for attempt, gpu in [(scheduler.next_attempt(), gpu) for gpu in gpus]:
        scheduler.heard(attempt, {"device": gpu, "pid": 1})
        scheduler.ended(attempt, Failure("error", "a bug"))
    again = [scheduler.next_attempt() for _ in gpus]
    for attempt, gpu in zip(again, gpus, strict=True):
        assert gpu in attempt.avoid
        scheduler.heard(attempt, {"device": gpu, "declined": True})
    assert scheduler.next_attempt() is None
    assert [scheduler.must_hold(attempt) for attempt in again] == [False, True]
    assert scheduler.next_attempt().avoid == {gpus[1]}


@pytest.mark.parametrize(
    ("kind", "nodes", "again"),
    [("program", "n", False), ("program", "nm", True), ("hung", "nm", False)],
)
def test_a_program_is_tried_again_only_where_that_may_help(tmp_path, kind, nodes, again):
    scheduler = Scheduler(Tasks("a"), Placement(2, 1, 1, 1.0), Storage.at(str(tmp_path)))
    scheduler.watch(map(node, nodes), lambda: False)
    scheduler.heard(attempt := scheduler.next_attempt(), {"device": Device("n", "0"), "pid": 1})
    scheduler.ended(attempt, Failure(kind, "exited with code 1"))
    assert bool(scheduler.next_attempt()) == again
