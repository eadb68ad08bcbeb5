import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from nets.errors import InputError
from nets.models.weights import save_model
from orchestrator.predict import main

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("project")


def predict(*arguments):
    main(["model.safetensors", "--out", "out.json", "--precision", "fp32", *arguments])
    return json.loads(Path("out.json").read_text())


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_results_images_and_labels_agree():
    results = predict("data", "--draw", "drawn", "--labels", "text", "--confidence", "0.001")
    assert {row["image_id"] for row in results} == {f"00{index}" for index in range(6)}
    assert {row["category_id"] for row in results} == {0, 1}
    assert Path("text/classes.txt").read_text() == "ship\n[buoy]\n"
    assert Image.open("drawn/001.jpg").size == (200, 40)
    text = np.loadtxt("text/001.txt") * [1, 200, 40, 200, 40]
    text[:, 1:3] -= text[:, 3:] / 2
    own = [[row["category_id"], *row["bbox"]] for row in results if row["image_id"] == "001"]
    np.testing.assert_allclose(text, own, atol=0.002)


def test_an_image_alone_gives_the_same_boxes_as_in_company():
    together = [row["bbox"] for row in predict("data") if row["image_id"] == "003"]
    alone = [row["bbox"] for row in predict("data/images/val/003.png")]
    assert alone
    np.testing.assert_allclose(alone, together, atol=0.05)


def test_confidence_is_the_given_else_the_stored_else_a_quarter(model, project, capsys):
    everything = predict("data", "--confidence", "0")
    assert predict("data") == [row for row in everything if row["score"] >= 0.02] != everything
    assert predict("data", "--confidence", "1") == []
    save_model(model, project / "model.safetensors")
    predict("data")
    assert "at 0.250 or more" in capsys.readouterr().out


def test_folders_as_users_have_them():
    Path("data/images/val/002.png").rename('data/судно "1".a.PNG')
    Path("data/._000.png").write_bytes(b"resource fork")
    Path("data/notes.txt").write_text("not an image")
    Path("data/loop").symlink_to(".")
    results = predict("data", "data/images/train/000.png", "--confidence", "0")
    names = {row["image_id"] for row in results}
    assert names == {"000", "001", "003", "004", "005", 'судно "1".a'}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.png", "missing.png: No such file"),
        ("empty", "holds no images"),
        ("data other", "both have the image_id '000'"),
        ("other --out other/000.jpg --overwrite", "overwrite this input"),
        ("other --out model.safetensors --overwrite", "overwrite this input"),
        ("other --draw empty/../other --overwrite", "overwrite this input"),
        ("other --out val.json", "add --overwrite"),
        ("other --labels other", "add --overwrite"),
        ("other --out empty", "plain file"),
        ("other --out val.json/out.json", "cannot be written"),
        ("other --out new/000.txt --labels new", "written twice"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, message):
    Path("empty").mkdir()
    Path("other").mkdir()
    shutil.copy("data/images/train/000.png", "other/000.jpg")
    Path("other/000.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    Path("val.json").write_text('{"images": []}')
    before = snapshot()
    with pytest.raises(InputError, match=message):
        predict(*arguments.split())
    assert snapshot() == before


def test_overwrite_replaces_earlier_labels():
    predict("data", "--labels", "text", "--confidence", "0")
    predict("data", "--labels", "text", "--confidence", "1", "--overwrite")
    assert Path("text/000.txt").read_text() == ""


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(InputError, match="no GPU"):
        predict("data", "--device", "cuda")


def test_a_corrupt_image_costs_neither_old_nor_new_results():
    earlier = predict("data")
    Path("data/cut.png").write_bytes(Path("data/images/train/000.png").read_bytes()[:500])
    with pytest.raises(InputError, match=r"(?s)cut\.png: corrupt.*out\.incomplete\.json"):
        predict("data")
    assert json.loads(Path("out.json").read_text()) == earlier
    assert json.loads(Path("out.incomplete.json").read_text()) == earlier


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("predict --help", {"numpy", "torch"}),
        ("evaluate --help", {"numpy", "torch"}),
        ("predict {0}/model.safetensors {0}/data --out {0}/out.json", {"mlflow", "ray", "timm"}),
    ],
)
def test_commands_import_only_what_they_need(project, command, unwanted):
    module, *arguments = (word.format(project) for word in command.split())
    line = [sys.executable, "-X", "importtime", "-m", f"orchestrator.{module}", *arguments]
    log = subprocess.run(line, cwd=ROOT, check=True, capture_output=True, text=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
    assert "orchestrator.cli" in imported
    assert not imported & unwanted
