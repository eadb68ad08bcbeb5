import csv
import json
import subprocess
import sys

import pytest

SPACE = """
name: small
seeds: 2
quick:
  model.width: 0.125
  train.image_size: 64
  train.epochs: 3
  train.batch: 8
  train.micro_batch: 4
  train.validate_every: 1
  train.precision: fp32
settings:
  data.simulated: {train: 32, val: 8, test: 8}
  resources.threads: 1
"""


class Sweep:
    """The real command, in a folder of its own."""

    def __init__(self, folder, factors=""):
        self.folder, self.workspace = folder, folder / "runs"
        folder.mkdir(exist_ok=True)
        self.write(factors)
        self.prefix = []

    def write(self, factors):
        (self.folder / "small.yaml").write_text(SPACE + factors)

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "orchestrator.sweep", "small.yaml", "--address", "local"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*self.prefix, *command, *arguments]
        return subprocess.Popen(command, cwd=self.folder, **pipes, **options)

    def run(self, *arguments, code=0):
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=600)
        assert process.returncode == code, output + errors
        return output, errors

    def trials(self, name="small-demo"):
        study = json.loads((self.workspace / "studies" / f"{name}.json").read_text())
        return {(trial["variant"], trial["seed"]): trial for trial in study["trials"]}

    def weights(self, variant="baseline", seed=0, name="small-demo"):
        identity = self.trials(name)[variant, seed]["identity"]
        return self.workspace / "trials" / identity / "weights.safetensors"

    def results(self):
        with (self.workspace / "reports/small-demo/results.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def mlflow(self):
        from mlflow import MlflowClient

        uri = f"sqlite:///{self.workspace / 'mlflow.db'}"
        return MlflowClient(uri, uri)

    def runs(self, name="small-demo"):
        client = self.mlflow()
        return client.search_runs([client.get_experiment_by_name(name).experiment_id])


@pytest.fixture(scope="session")
def new_sweep(tmp_path_factory):
    return lambda factors="": Sweep(tmp_path_factory.mktemp("sweep"), factors)
