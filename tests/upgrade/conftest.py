"""Workspaces made by the code of an earlier release, which is taken from the git history."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "aec2970"  # 0.3.0


class Project:
    """A folder in which both releases run their commands."""

    def __init__(self, folder, release):
        self.folder, self.release, self.trials = folder, release, folder / "runs/trials"

    def start(self, name, *arguments, old=False):
        variables = os.environ | ({"PYTHONPATH": str(self.release)} if old else {})
        words = [sys.executable, "-m", f"orchestrator.{name}", *map(str, arguments)]
        words += ["--address=local"] * (name in ("sweep", "synthesize"))
        # The upgrade step that keeps the moving average that `sprint` had.
        words += ["--set=train.ema_reach=null"] * (name == "sweep" and not old)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(words, cwd=self.folder, env=variables, **pipes)

    def run(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        output = process.communicate(timeout=900)[0]
        assert process.returncode == code, output
        return output

    def study(self, name):
        return json.loads((self.folder / f"runs/studies/{name}.json").read_text())

    def stored(self):
        """Each trial's epochs, with their timings, which no second training would repeat."""
        results = self.trials.glob("*/result.json")
        return {path.parent.name: json.loads(path.read_text())["history"] for path in results}

    def weights(self):
        return {path: path.read_bytes() for path in self.trials.glob("*/weights.safetensors")}


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    release, root = tmp_path_factory.mktemp("release"), Path(__file__).parents[2]
    archive = subprocess.run(["git", "-C", root, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with its history")
    subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
    return lambda: Project(tmp_path_factory.mktemp("project"), release)
