"""A user's module, from the sweep to a model that is used after the module has changed."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from nets.errors import InputError
from orchestrator import evaluate, export, predict, register

pytestmark = [pytest.mark.slow, pytest.mark.engine]
GATE = """
import torch
from knobs import GAIN

class Gate(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()

    def forward(self, x):
        return x * GAIN
"""
FACTORS = """
factors:
  attention:
    none: {}
    own: {model.attention: [{kind: "nets.gates:Gate", at: head.p3}]}
"""
TROUBLE = """\
    crashes: {model.attention: [{kind: "nets.broken:Gate", at: head.p3}]}
    raises: {model.attention: [{kind: "mine:Broken", at: 76}]}
    diverges: {train.lr: 1.0e+30}
"""
BROKEN = """
import torch
class Broken(torch.nn.Identity):
    def forward(self, x):
        if self.training and len(x) == 4 or torch.is_inference_mode_enabled():
            raise RuntimeError("my bug")
        return x
"""
MODEL = "models:/small-demo@own"


@pytest.fixture(scope="module")
def trained(new_sweep):
    """In a folder with the user's own `nets/`, `gan/` and `yaml.py`. `knobs.py` is then edited."""
    sweep = new_sweep(FACTORS)
    files = {"nets/gates.py": GATE, "knobs.py": "GAIN = 2.0", "yaml.py": "raise SystemExit(9)"}
    for name, text in (files | {"nets/__init__.py": "", "gan/__init__.py": ""}).items():
        (sweep.folder / name).parent.mkdir(exist_ok=True)
        (sweep.folder / name).write_text(text)
    sweep.run("--seeds=1")
    sweep.first = sweep.trials()
    sweep.file = sweep.weights("own")
    (sweep.folder / "knobs.py").write_text("GAIN = -50.0")
    run_id = sweep.first["own", 0]["run_id"]
    register.main(["small-demo", "--run", run_id, "--alias=own", f"--workspace={sweep.workspace}"])
    return sweep


@pytest.fixture
def boxes(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save("a.png")

    def run(model, workspace=trained.workspace):
        options = ["--confidence=0.001", "--precision=fp32", f"--workspace={workspace}"]
        out = tmp_path / "boxes.json"
        predict.main([str(model), str(tmp_path / "a.png"), f"--out={out}", *options])
        return json.loads(out.read_text())

    return run


def test_a_model_runs_the_code_that_trained_it(trained, boxes, monkeypatch, capsys, tmp_path):
    wanted = boxes(MODEL)
    assert wanted and boxes(f"runs:/{trained.first['own', 0]['run_id']}") == wanted
    assert boxes(trained.file, workspace=tmp_path) == wanted
    assert boxes(shutil.copytree(trained.file.parent, tmp_path / "sent")) == wanted
    monkeypatch.chdir(trained.folder)
    assert boxes(MODEL) == wanted
    capsys.readouterr()
    evaluate.main([MODEL, "--set=data.simulated.val=8", "--precision=fp32", "--json"])
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert metrics.items() <= trained.first["own", 0]["metrics"].items()


def test_a_bare_file_runs_no_code_but_the_user_s_unchanged_own(
    trained, boxes, tmp_path, monkeypatch
):
    wanted, file = (
        boxes(MODEL),
        shutil.copytree(trained.file.parent, tmp_path / "sent") / trained.file.name,
    )
    with pytest.raises(InputError, match=r"knobs\.py, and it is not in this folder"):
        boxes(file)
    with pytest.raises(InputError, match="holds no code"):
        export.main([str(file), "--out=model.onnx"])
    shutil.copytree(trained.folder / "nets", tmp_path / "nets")
    (tmp_path / "knobs.py").write_text("raise SystemExit('It was run.')")
    with pytest.raises(InputError, match=r"knobs\.py has been edited"):
        boxes(file)
    (tmp_path / "knobs.py").write_text("GAIN = 2.0")
    assert boxes(file) == wanted


@pytest.fixture(scope="module")
def again(trained):
    """The sweep after the edit, with three more variants that fail."""
    (trained.folder / "mine.py").write_text(BROKEN)
    (trained.folder / "nets/broken.py").write_text(
        GATE.replace("x * GAIN", "x * (1 // (len(x) - 4))")
    )
    trained.write(FACTORS + TROUBLE)
    trained.run("--seeds=1", "--set=train.validate_every=2", code=1)
    return trained


def test_an_edit_retrains_its_own_trials(again):
    now = again.trials()
    assert now["none", 0]["reused"] and not now["own", 0]["reused"]
    assert now["own", 0]["identity"] != again.first["own", 0]["identity"]


def test_failures_are_rows_and_name_the_user_s_lines(again):
    statuses = {row["variant"]: row["status"] for row in again.results()}
    failed = dict.fromkeys(["crashes", "raises", "diverges"], "failed")
    assert statuses == {"none": "finished", "own": "finished"} | failed
    assert "nets/broken.py, line 10: ZeroDivisionError" in again.trials()["crashes", 0]["error"]
    assert "my bug" in again.trials()["raises", 0]["error"]
    assert "diverged" in again.trials()["diverges", 0]["error"]
    assert [run.info.status for run in again.runs()].count("FAILED") == 3

    gate = again.folder / "nets/gates.py"
    gate.write_text(GATE.replace("super().__init__()", "self.size = {}['size']"))
    assert "nets/gates.py, line 7: KeyError" in again.run("--dry-run", code=2)[1]


def test_every_command_starts_beside_a_user_s_nets(trained):
    for name in ("data", "report", "register", "synthesize", "cluster", "ui", "export"):
        command = [sys.executable, "-m", f"orchestrator.{name}", "--help"]
        subprocess.run(command, cwd=trained.folder, check=True, capture_output=True)
