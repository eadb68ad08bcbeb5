from itertools import product

import numpy as np
import pytest

from orchestrator.study.record import Rerun, Split
from orchestrator.trainers import read_plan
from orchestrator.workspace import Workspace
from tests.analysis.conftest import make_study  # noqa: F401

FACTORS = {
    "attention": {"none": {}, "simam": {"model.attention": [{"kind": "simam", "at": 76}]}},
    "loss": {"ciou": {}, "siou": {"loss.box": "siou"}},
    "blocks": {"elan": {}, "c3": {"model.c3": "paper"}},
}
GAINS = {"simam": 0.02, "siou": 0.05, "c3": -0.03}
OTHERS = ("precision", "recall", "f1", "map50", "map75", "map_small", "map_medium", "map_large")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "runs")


@pytest.fixture
def crossed(make_study):  # noqa: F811
    """Makes a quick detector study of these factors, whose levels add their `GAINS`."""

    def make(factors=FACTORS, seeds=5, **fields):
        plan, random = read_plan({"factors": factors}), np.random.default_rng(0)
        levels = {"+".join(each): dict(zip(factors, each)) for each in product(*factors.values())}  # noqa: B905
        results = {
            name: 0.5
            + sum(GAINS.get(each, 0) for each in own.values())
            + random.normal(0, 0.002, seeds)
            for name, own in levels.items()
        }
        usual = {
            "factors": plan.factors,
            "trainer": "detector",
            "splits": {
                "train": Split(images=1200, boxes=3456, dropped=7),
                "val": Split(images=96, boxes=207),
            },
            "class_count": 3,
            "libraries": {"torch": "2.9.1"},
            "hardware": "the Ray cluster at head:6379, 2 nodes: 4 GPUs (NVIDIA A10, bf16)",
        }
        study = make_study(results, levels, **usual | fields)
        for index, variant in enumerate(study.variants):
            variant.settings = plan.settings(variant.levels).readable() | {
                "train.precision": "bf16"
            }
            variant.cost = {
                "parameters": 382164 + 98 * index,
                "gflops": 0.05354,
                "latency_ms": 3.96,
            }
        for trial in study.trials:
            score = trial.metrics["map50_95"]
            trial.metrics |= {name: score + random.uniform(0, 0.3) for name in OTHERS}
            trial.metrics["map75"] = 1 - score
        return study

    return make


@pytest.fixture
def tested(crossed):
    """As a sweep leaves it: the baseline's and the champion's test scores, and the rest aside."""
    study = crossed(test_images=50, rerun=Rerun(command="python -m orchestrator.sweep a.yaml"))
    for trial in study.trials:
        shown = trial.variant in (study.baseline, "simam+siou+elan")
        own = trial.metrics if shown else trial.withheld
        own["test/map50_95"] = 0.9 - trial.metrics["map50_95"]  # It would choose another.
    return study
