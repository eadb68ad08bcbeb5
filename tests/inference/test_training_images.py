"""`evaluate` keeps to the images that a model has not trained on, and to validation's threshold."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from nets.errors import InputError
from nets.models.weights import METADATA_KEY, save_model
from orchestrator import evaluate
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.trainers.detector.seen import refuse_trained_on, refuse_unlisted, seen_in


def write(folder, numbers):
    folder.mkdir(parents=True)
    for number in numbers:
        pixels = np.random.default_rng(number).integers(0, 256, (48, 48, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"site{number % 10}-{chr(97 + number // 10)}.png")
        (folder / f"site{number % 10}-{chr(97 + number // 10)}.txt").write_text("0 .5 .5 .6 .6\n")
    (folder / "classes.txt").write_text("ship\n")


def read(path, **options):
    return load_dataset(DataOptions(path=str(Path(path).resolve()), **options), Path("cache"))


@pytest.fixture
def trained_on(model, project):
    write(Path("flat"), range(40))
    write(Path("given/train"), range(30))
    write(Path("given/val"), range(30, 40))

    def train(path, **options):
        dataset = read(path, **options)
        save_model(model, project / "model.safetensors", 0.02, seen_in(dataset, None))
        return dataset

    return train


@pytest.fixture
def scored(capsys):
    def run(path, *arguments):
        capsys.readouterr()
        evaluate.main(["model.safetensors", "--data", path, "--json", *arguments])
        return json.loads(capsys.readouterr().out)

    return run


def listing(part):
    Path("list.txt").write_text("\n".join(Path(file).name for file in part.files))
    return "--slice=list.txt"


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("flat", {"split_seed": 5}),
        ("flat", {"groups": r"site\d"}),
        ("given", {"resplit": True}),
        ("flat", {"folds": 3}),
    ],
)
def test_a_model_is_scored_on_its_own_splits(trained_on, scored, path, options):
    dataset = trained_on(path, **options)
    assert set(dataset.val.contents) != set(read(path).val.contents)
    shutil.move(path, "moved")
    for split, part in {"val": dataset.val, "test": dataset.test}.items():
        asked = [f"--split={split}"] * (split != "val")
        assert scored("moved", *asked)["images"] == len(part)
        assert scored("moved", *asked, listing(part))["images"] == len(part)


def test_a_converted_copy_of_the_dataset_keeps_the_model_s_splits(trained_on, scored):
    dataset = trained_on("flat", split_seed=5)
    for file in list(Path("flat").glob("*.png")):
        Image.open(file).resize((80, 80)).save(file.with_suffix(".jpg"))
        file.unlink()
    names = [Path(file).with_suffix(".jpg") for file in dataset.val.files]
    Path("list.txt").write_text("\n".join(name.name for name in names))
    assert scored("flat", "--slice=list.txt")["images"] == len(dataset.val)
    names[0].unlink()
    assert "lacks 1 of" in scored("flat")["notes"][-1]


def test_other_images_with_the_same_names_are_new(trained_on, scored):
    trained_on("flat")
    for label in Path("flat").glob("site*.txt"):
        label.write_text("0 .4 .5 .6 .6\n")
        Image.open(image := label.with_suffix(".png")).rotate(90).save(image)
    assert not any("trained on" in note for note in scored("flat", "--split=all")["notes"])


def test_training_images_are_left_out_of_any_other_split_unless_asked(trained_on, scored):
    dataset = trained_on("flat")
    other = read("flat", split_seed=5).val
    unseen = len(set(other.contents) - set(dataset.train.contents))
    assert 0 < unseen == scored("flat", "--set=data.split_seed=5")["images"] < len(other)
    assert scored("flat", "--split=train")["images"] == len(dataset.train)
    everything = scored("flat", "--split=all")
    assert f"trained on {len(dataset.train)} of the 40" in everything["notes"][-1]

    trained_on("given")
    write(Path("swapped/train"), range(30, 40))
    write(Path("swapped/val"), range(10))
    with pytest.raises(InputError, match="trained on 10 of the 10"):
        scored("swapped")


def test_the_test_split_takes_the_model_s_threshold(trained_on, scored):
    trained_on("flat")
    assert scored("flat", "--split=test")["metrics"]["confidence"] == pytest.approx(0.02)


def test_starting_weights_pass_on_what_they_trained_on(trained_on):
    first, other = trained_on("flat"), read("flat", split_seed=5)
    seen = seen_in(first, None)
    refuse_trained_on(seen, first, "first")
    with pytest.raises(InputError, match=r"first was trained on \d of the 8 images in val"):
        refuse_trained_on(seen, other, "first")
    both = set(first.train.contents) | set(other.train.contents)
    assert len(seen_in(other, seen).splits["train"]) == len(both)


def two_classes(folder):
    for number in (1, 3, 4, 6, 7):
        Path(f"{folder}/site{number}-a.txt").write_text("1 .5 .5 .6 .6\n")
    Path(f"{folder}/classes.txt").write_text("ship\npier\n")


def test_a_model_of_the_earlier_split_meets_none_of_its_training_images(trained_on, scored):
    two_classes("flat")
    earlier, today = trained_on("flat", stratify=False), read("flat")
    assert set(today.val.contents) & set(earlier.train.contents)
    assert scored("flat", listing(earlier.val))["images"] == len(earlier.val)
    with pytest.raises(InputError, match=r"data\.stratify=false"):
        refuse_trained_on(seen_in(earlier, None), today, "earlier")
    with pytest.raises(InputError, match=r"With data\.folds"):
        refuse_trained_on(seen_in(earlier, None), read("flat", folds=2), "earlier")


def test_weights_that_list_no_images_keep_to_the_split_that_they_knew(trained_on, scored, model):
    two_classes("flat")
    earlier = trained_on("flat", stratify=False)
    first_format = json.dumps({"format": 1, "spec": model.spec.model_dump(mode="json")})
    save_file(load_file("model.safetensors"), "first.safetensors", {METADATA_KEY: first_format})
    Path("first.safetensors").replace("model.safetensors")
    assert scored("flat", listing(earlier.val))["images"] == len(earlier.val)
    assert scored("flat", "--set=data.stratify=true", listing(read("flat").val))["images"] == 8

    refuse_unlisted(earlier.classes, earlier, "old", format=1)
    for keys in ({}, {"folds": 2, "stratify": False}):
        with pytest.raises(InputError, match="does not list its training images"):
            refuse_unlisted(earlier.classes, read("flat", **keys), "old", format=1)
        refuse_unlisted(model.spec.classes, read("flat", **keys), "of other data", format=1)
