"""Folders that describe one dataset twice, or keep its descriptions in unusual places."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from nets.errors import InputError
from orchestrator.datasets.corpus import read_corpus
from orchestrator.datasets.formats import FORMATS
from orchestrator.datasets.options import DataOptions

NAMES = "names: [car, Schiff&Kahn, 船]\n"


@pytest.fixture
def items(files):
    """Twelve images, each with a box of every class."""
    return [
        replace(
            item,
            name=f"im{chr(97 + n)}.png",
            boxes=sorted(
                (name, 2 + 9 * i, 3 + n, 12 + 9 * i, 15 + n) for i, name in enumerate(files.classes)
            ),
        )
        for n, item in enumerate(files.items(count=12))
    ]


@pytest.fixture
def seen(cache):
    """Each image's split and boxes as they are read, which must not change once cached."""

    def once(path, keys):
        corpus = read_corpus(DataOptions(path=str(path), **keys), cache)
        truth = corpus.everything.truth
        rows = list(zip(truth.image, truth.labels, truth.boxes.round(3).tolist(), strict=True))
        return sorted(
            (
                name.rpartition("/")[2],
                str(corpus.given[index]),
                sorted((truth.classes[label], *box) for i, label, box in rows if i == index),
            )
            for index, name in enumerate(truth.names)
        )

    def seen(path, **keys):
        found = once(path, keys)
        assert once(path, keys) == found
        return found

    return seen


def whole(items, split=None):
    return sorted((i.name, i.split if split is None else split, i.boxes) for i in items)


def notes(found):
    return " ".join(found.audit["notes"])


def convert(files, folder, items, classes=None, shift=0):
    """Write YOLO labels as a conversion script does."""
    for item in items:
        size = np.tile(item.pixels.shape[1::-1], 2)
        text = ""
        for name, x, y, x2, y2 in item.boxes:
            row = np.array([(x + x2) / 2 - shift, (y + y2) / 2 - shift, x2 - x, y2 - y]) / size
            text += f"{(classes or files.classes).index(name)} {' '.join(map(str, row))}\n"
        files.put((folder / item.name).with_suffix(".txt"), text)


def write_lists(files, folder, items, line="{}", name="{}.txt"):
    for split in ("train", "val", "test"):
        lines = [line.format(item.name) for item in items if item.split == split]
        files.put(folder / name.format(split), "\n".join(lines))


