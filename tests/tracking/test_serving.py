"""The registered model, in an environment that holds its requirements and nothing else."""

import base64
import json
import os
import subprocess
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import requests
from packaging.requirements import Requirement

from orchestrator.tracking.registry import resolve_model

CHAMPION = "models:/placement@champion"


def needed(lines):
    """The installed distributions that these requirements bring in."""
    found, seen, pending = {}, set(), [Requirement(line) for line in lines]
    while pending:
        wanted = pending.pop()
        distribution = metadata.distribution(wanted.name)
        found[distribution.name] = distribution
        for extra in {"", *wanted.extras}:
            if (distribution.name, extra) not in seen:
                seen.add((distribution.name, extra))
                further = map(Requirement, distribution.requires or [])
                pending += [
                    r for r in further if not r.marker or r.marker.evaluate({"extra": extra})
                ]
    return found.values()


@pytest.fixture
def elsewhere(tmp_path, workspace):
    """Makes that environment for the champion, with links for downloads. Gives its variables."""

    def make():
        folder = tmp_path / "elsewhere"
        venv.create(folder, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        package = resolve_model(workspace, CHAMPION).parents[1]
        for distribution in needed((package / "requirements.txt").read_text().splitlines()):
            for name in {file.parts[0] for file in distribution.files} - {".."}:
                if not (packages / name).is_symlink():
                    (packages / name).symlink_to(distribution.locate_file(name))
        for name in ("mlflow", "uvicorn"):
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec python -m {name} "$@"\n')
            (folder / "bin" / name).chmod(0o755)
        return os.environ | {
            "PYTHONPATH": "",
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.defpath}",
            "MLFLOW_TRACKING_URI": f"sqlite:///{workspace.mlflow_database}",
        }

    return make


def assert_same_boxes(answers, expected):
    for answer, rows in zip(answers, expected, strict=True):
        found = [[box[key] for key in ("x1", "y1", "x2", "y2", "score", "label")] for box in answer]
        assert len(found) > 0
        np.testing.assert_allclose(np.array(found)[:, :4], rows[:, :4], atol=0.02)
        np.testing.assert_allclose(np.array(found)[:, 4:], rows[:, 4:], atol=1e-4)
        assert all(box["name"] == ("ship", "pier (old)")[box["label"]] for box in answer)


@pytest.mark.slow
@pytest.mark.engine
def test_the_model_loads_without_the_checkout_or_the_users_module(
    sweep, make_weights, workspace, images, predicted, elsewhere, tmp_path, monkeypatch
):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "own_helper.py").write_text(
        "import xxhash  # installed here, and required by no library of the model's\n"
        "def swish(x): return x * x.sigmoid()\n"
    )
    (tmp_path / "own" / "own_gate.py").write_text(
        "import torch, own_helper\n"
        "class Gate(torch.nn.Module):\n"
        "    def __init__(self, channels): super().__init__()\n"
        "    def forward(self, x): return own_helper.swish(x)\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "own")
    study, _ = sweep({"own": [0.3]}, make_weights(attention=[{"kind": "own_gate:Gate", "at": 76}]))
    script = (
        "import importlib.util, json, pathlib, sys, mlflow, pandas\n"
        "assert not any(map(importlib.util.find_spec, ['nets', 'orchestrator', 'ray']))\n"
        "config = {'device': 'cpu', 'precision': 'fp32'}\n"
        f"model = mlflow.pyfunc.load_model('{CHAMPION}', model_config=config)\n"
        "files = [pathlib.Path(name).read_bytes() for name in sys.argv[1:]]\n"
        "boxes = list(model.predict(pandas.DataFrame({'image': files})).detections)\n"
        "print(json.dumps([boxes, model.metadata.metadata]))"
    )
    output = subprocess.check_output(["python", "-c", script, *images], env=elsewhere())
    boxes, facts = json.loads(output)
    options = ("--workspace", workspace.root, "--device", "cpu", "--precision", "fp32")
    assert_same_boxes(boxes, predicted(CHAMPION, *options))
    lineage = {"study": "placement", "identity": "own0", "dataset_digest": study.dataset_digest}
    assert facts.items() >= (lineage | {"confidence": 0.01, "image_size": 128}).items()
    assert not list(workspace.artifacts.rglob("*.pkl"))


@pytest.mark.slow
def test_mlflow_serves_the_boxes_of_predict(
    sweep, weights, images, predicted, elsewhere, port, start
):
    def ask(files, **params):
        records = [{"image": base64.b64encode(file).decode()} for file in files]
        body = {"dataframe_records": records, "params": params}
        return requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60)

    sweep({"none": [0.3]})
    serve = f"mlflow models serve -m {CHAMPION} --env-manager local -p {port}"
    start(serve.split(), port, env=elsewhere())
    files = [image.read_bytes() for image in images]
    answers = [row["detections"] for row in ask(files).json()["predictions"]]
    assert_same_boxes(answers, predicted(weights))
    assert ask(files, confidence=1.0).json()["predictions"] == [{"detections": []}] * 2
    refusal = ask([files[0], b"not an image"])
    assert (refusal.status_code, "Row 1" in refusal.text) == (400, True)


@pytest.mark.slow
def test_asking_for_a_gpu_that_is_not_there(sweep, elsewhere):
    sweep({"none": [0.3]})
    script = (
        f"import mlflow; mlflow.pyfunc.load_model('{CHAMPION}', model_config=dict(device='cuda'))"
    )
    variables = elsewhere() | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(["python", "-c", script], env=variables, capture_output=True, text=True)
    assert "PyTorch finds no GPU here. Use 'cpu'." in done.stderr
