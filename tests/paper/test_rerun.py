"""A report's copy of the study reaches the same trials when the originals are gone."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from orchestrator import api, sweep
from orchestrator.confidential import is_confidential, masked
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.reporting.files import write_report
from orchestrator.runner.rerun import keep_copy
from orchestrator.study.record import Rerun
from orchestrator.trainers.programs.predictions import exported

TOKEN = "hf_" + "aB3" * 11
TRAIN = """
import json, sys
from pathlib import Path
sys.path.append("../common")
import near

def main(trial):
    score = near.BONUS + json.loads(Path("conf/gain.json").read_text()) * trial.settings["rate"]
    return {"score": score + trial.seed**2 * trial.settings["rate"] / 99, "test/score": -score}
"""
PROGRAM = {
    "project/train.py": TRAIN,
    "project/conf/gain.json": "2",
    "project/unused.py": "",
    "common/near.py": "BONUS = 1",
    "project/study.yaml": """# Kept as written.
trainer: {kind: function, call: "train:main"}
metric: score
settings: {rate: 1}
factors: {rate: {usual: {}, high: {rate: 3}, middle: {rate: 2}}}
""",
}
GATE = """
import torch
from pathlib import Path
from knobs import GAIN

class Gate(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = GAIN * float((Path(__file__).parent / "gain.csv").read_text())

    def forward(self, x):
        return x * self.gain
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def planned(command, folder, copy):
    """Each variant's trial as that command plans it there, and the copy that its sweep keeps."""
    with chdir(folder):
        options = vars(sweep.arguments(shlex.split(command)))
        study = options.pop("space")
        options = {k: v for k, v in options.items() if k not in ("cluster", "json", "dry_run")}
        with api._prepared(study, options | {"address": "local", "output": io.StringIO()}) as whole:
            (own,) = whole.prepared
            tasks = {c.record.name: own.trainer.task(c, 0, c.epochs).identity for c in own.grid}
            return (own.plan.name, own.trials, tasks), keep_copy(own, copy)


def rerun(tmp_path, files, folder, command):
    """Gives the copy's record and its folder, once it has planned the same trials alone."""
    write(tmp_path / "mine", files)
    before, kept = planned(command, tmp_path / "mine" / folder, tmp_path / "copy")
    shutil.rmtree(tmp_path / "mine")
    again = kept.command.removeprefix("python -m orchestrator.sweep ")
    assert planned(again, tmp_path / "copy" / kept.folder, tmp_path / "next")[0] == before
    return kept, tmp_path / "copy" / kept.folder


@pytest.mark.parametrize(
    ("folder", "path"), [("project", "study.yaml"), (".", "project/study.yaml")]
)
def test_a_programs_copy_plans_the_same_trials(tmp_path, folder, path):
    kept, copy = rerun(tmp_path, PROGRAM, folder, f"{path} --seeds 2 --name 'x' --set more=[1]")
    assert kept.files == sorted(PROGRAM.keys() - {"project/unused.py"}) and not kept.lacks
    assert (copy / "study.yaml").read_text() == PROGRAM["project/study.yaml"]


def test_a_function_from_the_current_folder_comes_too(tmp_path):
    files = {"studies/a.yaml": PROGRAM["project/study.yaml"], "train.py": "def main(trial): ..."}
    rerun(tmp_path, files, ".", "studies/a.yaml")


@pytest.mark.slow
@pytest.mark.engine
def test_a_detectors_copy_has_its_blocks_and_files_but_not_the_dataset(tmp_path):
    scenes = load_dataset(DataOptions(simulated={"train": 4, "val": 2, "test": 0}), tmp_path / "c")
    data = Path(exported(scenes, tmp_path / "c"))
    gate = {"model.attention": [{"kind": "my.gates:Gate", "at": 2}]}
    study = {
        "quick": {"model.width": 0.125, "train.image_size": 64},
        "settings": {"data.path": os.path.relpath(data, tmp_path / "mine/studies")},
        "factors": {"gate": {"no": {}, "yes": gate}},
    }
    study["settings"] |= {"model.config": "cfg/small.yaml", "data.duplicates": "keep"}
    files = {
        "studies/a.yaml": json.dumps(study),
        "studies/cfg/small.yaml": (Path(__file__).parents[1] / "models/small.yaml").read_text(),
        "hyp.yaml": "lr0: 0.002",
        **{"my/gates.py": GATE, "my/gain.csv": "3", "my/photos.zip": "", "knobs.py": "GAIN = 2"},
    }
    kept, copy = rerun(tmp_path, files, ".", "studies/a.yaml --quick --set train.recipe=hyp.yaml")
    assert (copy / "a.yaml").read_text() == files["studies/a.yaml"]
    assert len(kept.files) == 6 and list(kept.lacks) == [str(data)] and str(data) in kept.command


def test_secrets_and_data_are_named_and_left_out(tmp_path):
    private = {
        ".env": "A=1",
        "conf/logger.yaml": "wandb:\n  api_key: 0a1b2c3d4e5f",
        "hub.py": f"login('{TOKEN}')",
        "rows.csv": "1,2",
        "data/train.json": "[]",
        "start.pt": "weights",
    }
    shared = {"classes.txt": "ship", "conf/net.yaml": "depth: 2", "data/load.py": ""}
    names = [name for name in private | shared if not name.endswith(".py")]
    study = PROGRAM["project/study.yaml"].replace("{rate: 1}", "{rate: 1, password: hunter22}")
    files = {"train.py": f"import hub, data.load\nFILES = {names}\ndef main(trial): ..."}
    write(tmp_path / "mine", files | private | shared | {"study.yaml": study})
    _, kept = planned("study.yaml --set api_key=abc123def456", tmp_path / "mine", tmp_path / "copy")
    assert set(kept.files) == {"study.yaml", "train.py", *shared} and set(private) < set(kept.lacks)
    everything = [kept.command, *((tmp_path / "copy" / name).read_text() for name in kept.files)]
    assert not [text for text in everything if "hunter22" in text or "abc123" in text]


@pytest.mark.parametrize(
    "text",
    [
        "export WANDB_API_KEY=9f8e7d6c5b4a",
        '{"password": "9f8e7d6c5b4a"}',
        "uri: postgresql://me:9f8e7d6c5b4a@db/runs",
        "run: [python, train.py, --hf-token, 9f8e7d6c5b4a]",
        "AWS_SECRET_ACCESS_KEY = '9f8e7d6c5b4a'",
    ],
)
def test_secrets_are_recognised_as_people_write_them(text):
    assert is_confidential("a.yaml", text.encode())
    assert masked(text) == text.replace("9f8e7d6c5b4a", "***")


@pytest.mark.parametrize(
    "text",
    [
        "token = tokens1[index2]",
        "password = getpass()",
        "api_key = os.environ['API_KEY1']",
        "pad_token = '<|endoftext|>'",
        "url = 'rtsp://user:password@camera'",
        "cls_token = nn.Parameter(torch.zeros(1, 1, 768))",
    ],
)
def test_ordinary_code_is_not_taken_for_a_secret(text):
    assert not is_confidential("tokenizer.py", text.encode())


def test_a_new_report_drops_its_own_stale_files_and_keeps_the_users(make_study, workspace):
    study, source = make_study({"a": [0.3]}), workspace.study_copy("study")
    write(source, {"a.yaml": "", "old.py": ""})
    study.rerun = Rerun(command="", files=["a.yaml", "old.py"])
    folder = write_report(study, workspace) / "rerun"
    write(folder, {"runs/mine": ""})
    study.rerun.files.pop()
    write_report(study, workspace)
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["a.yaml", "runs"]


@pytest.mark.slow
@pytest.mark.engine
def test_a_coauthor_reruns_the_printed_command_and_asks_for_test_scores(tmp_path):
    def run(command, folder):
        words = [sys.executable, *shlex.split(command)[1:]]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return api.load("study", folder / "runs")

    write(tmp_path / "mine", PROGRAM)
    first = run("python -m orchestrator.sweep study.yaml --seeds 2", tmp_path / "mine/project")
    assert first.results["test/score"].null_count == 2
    asked = api.load("study", first.workspace, test="middle")
    assert set(asked.results["test/score"].to_pylist()) == {-3, -5, -7} and asked.champion == "high"
    sent = shutil.copytree(first.report.parent, tmp_path / "sent")
    shutil.rmtree(tmp_path / "mine")
    change, command = json.loads((sent / "summary.json").read_text())["rerun"].splitlines()
    assert command in (sent / "report.html").read_text()
    second = run(command, sent / shlex.split(change)[1])
    columns = ["variant", "seed", "identity", "score"]
    assert second.results.select(columns) == first.results.select(columns)
    assert not any(second.results["reused"].to_pylist())


@pytest.mark.slow
def test_a_secret_setting_reaches_the_program_and_neither_mlflow_nor_the_report(tmp_path):
    program = "def main(trial): return {'score': len(trial.settings['api_key'])}"
    study = "{trainer: {kind: function, call: 'train:main'}, metric: score, seeds: 1, settings: "
    write(tmp_path, {"train.py": program, "study.yaml": study + "{api_key: 9f8e7d6c5b4a}}"})
    command = [sys.executable, "-m", "orchestrator.sweep", "study.yaml"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert api.load("study", tmp_path / "runs").results["score"].to_pylist() == [12]
    files = filter(Path.is_file, (tmp_path / "runs").rglob("*"))
    assert [path.name for path in files if b"9f8e7d6c5b4a" in path.read_bytes()] == ["study.json"]