def edit_json(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


@pytest.mark.parametrize("seed", range(8))
def test_any_share_of_voc_converted_in_any_class_order_reads_the_same(files, root, seen, seed):
    rng, items = np.random.default_rng(seed), files.items(seed, 12)
    files.voc(root, items)
    order = rng.permutation(files.classes).tolist()
    convert(files, root / "labels", items[: rng.integers(1, 13)], order)
    if seed % 2:
        files.put(root / "classes.txt", "\n".join(order))
    assert seen(root) == whole(items)


def test_converted_labels_keep_their_class_order_and_may_count_pixels_from_one(
    files, root, read, items
):
    files.voc(root, items)
    convert(files, root / "labels", items, files.classes[::-1], shift=1)
    found = read(root)
    assert found.audit["classes"] == list(files.classes[::-1])
    assert "12 in yolo and 12 in voc" in notes(found)


@pytest.mark.parametrize("fault", ["moved", "emptied", "extra", "renumbered", "class list"])
def test_a_conflict_names_both_files(files, root, read, seen, items, fault):
    files.voc(root, items)
    convert(files, root / "labels", items)
    assert seen(root) == whole(items)
    first = items[0]
    if fault == "moved":
        convert(files, root / "labels", [first], shift=3)
    elif fault == "renumbered":
        convert(files, root / "labels", [first], files.classes[::-1])
    elif fault == "class list":
        files.put(root / "classes.txt", "\n".join(files.classes[::-1]))
    else:
        boxes = [] if fault == "emptied" else [*first.boxes, ("car", 20, 25, 35, 38)]
        convert(files, root / "labels", [replace(first, boxes=boxes)])
    with pytest.raises(InputError, match=r"data.format to yolo or voc") as error:
        read(root)
    assert "labels/ima.txt" in str(error.value) and "Annotations/ima.xml" in str(error.value)
    assert seen(root, format="voc") == whole(items)


def test_difficult_objects_that_a_converter_dropped_come_back(files, root, read, items):
    file = files.voc(root, items) / "Annotations/imb.xml"
    files.put(file, file.read_text().replace("</name>", "</name><difficult>1</difficult>", 1))
    convert(files, root / "labels", [*items, replace(items[1], boxes=items[1].boxes[1:])])
    truth = read(root).splits["val"].truth
    assert (len(truth.boxes), truth.difficult.sum()) == (12, 1)


@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("resized", [False, True])
def test_images_that_a_converter_copied_count_once(files, root, read, items, described, resized):
    files.yolo(files.voc(root, items), items)
    (root / "classes.txt").unlink()
    for item in items if resized else []:
        files.put(root / "images" / item.split / item.name, item.pixels.repeat(2, 0).repeat(2, 1))
    if described:
        files.put(root / "data.yaml", "train: images/train\nval: images/val\ntest: images/test")
    found = read(root)
    assert (found.audit["images"], found.audit["boxes"]) == (12, 36)
    assert found.audit["classes"] == list(files.classes)
    assert f"12 in {root}/JPEGImages" in notes(found)


def test_splits_that_differ_stop_unless_neither_is_used(files, root, read, items):
    files.voc(root, items)
    files.yolo(root, [replace(items[0], split="val"), *items[1:]])
    files.put(root / "data.yaml", "train: images/train\nval: images/val\ntest: images/test")
    with pytest.raises(InputError, match=r"ima.png: is in val by .*data.yaml.*Main/train.txt"):
        read(root)
    assert read(root, resplit=True).audit["images"] == 12


def test_a_lone_held_out_split_may_be_val_in_one_place_and_test_in_another(
    files, root, seen, items
):
    items = [item for item in items if item.split != "test"]
    files.voc(root, [replace(i, split=i.split.replace("val", "test")) for i in items])
    files.put(files.yolo(root, items) / "data.yaml", "train: images/train\nval: images/val")
    assert seen(root) == whole(items)


def test_coco_names_and_completes_yolo_labels(files, root, seen, items):
    files.coco(root, items)
    convert(files, root / "train2017", items[:6:3], files.classes[::-1])
    assert seen(root) == whole(items)


def test_numbers_that_cannot_be_matched_to_another_format_s_names_stop(files, root, read, items):
    files.voc(root, items)
    (root / "Annotations/ima.xml").unlink()
    convert(files, root / "labels", items[:1])
    with pytest.raises(InputError, match=r"Class 0 in .*ima.txt has no name.*\.xml"):
        read(root)


@pytest.mark.parametrize("path", ["", "data.yaml"])
@pytest.mark.parametrize("converted", [0, 5])
def test_a_yaml_takes_the_labels_that_it_lacks_from_voc(files, root, seen, items, path, converted):
    shutil.rmtree(files.voc(root, items) / "ImageSets")
    convert(files, root / "labels", items[:converted])
    write_lists(files, root, items, "/content/JPEGImages/{}", "my-{}.txt")
    files.put(
        root / "data.yaml", "train: my-train.txt\nval: my-val.txt\ntest: my-test.txt\n" + NAMES
    )
    assert seen(root / path) == whole(items)


def test_unreadable_further_labels_matter_only_if_they_are_needed(files, root, read, items):
    files.put(files.yolo(root, items) / "old.json", '{"images": [')
    files.put(root / "results.json", "{cut short")
    assert "Left out the coco labels" in notes(read(root))
    (root / "labels/train/ima.txt").unlink()
    with pytest.raises(InputError, match=r"old.json: not valid.*\n.*data.format=yolo"):
        read(root)


def test_a_damaged_file_of_the_only_format_with_names_stops(files, root, read, items):
    convert(files, files.voc(root, items) / "labels", items)
    files.put(root / "Annotations/ima.xml", "")
    with pytest.raises(InputError, match=r"ima.xml: not well-formed"):
        read(root)


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("ssdd", "aee25797c8f9fa1c0fd1bcba0da90701"),
        ("bccd", "4added98ab5879a03a5f6a2b3ed9b684"),
        ("dashcam", "49fcf13503b99b83137eb0b23872a73b"),
        ("exdark", "79b3a8961c2f507d307005a07bb2e6c3"),
    ],
)
def test_real_datasets_keep_the_digests_of_stored_trials(real_data, cache, name, digest):
    assert read_corpus(DataOptions(path=str(real_data / name)), cache).everything.digest == digest


