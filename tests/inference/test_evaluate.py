import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from nets.errors import InputError
from orchestrator import evaluate, predict

MODEL = ["model.safetensors", "--precision", "fp32"]


@pytest.fixture(autouse=True)
def labelled(project):
    """Every seventh prediction becomes a label, with the classes in the other order.

    Returns the predictions and labels of the validation images.
    """
    predict.main([*MODEL, "data", "--out", "out.json", "--confidence", "0.001"])
    results, labels = json.loads(Path("out.json").read_text()), []
    for image in sorted(Path("data/images").rglob("*.png")):
        width, height = Image.open(image).size
        own = [row for row in results if row["image_id"] == image.stem and min(row["bbox"][2:]) > 4]
        lines = []
        distinct = {tuple(row["bbox"]): row for row in own[:60:7]}
        for row in distinct.values():
            x, y, w, h = row["bbox"]
            box = f"{(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}"
            lines.append(f"{1 - row['category_id']} {box}\n")
            labels.append(row | {"id": len(labels) + 1, "area": w * h, "iscrowd": 0})
        file = Path("data/labels", image.parent.name, f"{image.stem}.txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(lines))
    Path("data/classes.txt").write_text("[buoy]\nShip\n")
    return [[row for row in rows if row["image_id"] >= "002"] for rows in (results, labels)]


@pytest.fixture
def scored(capsys):
    def run(*arguments):
        capsys.readouterr()
        evaluate.main([*MODEL, "--data", "data", "--json", *arguments])
        return json.loads(capsys.readouterr().out)

    return run


def test_equals_pycocotools_on_the_output_of_predict(labelled, scored):
    results, labels = labelled
    truth = COCO()
    images = [{"id": f"00{index}"} for index in range(2, 6)]
    truth.dataset = {"images": images, "categories": [{"id": 0}, {"id": 1}], "annotations": labels}
    truth.createIndex()
    expected = COCOeval(truth, truth.loadRes(results), "bbox")
    expected.evaluate()
    expected.accumulate()
    expected.summarize()
    result = scored()
    assert (result["split"], result["images"], result["boxes"]) == ("val", 4, len(labels))
    assert 0.05 < result["metrics"]["map50_95"] == pytest.approx(expected.stats[0], abs=1e-4)


def test_splits_and_slices(scored):
    Path("list.txt").write_bytes(b"\xef\xbb\xbf001\r\n\r\n003.png\r\n")
    assert scored("--split", "train")["images"] == 2
    assert scored("--split", "all")["images"] == 6
    assert scored("--split", "all", "--slice", "list.txt")["images"] == 2
    partly = scored("--slice", "list.txt")
    assert partly["images"] == 1
    assert "name no image in val: 1" in partly["notes"][-1]


def test_a_single_labelled_image_can_be_scored(scored):
    Path("one").mkdir()
    for file in ("images/val/002.png", "labels/val/002.txt", "classes.txt"):
        shutil.copy(Path("data", file), "one")
    assert scored("--data", "one", "--split", "all")["images"] == 1


def test_raised_caps_are_stated(scored):
    assert not [note for note in scored()["notes"] if "caps" in note]
    rows = (f"0 {(i % 20 + 0.5) / 20} {(i // 20 + 0.5) / 10} 0.04 0.08\n" for i in range(200))
    Path("data/labels/val/002.txt").write_text("".join(rows))
    assert "up to 400 detections per image and 400 per class" in scored()["notes"][-1]


def test_a_mapping_renames_and_drops_classes(scored):
    plain = scored()
    Path("data/classes.txt").write_text("float\nvessel\n")
    with pytest.raises(InputError, match="--classes: none of"):
        scored()
    mapped = scored("--classes", "{vessel: ship}")
    assert list(mapped["per_class"]) == ["ship"]
    assert mapped["metrics"]["map50_95"] == pytest.approx(plain["per_class"]["ship"]["map50_95"])
    assert f": {plain['boxes'] - mapped['boxes']}." in mapped["notes"][-1]


def test_table_and_figures(scored, capsys):
    metrics = scored()["metrics"]
    evaluate.main([*MODEL, "--data", "data", "--figures", "figures"])
    table = capsys.readouterr().out
    assert "[buoy]" in table
    assert f"{metrics['map50_95']:.4f}" in table
    assert len(list(Path("figures").iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "valid"], "Did you mean 'val'"),
        (["--classes", "a=b"], "write it as"),
        (["--classes", "{Ship: shop}"], "Did you mean 'ship'"),
        (["--slice", "data/classes.txt"], "within --split val.*names none"),
        (["--slice", "missing.txt"], "missing.txt"),
        (["--figures", "out.json"], "--figures out.json"),
    ],
)
def test_bad_input_is_named(scored, arguments, message):
    with pytest.raises(InputError, match=message):
        scored(*arguments)
