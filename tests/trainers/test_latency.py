from types import SimpleNamespace

from nets.config import ModelConfig
from nets.models.base import ModelSpec
from orchestrator.trainers.contract import Hardware
from orchestrator.trainers.detector import latency
from orchestrator.workspace import Workspace


def test_a_passing_load_slows_no_variant(tmp_path, monkeypatch):
    times = iter([9.0, 3.5, 2.0, 3.0, 2.5, 8.0])  # Two models, in turns.

    def timed(*arguments):
        return {"latency_ms": (time := next(times)), "fps": 1000 / time}

    monkeypatch.setattr(latency, "latency", timed)
    configs = [ModelConfig(arch="yolov7-tiny", width=width) for width in (0.0625, 0.125)]
    variants = [
        (SimpleNamespace(cost={}), ModelSpec(config=config, classes=("a",), image_size=32))
        for config in configs
    ]
    study, hardware = SimpleNamespace(notes=[]), Hardware("CPU", False, "fp32")
    latency.add_latencies(variants, study, hardware, Workspace(tmp_path), lambda work: work())
    assert [record.cost["latency_ms"] for record, _ in variants] == [2.0, 3.0]
