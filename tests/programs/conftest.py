import io
import json
import pickle
import textwrap
import time
from dataclasses import replace

import psutil
import pytest

from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.parts import NO_DATA
from orchestrator.runner import variants
from orchestrator.runner.trainers import Trainers
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import TrialFiles
from orchestrator.study.plan import Overrides
from orchestrator.trainers import read_plan
from orchestrator.trainers.contract import Context, Hardware
from orchestrator.workspace import Workspace

HEAD = """
import json, os, sys, time
from pathlib import Path

SEED, OUT, ARGUMENTS = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]

def report(**row):
    with (OUT / "metrics.jsonl").open("a") as file:
        print(json.dumps(row), file=file)
"""
RUN = ["python", "train.py", "{seed}", "{out}"]


class Folder:
    """A study's folder, whose tasks run in this process."""

    def __init__(self, path):
        self.path, self.workspace = path, Workspace(path / "runs")
        self.study()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def script(self, body, name="train.py"):
        self.write({name: HEAD + textwrap.dedent(body)})

    def study(self, *arguments, run=RUN, options=(), **keys):
        trainer = {"kind": "command", "run": [*run, *arguments], **dict(options)}
        self.write({"study.yaml": json.dumps({"trainer": trainer, "metric": "score", **keys})})

    def plan(self, *sets):
        """Reads the files afresh, as a new sweep does. Gives the baseline's task."""
        plan, workspace = read_plan(self.path / "study.yaml", Overrides(sets)), self.workspace
        dataset = load_dataset(plan.base.data, workspace.datasets) if plan.has_data else NO_DATA
        self.trainer = Trainers(plan, dataset, Hardware("CPU", False, "fp32"), workspace)
        self.grid = variants.grid(self.trainer)
        self.context = Context(dataset, workspace, Storage.at(str(workspace.root)))
        return self.grid[0].task(0, self.grid[0].epochs)

    def summary(self):
        self.plan()
        return self.trainer.summary(self.grid)

    def run(self, task=None, report=lambda news: None, **context):
        """Gives the metrics."""
        task = task or self.plan()
        context = replace(self.context, **context)
        list(self.trainer.start(self.grid, context))
        self.files = TrialFiles.of(self.workspace, task.identity)
        task.prepare(context)
        pickle.loads(pickle.dumps(task)).run(context, report)
        self.result = task.result(context)
        return task.metrics(self.result)

    def sweep(self, **options):
        """The real thing, on Ray. Gives the study's record and what was printed."""
        import orchestrator
        from orchestrator.study.record import Study

        options |= {"workspace": self.workspace, "address": "local", "output": io.StringIO()}
        orchestrator.run(self.path / "study.yaml", **options)
        return Study.load(self.workspace, "study"), options["output"].getvalue()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "work" / "project")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def alive(pids):
    living = []
    for pid in pids:
        try:
            living += [pid] * (psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return living
