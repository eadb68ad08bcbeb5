import os
import shutil

import pytest

from orchestrator.datasets.load import load_dataset
from orchestrator.release import ROOT
from orchestrator.runner import variants
from orchestrator.runner.trainers import Trainers
from orchestrator.storage.backend import Storage
from orchestrator.trainers import read_plan
from orchestrator.trainers.contract import Context, Hardware
from orchestrator.workspace import Workspace


@pytest.fixture(scope="session")
def python():
    if not (named := os.getenv("ORCHESTRATOR_TEST_ULTRALYTICS")):
        pytest.skip("ORCHESTRATOR_TEST_ULTRALYTICS names no interpreter")
    return named


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with the example's model files."""
    shutil.copytree(ROOT / "examples/ultralytics", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    return tmp_path / "project"


@pytest.fixture
def study(project):
    """Gives a small study's trainer, its configurations and their context."""

    def make(python, factors=None, **settings):
        small = {"model": "plain.yaml", "imgsz": 64, "epochs": 2, "batch": 4, "nbs": 4}
        scenes = {"data.simulated": {"train": 8, "val": 4, "test": 4}}
        content = {
            "trainer": {"kind": "ultralytics", "python": python},
            "settings": small | scenes | settings,
            "quick": {key: settings.get(key, small[key]) for key in ("imgsz", "epochs", "batch")},
        }
        plan = read_plan(content | ({"factors": factors} if factors else {}))
        workspace = Workspace(project.parent / "runs")
        dataset = load_dataset(plan.base.data, workspace.datasets)
        trainer = Trainers(plan, dataset, Hardware("CPU", False, "fp32"), workspace)
        context = Context(dataset, workspace, Storage.at(str(workspace.root)))
        return trainer, variants.grid(trainer), context

    return make
