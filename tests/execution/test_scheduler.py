"""Orders of events that are too rare to arrange on a real cluster."""

from collections import deque

from benchmarks.scheduling import StandIn
from orchestrator.execution.failures import Failure
from orchestrator.execution.health import Device
from orchestrator.execution.placement import Placement
from orchestrator.execution.scheduler import Scheduler
from orchestrator.storage.backend import Storage


class Tasks:
    def __init__(self, *names):
        self.left = deque(StandIn(identity=name, seed=0, during=print) for name in names)

    def next_task(self):
        return self.left.popleft() if self.left else None

    def backlog(self):
        return len(self.left)

    def ignore(self, *news):
        pass

    started = postponed = ended = tell = ignore


def test_two_failed_trials_do_not_hold_the_gpu_that_the_other_seeks(tmp_path):
    scheduler = Scheduler(Tasks("a", "b"), Placement(2, 1, 1, 1.0), Storage.at(str(tmp_path)))
    scheduler.watch([{"NodeID": "n", "NodeManagerAddress": "n", "Resources": {"CPU": 2, "GPU": 2}}])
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
