"""What the rest of the product relies on, for every trainer."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import psutil
import pytest
from huggingface_hub import try_to_load_from_cache

from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.parts import NO_DATA
from orchestrator.release import ROOT
from orchestrator.runner import variants
from orchestrator.runner.trainers import Trainers
from orchestrator.storage.backend import Storage
from orchestrator.study.record import Variant
from orchestrator.trainers import KINDS, read_plan
from orchestrator.trainers.contract import Context, Hardware
from orchestrator.workspace import Workspace
from tests.programs.conftest import alive, wait_for

SCENES = {"data.simulated": {"train": 8, "val": 4, "test": 4}}
TOY = {
    "metric": "score",
    "settings": {"rate": 1},
    "factors": {"rate": {"usual": {}, "high": {"rate": 2}}},
}
STUDIES = {
    "detector": {
        "quick": {
            "model.width": 0.125,
            "train.image_size": 64,
            "train.epochs": 3,
            "train.batch": 4,
        },
        "factors": {"loss": {"ciou": {}, "iou": {"loss.box": "iou"}}},
    },
    "consingan": {
        "quick": {"gan.stages": 3, "gan.iterations": 4, "gan.size": 24, "gan.coarsest": 14}
        | {"gan.filters": 8, "synthetic.sources": 2},
        "factors": {"rate": {"usual": {}, "low": {"gan.lr": 0.0001}}},
    },
    "command": TOY
    | {"trainer": {"kind": "command", "run": ["python", "toy.py", "{rate}", "{seed}", "{out}"]}},
    "function": TOY | {"trainer": {"kind": "function", "call": "toy:main"}},
    "ultralytics": {
        "trainer": {"kind": "ultralytics", "python": os.getenv("ORCHESTRATOR_TEST_ULTRALYTICS")},
        "quick": {"model": str(ROOT / "examples/ultralytics/plain.yaml")}
        | {"imgsz": 64, "epochs": 3, "batch": 4},
        "factors": {"rate": {"usual": {}, "high": {"lr0": 0.02}}},
    },
}


class Interrupted(Exception):
    pass


MARKS = {
    "ultralytics": [
        pytest.mark.slow,
        pytest.mark.skipif(
            not STUDIES["ultralytics"]["trainer"]["python"],
            reason="ORCHESTRATOR_TEST_ULTRALYTICS names no interpreter",
        ),
    ]
}


@pytest.fixture(params=[pytest.param(kind, marks=MARKS.get(kind, ())) for kind in KINDS])
def start(request, tmp_path, monkeypatch):
    """Gives the trainer's configurations and context, in a workspace of that name."""
    # SIFID needs weights that would have to be downloaded, so a plain distance takes its place.
    monkeypatch.setattr("orchestrator.trainers.consingan.generators.stored_stem", lambda _: {})
    monkeypatch.setattr(
        "orchestrator.trainers.consingan.generators.sifid",
        lambda a, b, *_: float((a - b).abs().mean()),
    )
    monkeypatch.setattr("orchestrator.trainers.consingan.generators.SMALLEST_SIDE", 1)

    shutil.copy(Path(__file__).parent / "toy" / "toy.py", tmp_path)
    monkeypatch.chdir(tmp_path)

    def make(name="runs"):
        kind, workspace = request.param, Workspace(tmp_path / name)
        plan = read_plan({"trainer": {"kind": kind}, "settings": SCENES} | STUDIES[kind])
        dataset = load_dataset(plan.base.data, workspace.datasets) if plan.has_data else NO_DATA
        trainer = Trainers(plan, dataset, Hardware("CPU", False, "fp32"), workspace)
        context = Context(dataset, workspace, Storage.at(str(workspace.root)))
        return trainer, variants.grid(trainer), context

    return make


def whole(configuration, seed=0):
    return configuration.task(seed, configuration.epochs)


def run(task, context, report=lambda report: None):
    task.prepare(context)
    pickle.loads(pickle.dumps(task)).run(context, report)
    return task.result(context)


def test_identities_follow_the_variant_and_the_seed_and_nothing_else(start):
    found = [[whole(c, seed).identity for c in start(name)[1] for seed in (0, 1)] for name in "ab"]
    assert found[0] == found[1] and len(set(found[0])) == 4