def test_a_second_read_does_not_open_the_further_labels(files, root, read, items, monkeypatch):
    convert(files, files.voc(root, items) / "labels", items[:5])
    digest = read(root).whole.digest
    monkeypatch.setitem(FORMATS, "voc", lambda tree: pytest.fail("read again"))
    assert read(root).whole.digest == digest


def test_labels_in_two_places_are_combined_or_conflict(files, root, read, seen, items):
    files.yolo(root, items)
    (root / "labels/train/ima.txt").rename(root / "images/train/ima.txt")
    shutil.copy(root / "labels/train/imd.txt", root / "images/train")
    assert seen(root) == whole(items)
    files.put(root / "images/train/imd.txt", "")
    with pytest.raises(InputError, match=r"labels/train/imd.txt and .*images/train/imd.txt"):
        read(root)


def test_two_folders_of_xml_must_agree(files, root, read, seen, items):
    shutil.copytree(files.voc(root, items) / "Annotations", root / "Annotations_old")
    assert seen(root) == whole(items)
    files.put(root / "Annotations_old/imc.xml", "<annotation/>")
    with pytest.raises(InputError, match=r"Annotations/imc.xml and .*_old/imc.xml"):
        read(root)


@pytest.mark.parametrize("place", ["data.yaml", "labels/train/classes.txt", "obj.names"])
def test_class_lists_for_the_same_labels_must_agree(files, root, read, seen, items, place):
    def put(*names):
        keys = f"train: images/train\nval: images/val\ntest: images/test\nnames: {list(names)}"
        files.put(root / place, keys if place == "data.yaml" else "\n".join(names))

    files.yolo(root, items)
    put(*files.classes)
    assert seen(root) == whole(items)
    put(*files.classes[::-1])
    with pytest.raises(InputError, match="Class 0 is") as error:
        read(root)
    assert f"{root}/{place}" in str(error.value) and f"{root}/classes.txt" in str(error.value)
    assert seen(root, names=files.classes) == whole(items)


def test_a_class_list_that_grew_agrees_with_its_earlier_self(files, root, seen, items):
    files.put(files.beside(root, items) / "test/classes.txt", "Car")
    assert seen(root) == whole(items)


def test_exports_side_by_side_keep_their_own_class_numbers(files, root, seen, items):
    files.roboflow(root / "first", items[:6])
    files.classes = files.classes[::-1]
    files.roboflow(root / "second", items[6:])
    assert seen(root) == whole(items)


@pytest.mark.parametrize("names", ["meta/classes.txt", "cfg/boats.names", "cfg/names.yaml"])
@pytest.mark.parametrize(
    ("lists", "line"),
    [("splits/{}.txt", "{}"), ("2007_{}.txt", "D:\\x\\{}"), ("{}_list.txt", "images/{} a.xml")],
)
def test_lists_and_names_are_found_in_subfolders(files, root, seen, items, names, lists, line):
    files.yolo(root, [replace(item, split="") for item in items])
    (root / "classes.txt").unlink()
    files.put(root / names, NAMES if names.endswith("yaml") else "\n".join(files.classes))
    write_lists(files, root, items, line, lists)
    assert seen(root) == whole(items)


def test_lists_in_a_subfolder_must_agree_with_the_folders(files, root, read, seen, items):
    write_lists(files, files.yolo(root, items) / "splits", items)
    assert seen(root) == whole(items)
    write_lists(files, root / "splits", [replace(items[0], split="val"), *items[1:]])
    with pytest.raises(InputError, match=r"train by its folder's name.*val by .*splits/val.txt"):
        read(root)


@pytest.mark.parametrize(
    ("file", "top", "value"),
    [
        ("data.yaml", "/Users/me/project/set", "images/{}"),
        ("data.yaml", "C:\\Users\\me\\set\\", "images\\{}"),
        ("data.yaml", "../datasets/renamed", "images/{}"),
        ("data.yaml", "", "/content/drive/MyDrive/boats/images/{}/"),
        ("data.yaml", "", "D:\\\\data\\\\Images\\\\{}"),
        ("set/data.yaml", "/kaggle/input/boats", "./images/{}"),
        ("configs/boats.yaml", "", "../set/images/{}"),
        ("set/configs/boats.yml", "/home/me/set", "images/{}"),
    ],
)
@pytest.mark.parametrize("by_file", [False, True])
def test_paths_of_another_machine(files, root, seen, items, file, top, value, by_file):
    (files.yolo(root / "set", items) / "classes.txt").unlink()
    keys = "".join(f"{split}: {value.format(split)}\n" for split in ("train", "val", "test"))
    files.put(root / file, f"path: {top}\n{keys}{NAMES}")
    assert seen(root / file if by_file else root) == whole(items)


