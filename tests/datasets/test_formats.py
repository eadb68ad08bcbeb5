import json
import shutil

import numpy as np
import PIL.Image
import pytest

from nets.errors import InputError
from nets.images import read_image

LAYOUTS = ["yolo", "ultralytics", "list_files", "roboflow", "beside", "voc", "coco", "exdark"]


def boxes_of(part, index):
    truth = part.truth
    own = truth.image == index
    rows = zip(truth.labels[own], truth.boxes[own].round(6).tolist(), strict=True)
    return sorted((truth.classes[label], *box) for label, box in rows)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_random_dataset_reads_back_the_same(files, root, read, layout, seed):
    items = files.items(seed)
    path = getattr(files, layout)(root, items)
    for found in (read(path), read(path)):  # The second comes from the cache.
        assert found.audit["problems"] == []
        assert {
            name.rpartition("/")[2]: (split, part.truth.sizes[i].tolist(), boxes_of(part, i))
            for split, part in found.splits.items()
            for i, name in enumerate(part.truth.names)
        } == {i.name: (i.split, list(i.pixels.shape[1::-1]), i.boxes) for i in items}


@pytest.fixture
def label(files, root):
    """The label file of the one validation image, which is 64 × 48."""
    files.flat(root, {"train/a.png": files.picture(0), "val/b.png": files.picture(1)})
    files.put(root / "classes.txt", "\ufeffcar\r\n\r\nbus \r\n")
    return root / "labels/val/b.txt"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 0.5 0.5 0.25 0.5\r\n",
        "\n\n1\t0.5\t0.5\t0.25\t0.5\n \n",
        "1.0  .5 5e-1 0.25 0.5 # bus",
        "1 0,5 0,5 0,25 0,5",
        "1,0.5,0.5,0.25,0.5",
        "1, 0.5, 0.5, 0.25, 0.5",
        "1;0,5;0,5;0,25;0,5",
    ],
)
def test_label_spellings(files, root, read, label, text):
    files.put(label, text)
    assert boxes_of(read(root).splits["val"], 0) == [("bus", 24, 12, 40, 36)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 32 24 10 10", "line 2: 32 looks like a pixel"),
        ("2 .5 .5 .1 .1", "line 2: class 2 is beyond the 2 class names"),
        ("0.5 .5 .5 .1 .1", "line 2: class 0.5 is not a whole"),
        ("0 .5 .5 .1 .1 .9", "line 2: 6 values"),
        ("0 .5 nan .1 .1", "line 2: 'nan' is not a number"),
        ("0 .5 .5 .1 .1\n" * 10_001, "10,001 boxes"),
        (" " * (9 << 20), "limit of 8 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_labels_name_file_and_cause(files, root, read, label, text, cause):
    files.put(label, "\n" + text)
    with pytest.raises(InputError, match=rf"b\.txt.*{cause}"):
        read(root)


def test_boxes_are_repaired_and_reported_by_line(files, root, read, label):
    files.put(label, "0 1 .5 .5 .5\n0 .5 .5 0 .5\n1 .5 .5 .5 .5\n1 .5 .5 .5 .5")
    files.put(label.with_name("lost.txt"), "")
    found = read(root)
    assert boxes_of(found.splits["val"], 0) == [("bus", 16, 12, 48, 36), ("car", 48, 12, 64, 36)]
    assert found.audit["boxes"] == 5
    assert {(p["kind"], p["line"]) for p in found.audit["problems"]} == {
        ("overhanging box", 1),
        ("empty box", 2),
        ("repeated box", 4),
        ("label without image", None),
    }


def test_all_corrupt_images_are_named(files, root, read, label):
    image = root / "images/val/b.png"
    files.put(image, image.read_bytes()[:200])
    files.put(root / "images/train/a.png", b"")
    with pytest.raises(InputError, match=r"a\.png: corrupt.*\n.*b\.png: corrupt"):
        read(root)


def test_a_mostly_unlabelled_split_needs_a_setting(files, root, read, label):
    files.put(root / "images/val/c.png", files.picture(2))
    assert len(read(root).splits["val"]) == 2
    files.put(root / "images/val/d.png", files.picture(3))
    with pytest.raises(InputError, match=r"2 of the 3 images in val.*data.unlabelled=background"):
        read(root)
    assert len(read(root, unlabelled="background").splits["val"]) == 3
    assert len(read(root, unlabelled="skip").splits["val"]) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("val: images/vall", "`val` points to 'images/vall', which does not exist"),
        ("val: ../valid/images", "does not exist"),
        ("val: labels/val", "has no images"),
        ("vall: images/val", "Did you mean `val`"),
        ("nc: 3\nnames: [a, b]", "`nc` is 3, but `names` has 2"),
        ("names: {1: a, 2: b}", "has no class 0"),
        ("names: [a, a]", "two classes are called 'a'"),
    ],
)
def test_bad_descriptions(files, root, read, label, text, cause):
    files.put(root / "data.yaml", f"train: images/train\n{text}")
    with pytest.raises(InputError, match=cause):
        read(root)


