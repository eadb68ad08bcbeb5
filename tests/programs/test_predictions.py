import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from nets.errors import InputError
from nets.evaluation.matches import Matches
from orchestrator.storage.detections import load_detections
from orchestrator.trainers.programs.predictions import read_predictions

SCENES = {"data.simulated": {"train": 4, "val": 4, "test": 3}}
CHEAT = """
    from PIL import Image
    root = Path(ARGUMENTS[0]).parent
    for split, name in (("val", "predictions.json"), ("test", "predictions-test.json")):
        boxes = []
        for image in sorted((root / "images" / split).iterdir()):
            width, height = Image.open(image).size
            for line in (root / "labels" / split / f"{image.stem}.txt").read_text().splitlines():
                label, x, y, w, h = map(float, line.split())
                box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
                boxes.append(dict(image_id=image.stem, category_id=label, bbox=box, score=1))
        (OUT / name).write_text(json.dumps(boxes if split == "val" else []))
"""


def test_predictions_of_the_exported_labels_score_perfectly(folder):
    folder.script(CHEAT)
    folder.study("{data}", metric="map50_95", settings=SCENES)
    metrics = folder.run()
    assert metrics["map50_95"] == pytest.approx(1) and metrics["test/map50"] == 0
    assert any(name.startswith("class/") for name in metrics) and not folder.result.notes
    assert Matches.load(folder.files.matches) and folder.files.examples.is_file()
    folder.run(folder.grid[0].task(1, 0))
    assert len(list(folder.workspace.datasets.glob("exports/*/data.yaml"))) == 1


def test_detections_are_kept_and_an_earlier_trial_gains_them_from_its_predictions(folder):
    folder.script(CHEAT)
    folder.study("{data}", metric="map50_95", settings=SCENES)
    folder.run(task := replace(folder.plan(), compared=True))
    path, val = folder.files.detections, folder.context.dataset.val
    assert np.allclose(load_detections(path, val.digest).boxes, val.truth.boxes, atol=1e-2)
    kept = path.read_bytes()
    path.unlink()
    assert task.is_done(task.result(folder.context)) and path.read_bytes() == kept
    path.unlink()
    shutil.rmtree(folder.files.out)
    assert task.is_done(task.result(folder.context)) and not path.exists()


def test_the_dataset_decides_the_identity_only_of_a_program_that_is_given_it(folder):
    folder.script("")
    for arguments, count in ((["{data}"], 2), ([], 1)):
        folder.study(*arguments, settings=SCENES)
        assert len({folder.plan(f"data.simulated.train={n}").identity for n in (4, 5)}) == count
        shutil.rmtree(folder.workspace.root)


def read(tmp_path, *changes, stems=("a.b", "0042", "c")):
    box = {"image_id": "c", "category_id": 0, "bbox": [1, 2, 3, 4], "score": 0.5}
    (tmp_path / "predictions.json").write_text(json.dumps([box | each for each in changes]))
    return read_predictions(tmp_path / "predictions.json", stems, ["ship", "pier"])


def test_images_and_classes_may_be_named_in_any_clear_way(tmp_path):
    ids = ["a.b", "a.b.png", "/x/val/a.b.png", 42, "0042"]
    found = read(tmp_path, *({"image_id": each} for each in ids), {"category_id": "pier"})
    assert found.image.tolist() == [0, 0, 0, 1, 1, 2] and found.labels.tolist() == [0] * 5 + [1]
    assert np.array_equal(found.boxes[0], [1, 2, 4, 6]) and not len(read(tmp_path))
    assert read(tmp_path, {"category_id": 1}, {"category_id": 2}).labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ([{}, {"image_id": "d"}], "box 2.*such as 'a.b'"),
        ([{"image_id": 1}], "box 1"),
        ([{"bbox": [1, 2]}], "box 1"),
        ([{}, {"category_id": 2}], "from 0 to 1"),
        ([{"score": float("nan")}], "not finite"),
    ],
)
def test_unclear_predictions_are_refused(tmp_path, changes, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, *changes)
