"""Whole studies, by the real commands."""

import json
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from orchestrator.datasets.export import exported_stems
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.release import ROOT
from orchestrator.study.record import Study
from orchestrator.trainers.programs.predictions import exported_images, splits
from orchestrator.workspace import Workspace

pytestmark = pytest.mark.slow
SCENES = {"train": 32, "val": 8, "test": 8}
CHAMPION = "models:/both-demo@champion"
SMALL = {"model": str(ROOT / "examples/ultralytics/plain.yaml"), "batch": 4, "nbs": 4}


def command(folder, name, *arguments, code=0):
    words = [sys.executable, "-m", f"orchestrator.{name}", *map(str, arguments)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


def sweep(folder, content):
    (folder / "study.yaml").write_text(json.dumps(content))
    command(folder, "sweep", "study.yaml", "--address", "local")
    return Study.load(Workspace(folder / "runs"), f"{content['name']}-demo")


@pytest.fixture(scope="module")
def both(python, tmp_path_factory):
    """Ultralytics, which trains long enough to find something, beside a detector that does not."""
    folder, trainer = tmp_path_factory.mktemp("both"), {"kind": "ultralytics", "python": python}
    detector = {"model.width": 0.125, "train.image_size": 64, "train.epochs": 1}
    content = {
        "name": "both",
        "seeds": 1,
        "settings": {"data.simulated": SCENES, "resources.threads": 1, **SMALL},
        "quick": detector | {"imgsz": 160, "epochs": 40, "batch": 4},
        "factors": {"model": {"tiny": {}, "plain": {"trainer": trainer, "warmup_epochs": 0}}},
    }
    study = sweep(folder, content)
    trial = next(each for each in study.trials if each.variant == "plain")
    dataset = load_dataset(DataOptions.model_validate({"simulated": SCENES}), folder / "cache")
    return folder, study, trial, dataset


def test_both_trainers_have_the_same_scores_and_costs(both):
    _, study, trial, _ = both
    assert [each.status for each in study.trials] == ["finished"] * 2
    assert trial.metrics["map50"] > 0.02 and "test/map50" in trial.metrics
    assert trial.metrics.keys() >= study.trials[0].metrics.keys()
    assert study.variants[0].cost.keys() == study.variants[1].cost.keys() >= {"latency_ms"}
    assert [row["epoch"] for row in trial.history] == list(range(1, 41))
    assert trial.history[-1]["map50"] == pytest.approx(trial.metrics["map50"], abs=0.01)


def test_the_score_is_that_of_pycocotools(both):
    folder, _, trial, dataset = both
    truth, coco = dataset.val.truth, COCO()
    stems = exported_stems(splits(dataset))["val"]
    boxes = np.hstack([truth.boxes[:, :2], truth.boxes[:, 2:] - truth.boxes[:, :2]]).tolist()
    coco.dataset = {
        "info": {},
        "images": [{"id": stem} for stem in stems],
        "categories": [{"id": index} for index in range(len(truth.classes))],
        "annotations": [
            {"id": at + 1, "image_id": stems[truth.image[at]], "bbox": box, "area": box[2] * box[3]}
            | {"category_id": int(truth.labels[at]), "iscrowd": int(truth.crowd[at])}
            for at, box in enumerate(boxes)
        ],
    }
    coco.createIndex()
    file = folder / "runs/trials" / trial.identity / "out/predictions.json"
    theirs = COCOeval(coco, coco.loadRes(str(file)), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = [trial.metrics[name] for name in ("map50_95", "map50", "map75")]
    assert ours == pytest.approx(theirs.stats[:3], abs=1e-9)


def test_the_champion_is_evaluated_as_its_trial_was(both):
    folder, _, trial, _ = both
    options = ("--set", f"data.simulated={json.dumps(SCENES)}", "--json", "--device", "cpu")
    scored = json.loads(command(folder, "evaluate", CHAMPION, "--split", "test", *options))
    for name in ("map50_95", "f1"):
        assert scored["metrics"][name] == pytest.approx(trial.metrics[f"test/{name}"], abs=1e-4)


def test_predict_and_the_served_model_find_the_same_boxes(both):
    folder, _, trial, dataset = both
    image = exported_images(dataset, folder / "cache", "val")[0]
    command(folder, "register", "both-demo", "--variant", "plain", "--alias", "chosen")
    options = ("--out", "boxes.json", "--confidence", 0.01)
    command(folder, "predict", f"runs:/{trial.run_id}", image, *options)
    predicted = [box["score"] for box in json.loads((folder / "boxes.json").read_text())]
    script = (
        "import json, pathlib, sys, mlflow, pandas\n"
        "sys.modules['orchestrator'] = sys.modules['torch'] = None\n"
        "mlflow.set_tracking_uri('sqlite:///runs/mlflow.db')\n"
        "model = mlflow.pyfunc.load_model('models:/both-demo@chosen')\n"
        "table = pandas.DataFrame({'image': [pathlib.Path(sys.argv[1]).read_bytes()]})\n"
        "print(json.dumps(model.predict(table, {'confidence': 0.01}).detections[0]))"
    )
    served = json.loads(subprocess.check_output([sys.executable, "-c", script, image], cwd=folder))
    assert predicted and predicted == pytest.approx([box["score"] for box in served], abs=1e-6)


def test_what_cannot_be_done_with_the_model_is_refused(both):
    folder, _, trial, _ = both
    own = folder / "runs/trials" / trial.identity
    assert "only its own tools" in command(folder, "export", own, "--out", "m.onnx", code=2)
    words = (own / "figures", "--out", "refused.json")
    assert "--python" in command(folder, "predict", own, *words, "--python", "absent", code=2)
    (folder / "downloaded").symlink_to(own)
    assert "runs code" in command(folder, "predict", "downloaded/last.pt", *words, code=2)


def test_halving_stops_the_losers(python, tmp_path):
    content = {
        "name": "rate",
        "seeds": 1,
        "trainer": {"kind": "ultralytics", "python": python},
        "settings": {"data.simulated": SCENES, "resources.threads": 1, "warmup_epochs": 0, **SMALL},
        "quick": {"imgsz": 96, "epochs": 9, "batch": 4},
        "search": {
            "trials": 4,
            "finalists": 1,
            "space": {"lr0": {"low": 1e-7, "high": 1e-2, "log": True}},
        },
    }
    searched = [each for each in sweep(tmp_path, content).trials if each.stage == "search"]
    stopped = [each for each in searched if each.status == "pruned"]
    assert stopped and all(0 < len(each.history) < 9 for each in stopped)
    assert all("map50_95" in row for each in searched for row in each.history)