def test_roboflow_may_name_a_test_split_that_it_did_not_export(files, root, read):
    files.roboflow(root, files.items())
    shutil.rmtree(root / "test")
    assert list(read(root).splits) == ["train", "val"]


def test_coco_keeps_crowds_and_unused_categories(files, root, read):
    file = files.coco(root, files.items()) / "annotations/instances_val2017.json"
    document = json.loads(file.read_text())
    document["annotations"][0]["iscrowd"] = 1
    files.put(file, json.dumps(document))
    found = read(file)
    assert list(found.splits) == ["val"]
    assert found.splits["val"].truth.crowd.sum() == 1
    assert found.audit["classes"] == [*files.classes, "unused"]
    document["annotations"][0]["category_id"] = 7
    files.put(file, json.dumps(document))
    with pytest.raises(InputError, match=r"annotations\[0\]: category_id 7"):
        read(file)


@pytest.mark.parametrize("name", ["null", '["car"]'])
def test_a_coco_category_needs_a_name(files, root, read, name):
    file = files.coco(root, files.items()) / "annotations/instances_val2017.json"
    files.put(file, file.read_text().replace('"car"', name))
    with pytest.raises(InputError, match=r"val2017.json: the `name` of category 3 is not a plain"):
        read(root)


def test_voc_without_image_sets_is_split_and_trainval_excludes_val(files, root, read):
    lists = files.voc(root, files.items(count=30)) / "ImageSets/Main"
    files.put(
        lists / "trainval.txt", "\n".join((lists / f).read_text() for f in ("train.txt", "val.txt"))
    )
    (lists / "train.txt").unlink()
    assert read(root).audit["splits_given"] == {"train": 10, "val": 10, "test": 10}
    shutil.rmtree(lists)
    assert [len(part) for part in read(root).splits.values()] == [21, 6, 3]


def test_xml_entities_are_refused(files, root, read):
    file = next((files.voc(root, files.items()) / "Annotations").iterdir())
    files.put(file, '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>')
    with pytest.raises(InputError, match="entities are not allowed"):
        read(root)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_unrotated_pixels_follow_the_exif_rotation(files, root, read, orientation):
    pixels = np.zeros((40, 60), np.uint8)
    pixels[5:15, 10:30] = 255
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    files.put(
        root / "val/a.xml",
        "<annotation><size><width>60</width><height>40</height></size><object><name>a</name><bndbox>"
        "<xmin>10</xmin><ymin>5</ymin><xmax>30</xmax><ymax>15</ymax></bndbox></object></annotation>",
    )
    PIL.Image.fromarray(pixels).save(root / "val/a.png", exif=exif)
    y, x = read_image(root / "val/a.png")[..., 0].nonzero()
    expected = [("a", x.min(), y.min(), x.max() + 1, y.max() + 1)]
    assert boxes_of(read(root).splits["val"], 0) == expected


@pytest.mark.parametrize(("layout", "masks"), [("yolo", "masks/{}"), ("voc", "SegmentationClass")])
def test_masks_are_not_taken_for_images(files, root, read, layout, masks):
    items = files.items()
    getattr(files, layout)(root, items)
    for item in items:
        files.put(root / masks.format(item.split) / item.name, item.pixels // 2)
    assert read(root).audit["images"] == len(items)


def test_voc_labels_never_come_from_a_namesake_in_another_split(files, root, read):
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax>"
    for seed, name in enumerate(["train/1", "train/2", "val/1", "val/2"]):
        files.put(root / f"images/{name}.png", files.picture(seed))
        if name != "val/2":
            box = f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>"
            files.put(root / f"xml/{name}.xml", f"<annotation>{box}</annotation>")
    val = read(root).splits["val"]
    assert [boxes_of(val, 0), boxes_of(val, 1)] == [[("val/1", 1, 1, 9, 9)], []]