def test_a_list_never_takes_a_namesake_from_another_split(files, root, read, items):
    files.put(files.yolo(root, items) / "held.txt", "/content/images/val/ima.png")
    files.put(root / "data.yaml", "train: images/train\nval: held.txt")
    with pytest.raises(InputError, match=r"held.txt, line 1: no image at"):
        read(root)


@pytest.mark.parametrize("path", ["", "cfg/boats.data"])
def test_darknet(files, root, seen, items, path):
    items = [item for item in items if item.split != "test"]
    (files.beside(root, [replace(i, split="img") for i in items]) / "train/classes.txt").unlink()
    write_lists(files, root / "lists", items, "build\\darknet\\x64\\data\\img\\{}")
    (root / "lists/val.txt").replace(root / "lists/test.txt")
    files.put(root / "boats.names", "\r\n".join(files.classes))
    files.put(
        root / "cfg/boats.data",
        "classes= 3\r\ntrain  = data/lists/train.txt\r\nvalid  = data/lists/test.txt\r\n"
        "#valid = x\r\nnames = data/boats.names\r\nbackup = backup/\r\neval=coco",
    )
    assert seen(root / path) == whole(items)


def test_a_data_file_that_leads_nowhere_is_passed_over_in_a_folder(files, root, read, items):
    files.put(files.yolo(root, items) / "obj.data", "train = data/lost.txt")
    assert f"Passed over {root}/obj.data" in notes(read(root))


def test_images_that_a_description_omits_are_counted(files, root, read, items):
    files.put(files.yolo(root, items) / "data.yaml", "train: images/train\nval: images/val")
    assert f"4 in {root}/images/test" in notes(read(root))


@pytest.mark.parametrize("labels", ["Annotations", "Labels"])
def test_folders_without_a_split_s_name_are_training(files, root, seen, items, labels):
    """As NEU-DET is distributed, and with the same names in both splits."""
    items = [replace(i, name=f"{n // 3}.png") for n, i in enumerate(items) if i.split != "test"]
    for split, prefix in (("train", ""), ("val", "Validation_")):
        own = [item for item in items if item.split == split]
        files.voc(root / "x", own)
        (root / "x/JPEGImages").rename(root / f"{prefix}IMAGES")
        if labels == "Labels":
            convert(files, root / "x/Labels", own)
        (root / "x" / labels).rename(root / f"{prefix}{labels}")
        shutil.rmtree(root / "x")
    files.put(root / "classes.txt", "\n".join(files.classes))
    assert seen(root) == whole(items)


@pytest.mark.parametrize("layout", ["yolo", "beside", "coco", "voc"])
@pytest.mark.parametrize(
    "names",
    [
        {"val": "minival"},
        {"val": "dev"},
        {"val": "eval"},
        {"test": "eval"},
        {"val": "dev", "test": "eval"},
    ],
    ids=str,
)
def test_dev_and_its_kin_are_the_missing_split(files, root, seen, items, layout, names):
    getattr(files, layout)(root, items)
    for path in sorted(root.rglob("*"), reverse=True):
        for split, name in names.items():
            if split in path.name:
                path.rename(path.with_name(path.name.replace(split, name)))
    assert seen(root) == whole(items)


def test_a_coco_file_called_minival_is_the_validation_split(files, root, seen, items):
    files.coco(root, items)
    (root / "val2017").rename(root / "more")
    (root / "annotations/instances_val2017.json").rename(root / "annotations/minival2017.json")
    assert seen(root) == whole(items)


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["train", "val", "test", "eval"], ["train", "val", "test", ""]),
        (["train", "test-dev", "Dev_set", "devices"], ["train", "test", "val", ""]),
        (["dev/train", "dev/spare"], ["train", ""]),
        (["dev", "prod"], ["", ""]),
        (["all", "Evaluation", "test"], ["train", "val", "test"]),
    ],
)
def test_dev_and_its_kin_change_no_other_split(files, root, seen, folders, splits):
    files.flat(root, {f"{folder}/{n}.png": files.picture(n) for n, folder in enumerate(folders)})
    assert [split for _, split, _ in seen(root)] == splits


