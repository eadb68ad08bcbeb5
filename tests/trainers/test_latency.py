from types import SimpleNamespace

from orchestrator.trainers.contract import Hardware
from orchestrator.trainers.latency import Timed, add_latencies
from orchestrator.workspace import Workspace


def test_a_passing_load_slows_no_variant(tmp_path):
    times = iter([9.0, 3.5, 2.0, 3.0, 2.5, 8.0])  # Two models, in turns.

    def timed():
        return {"latency_ms": (time := next(times)), "fps": 1000 / time}

    variants = [Timed(SimpleNamespace(cost={}), [key], timed) for key in "ab"]
    study, hardware = SimpleNamespace(notes=[]), Hardware("CPU", False, "fp32")
    add_latencies(variants, study, hardware, Workspace(tmp_path), lambda work: work())
    assert [each.record.cost["latency_ms"] for each in variants] == [2.0, 3.0]
