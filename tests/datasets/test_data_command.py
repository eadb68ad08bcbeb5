import json
import subprocess
import sys

import numpy as np
import pytest

from nets.errors import InputError
from nets.images import read_image
from orchestrator.datasets.load import survey
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.sheet import contact_sheet
from orchestrator.study.arguments import data_options


def data(*arguments, workspace):
    command = [sys.executable, "-m", "orchestrator.data", *arguments, "--workspace", workspace]
    return subprocess.run(command, capture_output=True, text=True)


def test_json_then_text_with_the_workspace_inside_the_dataset(files, root):
    items = files.items()
    files.yolo(root, items)
    audit = json.loads(data(root, "--json", workspace=root / "runs").stdout)
    assert list(audit)[:5] == ["images", "boxes", "classes", "splits", "problems"]
    assert (audit["images"], audit["boxes"]) == (9, sum(len(item.boxes) for item in items))
    text = data(root, "--set", "data.names=['[red]a', b, c]", workspace=root / "runs").stdout
    assert "Images: 9 " in text
    assert "[red]a" in text


def test_bad_input_exits_2(tmp_path):
    result = data(tmp_path / "absent", workspace=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: {tmp_path}/absent: no such folder")


def test_set_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets = ["data.groups=[a-z]+: (\\d)", "data.extra.x.path=x", "data.extra.x.classes={0: car}"]
    options = data_options("d", sets)
    assert (options.path, options.groups) == (str(tmp_path / "d"), "[a-z]+: (\\d)")
    assert (options.extra["x"].path, options.extra["x"].classes) == (
        str(tmp_path / "x"),
        {"0": "car"},
    )
    for wrong, cause in [
        ("data.subst=a", "Did you mean 'data.subset'"),
        ("train.epochs=1", "data.KEY=VALUE"),
        ("data.groups=(", "not a regular expression"),
        ("data.slices.val=a", "cannot name a slice"),
    ]:
        with pytest.raises(InputError, match=cause):
            data_options("d", [wrong])


def test_the_contact_sheet_has_coloured_boxes_on_grey_scenes(cache, tmp_path):
    contact_sheet(survey(DataOptions(), cache).splits, tmp_path / "sheet.jpg")
    assert (np.ptp(read_image(tmp_path / "sheet.jpg"), axis=2) > 60).sum() > 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts", "train"),
    [
        ("ssdd", (1160, 2587, 1), pytest.approx(365, abs=10)),
        ("dashcam", (606, 2716, 11), pytest.approx(424, abs=20)),
        ("exdark", (48, 166, 12), pytest.approx(34, abs=1)),
        ("bccd", (364, 4888, 3), pytest.approx(186, abs=2)),
    ],
)
def test_real_datasets(real_data, read, name, counts, train):
    audit = read(real_data / name).audit
    assert (audit["images"], audit["boxes"], len(audit["classes"])) == counts
    assert audit["splits"]["train"]["images"] == train


@pytest.mark.slow
def test_ssdd_is_the_same_as_coco_and_as_yolo(real_data, cache, read):
    ssdd = real_data / "ssdd"
    slices = {"inshore": str(ssdd / "splits/test_inshore.txt")}
    yolo = read(ssdd, duplicates="exact", slices=slices)
    assert [len(part) for part in (yolo.splits | yolo.sets).values()] == [916, 232, 46]
    ours, theirs = yolo.splits["val"].truth, read(ssdd / "val.json").splits["val"].truth
    assert (ours.names, ours.classes) == (theirs.names, theirs.classes)
    assert np.array_equal(ours.image, theirs.image)
    assert np.abs(ours.boxes - theirs.boxes).max() < 0.01
