import json
import math
import time
from contextlib import suppress

import psutil
import pytest

from tests.runner.conftest import Sweep

EPOCHS = 5
PASSES_PER_EPOCH = 8
GATE = """
import os
import time
from pathlib import Path

import torch

FOLDER = Path({folder!r})


class Gate(torch.nn.Identity):
    '''Changes nothing, but holds training at the pass that the file `gate` names.'''

    passes = 0

    def forward(self, x):
        if self.training and not x.is_meta and torch.is_grad_enabled():
            self.passes += 1
            with (FOLDER / "passes").open("a") as file:
                file.write(".")
            if (FOLDER / "hungry").exists():
                raise torch.OutOfMemoryError("CUDA out of memory")
            gate = FOLDER / "gate"
            if gate.exists() and gate.read_text() == str(self.passes):
                (FOLDER / f"held-{{os.getpid()}}").touch()
                while gate.exists():
                    time.sleep(0.05)
        return x
"""


class Gated(Sweep):
    """A one-trial sweep that can be held at an exact step, so that no fault depends on timing."""

    def __init__(self, folder):
        super().__init__(folder, '  model.attention: [{kind: "gated:Gate", at: 76}]\n')
        (folder / "gated.py").write_text(GATE.format(folder=str(folder)))
        self.processes = []

    def start(self, *arguments, **options):
        fixed = ["--seeds", "1", "--set", f"train.epochs={EPOCHS}"]
        self.processes.append(process := super().start(*fixed, *arguments, **options))
        return process

    def close_gate(self, workers=1):
        """From now on, a worker stops halfway through the second epoch that it trains."""
        (self.folder / "gate").write_text(str(3 * PASSES_PER_EPOCH // 2 // workers))

    def open_gate(self):
        (self.folder / "gate").unlink(missing_ok=True)

    def wait_for(self, condition):
        deadline = time.monotonic() + 400
        while not (found := condition()):
            assert any(each.poll() is None for each in self.processes), self.said()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return found

    def said(self):
        return "".join(self.processes[-1].communicate())

    def held(self, workers=1):
        """The workers, once they have reached the gate."""
        self.wait_for(lambda: len(list(self.folder.glob("held-*"))) == workers)
        marks = list(self.folder.glob("held-*"))
        for mark in marks:
            mark.unlink()
        return [psutil.Process(int(mark.name.removeprefix("held-"))) for mark in marks]

    def finish(self, process, code=0):
        self.open_gate()
        output, errors = process.communicate(timeout=600)
        assert process.returncode == code and "Traceback" not in errors, output + errors
        return output + errors

    def running_runs(self, client=None):
        if not (client or (self.workspace / "mlflow.db").exists()):
            return 0
        client = client or self.mlflow()
        experiments = [each.experiment_id for each in client.search_experiments()]
        return len(client.search_runs(experiments, "attributes.status = 'RUNNING'"))

    def epochs_trained(self):
        return (self.folder / "passes").stat().st_size / PASSES_PER_EPOCH

    def trial_folder(self):
        (folder,) = (self.workspace / "trials").iterdir()
        return folder

    def outcome(self, name="small-demo", client=None):
        """All that must not depend on faults. Also checks that nothing is left over."""
        from safetensors.numpy import load_file

        client, trial = client or self.mlflow(), self.trials(name)["baseline", 0]
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        assert "RUNNING" not in {run.info.status for run in runs}
        run = client.get_run(trial["run_id"])
        assert run.info.status == "FINISHED"
        files = {path.name for path in self.trial_folder().iterdir()} - {
            ".lock",
            "figures",
            "views",
        }
        scored = {"result.json", "matches.safetensors", "detections.parquet"}
        assert files == {*scored, "weights.safetensors", "code.zip"}
        assert not list(self.workspace.glob("studies/*.reserve"))
        points = {
            # MLflow lists them by time, and an epoch that is redone may be quicker than before.
            key: sorted(
                (each.step, each.value)
                for each in client.get_metric_history(run.info.run_id, key)
                if not math.isnan(each.value)  # It marks an interruption.
            )
            for key in run.data.metrics
            if key != "seconds" and not key.startswith("cost/")
        }
        assert [step for step, _ in points["loss"]] == list(range(1, EPOCHS + 1))
        weights = load_file(self.weights(name=name))
        result = json.loads((self.trial_folder() / "result.json").read_text())
        return {
            "weights": {key: value.tobytes() for key, value in weights.items()},
            "scores": result["scores"],
            "points": points,
        }

    @staticmethod
    def assert_ended(processes):
        left = psutil.wait_procs(processes, timeout=90)[1]
        assert [(each, each.parent()) for each in left if each.status() != "zombie"] == []

    def clean_up(self):
        self.open_gate()
        for process in self.processes:
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for each in psutil.Process(process.pid).children(recursive=True):
                        each.kill()
                process.kill()


@pytest.fixture
def sweep(tmp_path):
    yield (sweep := Gated(tmp_path))
    sweep.clean_up()


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    sweep = Gated(tmp_path_factory.mktemp("undisturbed"))
    sweep.run()
    assert sweep.epochs_trained() == EPOCHS
    return sweep.outcome()