def test_two_years_of_voc_keep_their_own_lists(files, root, seen, items):
    later = [replace(i, name=o.name) for i, o in zip(items[6:], items[5::-1], strict=True)]
    files.voc(root / "VOC2007", items[:6])
    files.voc(root / "VOC2012", later)
    files.put(root / "VOC2012/ImageSets/Segmentation/val.txt", "ima\nimb\nimc")
    assert seen(root) == whole([*items[:6], *later])


@pytest.mark.parametrize("union", ["train_test2017", "trainval", "instances_all"])
def test_a_coco_file_that_is_the_union_of_others(files, root, read, seen, items, union):
    items = [item for item in items if item.split != ("test" if union == "trainval" else "val")]
    files.coco(root / "x", [replace(item, split="train") for item in items])
    files.coco(root, items)
    file = (root / "x/annotations/instances_train2017.json").rename(
        root / f"annotations/{union}.json"
    )
    (root / "x/train2017").rename(root / "JPEGImages")
    for folder in [root / "x", *root.glob("*2017")]:
        shutil.rmtree(folder)
    assert seen(root) == whole(items)
    edit_json(file, lambda document: document["annotations"].pop())
    with pytest.raises(InputError, match="has different boxes") as error:
        read(root)
    assert str(file) in str(error.value) and "2017.json" in str(error.value)


@pytest.mark.parametrize("parent", ["vehicles", "car"])
def test_a_parent_category_is_no_class(files, root, read, items, parent):
    def adopt(document):
        children = [category | {"supercategory": parent} for category in document["categories"]]
        document["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]

    for file in (files.coco(root, items) / "annotations").iterdir():
        edit_json(file, adopt)
    assert read(root).audit["classes"] == [*files.classes, "unused"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels/a.txt", "imagesource:GoogleEarth\ngsd:0.1\n8 12 16 6 28 14 20 22 ship 0"),
        ("labels/a.txt", "Car 0.00 0 0.10 8.00 6.00 28.00 22.00 1 1 1 2 1 9 0.2"),
        ("annotations/a.txt", "8,6,20,16,1,4,0,0"),
        ("annotations/a.xml", '<annotations><image name="a.png"/></annotations>'),
        ("annotations/a.json", '{"shapes": [], "imagePath": "a.png"}'),
    ],
)
@pytest.mark.parametrize("wanted", ["yolo", "voc", "coco"])
def test_other_formats_files_are_not_claimed(files, root, read, name, text, wanted):
    files.put(root / "images/a.png", files.picture(0))
    files.put(root / name, text)
    with pytest.raises(InputError, match=f"no labels for them in {wanted} format.*{name}"):
        read(root, format=wanted)


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["a.png"], "Give the folder that holds both"),
        (["a.txt", "images.zip"], "holds no images.*1 .zip"),
        (["a.png", "truth.mat"], "truth.mat may be labels"),
        (["a.png", "boxes/a.mat"], "named like the images, such as .*boxes/a.mat"),
    ],
)
def test_advice_follows_what_is_there(files, root, read, names, advice):
    for name in names:
        files.put(root / name, files.picture(0) if name.endswith("png") else "x")
    with pytest.raises(InputError, match=advice):
        read(root)


def test_equal_descriptions_of_different_images_stop(files, root, read, items):
    files.put(files.yolo(root, items) / "day.yaml", f"train: images/train\n{NAMES}")
    files.put(root / "night.yaml", f"train: images/val\n{NAMES}")
    with pytest.raises(InputError, match=r"day.yaml and .*night.yaml describe different images"):
        read(root)


def test_a_sample_in_a_subfolder_does_not_stand_for_the_dataset(files, root, seen, items):
    files.voc(root, items)
    files.roboflow(root / "sample", items[:3])
    assert seen(root) == whole(items)


def test_labels_whose_folder_of_images_is_missing_are_reported(files, root, read, items):
    shutil.rmtree(files.yolo(root, items) / "images/test")
    assert read(root).audit["problem_counts"]["label without image"] == 4


def test_an_image_may_be_called_train(files, root, seen, items):
    items[0].name = "train.png"
    assert seen(files.yolo(root, items)) == whole(items)


def test_lists_divide_a_single_coco_file(files, root, seen, items):
    files.coco(root / "x", [replace(item, split="train") for item in items])
    (root / "x/annotations/instances_train2017.json").rename(root / "all.json")
    (root / "x/train2017").rename(root / "images")
    write_lists(files, root / "splits", items)
    assert seen(root) == whole(items)