def test_a_task_gives_its_metrics_and_is_not_trained_twice(start):
    trainer, (baseline, _), context = start()
    task, reports = whole(baseline), []
    assert not task.is_done(task.result(context)) and not task.metrics(task.result(context))
    result = run(task, context, reports.append)
    assert task.is_done(result) and result.seconds > 0 and not result.diverged
    assert trainer.plan.metric in task.metrics(result)
    assert trainer.plan.metric in {metric.name for metric in trainer.metrics}
    assert any("epochs" in each or "part" in each for each in reports)
    assert all(part.task.is_done(part.task.result(context)) for part in task.parts())
    assert run(task, context) == result
    assert baseline.needs().memory > 0 and trainer.summary([baseline])


def test_a_variant_is_put_into_words_from_its_record(start):
    trainer, grid, _ = start()
    records = [Variant.model_validate_json(each.record.model_dump_json()) for each in grid]
    first, second = (resolve_name(KINDS[each.trainer].description)(each) for each in records)
    assert first.subject() in " ".join(first.training()) and len(first.subject()) > 10
    (change,) = second.changes(first)
    assert re.search(r"IoU box loss|rate (= 2|of 0\.0)", change)
    assert not first.changes(first) and trainer.libraries(grid)


def test_an_interrupted_task_ends_as_an_undisturbed_one(start):
    def interrupt(report):
        if report.get("epochs", 0) >= 1 or "part" in report:
            raise Interrupted

    (_, (baseline, _), context), other = start(), start("other")[2]
    task = whole(baseline)
    with pytest.raises(Interrupted):
        run(task, context, interrupt)
    assert not task.is_done(task.result(context))
    assert task.metrics(run(task, context)) == task.metrics(run(task, other))


def test_a_result_reaches_the_workspace_from_another_storage(start, tmp_path):
    _, (baseline, _), context = start()
    context = replace(context, storage=Storage.at(str(tmp_path / "shared")))
    metrics = whole(baseline).metrics(run(whole(baseline), context))
    shutil.rmtree(tmp_path / "shared/trials")
    assert metrics and whole(baseline).metrics(whole(baseline).result(context)) == metrics


def test_a_task_is_opened_without_pytorch(start):
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); print('torch' in sys.modules)"
    task = pickle.dumps(whole(start()[1][0]))
    assert subprocess.check_output([sys.executable, "-c", script], input=task) == b"False\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=pytest.mark.engine if kind == "command" else MARKS.get(kind, ()))
        for kind in KINDS
    ],
)
def test_a_killed_sweep_goes_on_and_a_repeat_trains_nothing(kind, tmp_path):
    study = {"trainer": {"kind": kind}, "settings": SCENES, "seeds": 2} | STUDIES[kind]
    if kind == "consingan":
        if not try_to_load_from_cache("timm/inception_v3.tv_in1k", "model.safetensors"):
            pytest.skip("Inception-v3's weights have not been downloaded")
        study["quick"] = study["quick"] | {"gan.size": 48}
    shutil.copy(Path(__file__).parent / "toy" / "toy.py", tmp_path)
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    command = [sys.executable, "-m", "orchestrator.sweep", "study.yaml", "--address", "local"]

    def trials():
        files = tmp_path.glob("runs/studies/study*.json")
        records = [json.loads(file.read_text()) for file in files if "gans" not in file.name]
        return [trial for record in records for trial in record["trials"]]

    def results():
        """The finished ones. A GAN trial has none of its own, only its parts'."""
        paths = tmp_path.glob("runs/trials/*/result.json")
        return {p: p.stat().st_mtime_ns for p in paths if json.loads(p.read_text())["scores"]}

    def sweep():
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert [trial["status"] for trial in trials()] == ["finished"] * 4

    stalling = os.environ | {"TOY_STALLS": "1"}
    with subprocess.Popen(command, cwd=tmp_path, env=stalling, stdout=subprocess.DEVNULL) as driver:
        states = {"finished", "running"}
        wait_for(lambda: driver.poll() or states <= {each["status"] for each in trials()}, 900)
        family = [each.pid for each in psutil.Process(driver.pid).children(recursive=True)]
        driver.kill()
    wait_for(lambda: not alive(family))
    kept = results()
    sweep()
    every = results()
    assert kept and kept.items() < every.items()
    sweep()
    assert results() == every and all(trial["reused"] for trial in trials())
