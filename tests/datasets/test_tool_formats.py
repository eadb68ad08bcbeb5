"""The formats of labelling tools and benchmarks, beyond YOLO, VOC and COCO."""

import json

import PIL.Image
import pytest

from nets.errors import InputError

BOX = (8, 6, 28, 22)


def boxes(found):
    """By image, as (class, corners) and then `region` or `difficult` if it is ignored."""
    truth = found.whole.truth
    result = {name: [] for name in truth.names}
    for i, image in enumerate(truth.image):
        flag = ["difficult" if truth.difficult[i] else "region"] * int(truth.crowd[i])
        corners = tuple(truth.boxes[i].round(2).tolist())
        result[truth.names[image]].append((truth.classes[truth.labels[i]], corners, *flag))
    return result


def kinds(found):
    return sorted(problem["kind"] for problem in found.audit["problems"])


@pytest.fixture
def write(files, root):
    """Writes 64 × 48 images, and label files by name."""

    def write(images, labels):
        for seed, name in enumerate(images):
            files.put(root / name, files.picture(seed))
        for name, content in labels.items():
            files.put(root / name, content if isinstance(content, str) else json.dumps(content))
        return root

    return write


def test_cvat_shapes(write, read):
    xml = """<annotations><meta><project><labels>
      <label><name>raft</name></label><label><name>buoy</name></label>
      <label><name>night</name><type>tag</type></label></labels></project></meta>
    <image name="a.png" subset="Validation" width="64" height="48"><tag label="night"/>
      <box label="buoy" xtl="10" ytl="4" xbr="26" ybr="24" rotation="90.00"/>
      <ellipse label="raft" cx="30" cy="20" rx="10" ry="5" rotation="45"/>
      <polygon label="raft" points="1,2;9,3;4,8" group_id="1"/>
      <polygon label="raft" points="20,20;30,20;25,31" group_id="1"/>
      <mask label="buoy" rle="0, 6" left="40" top="30" width="3" height="2"/>
      <box label="buoy" xtl="1" ytl="1" xbr="5" ybr="5">
        <attribute name="difficult">true</attribute></box>
      <points label="buoy" points="3,3"/></image>
    <image name="a.png" subset="Train" width="64" height="48"/>
    <image name="gone.png" subset="Train" width="64" height="48"/></annotations>"""
    root = write(["images/Train/a.png", "images/Validation/a.png"], {"annotations.xml": xml})
    for found in (read(root), read(root / "annotations.xml")):
        assert (found.audit["format"], found.audit["classes"]) == ("cvat", ["raft", "buoy"])
        assert found.audit["splits_given"] == {"train": 1, "val": 1}
        assert kinds(found) == ["label without image", "shape without a box"]
        assert boxes(found) == {
            "images/Train/a.png": [],
            "images/Validation/a.png": [
                ("buoy", BOX),
                ("raft", (22.09, 12.09, 37.91, 27.91)),
                ("raft", (1, 2, 30, 31)),
                ("buoy", (40, 30, 43, 32)),
                ("buoy", (1, 1, 5, 5), "difficult"),
            ],
        }


TRACK = """<annotations><meta><task><subset>val</subset><start_frame>0</start_frame>
<stop_frame>2</stop_frame><original_size><width>128</width><height>96</height></original_size>
</task></meta><track id="0" label="buoy">
<box frame="1" outside="0" xtl="16" ytl="12" xbr="56" ybr="44"/>
<box frame="2" outside="1" xtl="16" ytl="12" xbr="56" ybr="44"/></track></annotations>"""


def test_cvat_tracks(write, read):
    frames = [f"images/frame_{n:06d}.PNG" for n in range(3)]
    found = read(write(frames, {"annotations.xml": TRACK}))
    assert boxes(found) == dict(zip(frames, [[], [("buoy", BOX)], []], strict=True))


@pytest.mark.parametrize("frames", [[], ["1.png", "2.png", "3.png"]])
def test_cvat_tracks_need_their_own_frames(write, read, frames):
    with pytest.raises(InputError, match="Save images"):
        read(write(frames, {"annotations.xml": TRACK}))


def test_labelme_shapes_and_windows_paths(write, read):
    def shape(kind, *points, label="buoy", **more):
        return {"label": label, "shape_type": kind, "points": points, **more}

    shapes = [
        shape("rectangle", (28, 6), (8, 22)),
        shape("circle", (30, 20), (33, 24), label="raft"),
        shape("polygon", (1, 2), (9, 3), (4, 8), group_id=0),
        shape(None, (20, 20), (30, 20), (25, 31), group_id=0),
        shape("rectangle", (0, 0), (9, 9), label="__ignore__"),
        shape("line", (0, 0), (9, 9)),
    ]
    labels = {
        "json/first.json": {"shapes": shapes, "imagePath": "..\\val\\A.png", "imageData": None},
        "json/b.json": {"shapes": [], "imagePath": "a.png"},
        "settings.json": {"theme": "dark"},
    }
    found = read(write(["val/a.png", "val/b.png"], labels))
    assert kinds(found) == ["shape without a box"]
    assert boxes(found) == {
        "val/a.png": [
            ("buoy", BOX),
            ("raft", (25, 15, 35, 25)),
            ("buoy", (1, 2, 30, 31)),
            ("buoy", (0, 0, 9, 9), "region"),
            ("raft", (0, 0, 9, 9), "region"),
        ],
        "val/b.png": [],
    }
    with pytest.raises(InputError, match=r"b\.json: LabelMe needs"):
        read(write([], {"json/b.json": {"shapes": [{"label": "buoy"}]}}))


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio(write, read, minimal):
    size = {"original_width": 64, "original_height": 48}
    plain = {"x": 12.5, "y": 12.5, "width": 31.25, "height": 100 / 3, "rectanglelabels": ["buoy"]}
    turned = plain | {"x": 43.75, "width": 25, "height": 125 / 3, "rotation": 90}
    polygon = {"points": [[0, 0], [50, 25], [25, 50]], "polygonlabels": ["raft"]}
    ellipse = {"x": 50, "y": 50, "radiusX": 25, "radiusY": 12.5, "ellipselabels": ["raft"]}
    work = {
        "/data/upload/3/0a1b2c3d-my_photo.png": [[polygon], [plain]],
        "/data/local-files/?d=old%20disk/val/b.png": [[turned, polygon, ellipse]],
        "s3://bucket/c.png?signature=1": [[]],
        "/data/upload/3/ffffffff-d.png": [],
    }
    tasks = []
    for number, (image, attempts) in enumerate(work.items()):
        if minimal:
            rows = [{"label": [v | size for v in own], "annotation_id": 7} for own in attempts]
            tasks += [{"image": image, "id": number, **row} for row in rows or [{}]]
        else:
            done = [{"result": [size | {"value": v} for v in own]} for own in attempts]
            done.append({"was_cancelled": True, "result": []})
            guess = [{"result": [size | {"value": plain}]}]
            tasks.append(
                {"id": number, "annotations": done, "predictions": guess, "data": {"image": image}}
            )
    images = ["val/my photo.png", "val/b.png", "val/c.png", "val/d.png"]
    root = write(images, {"project-3.json": tasks})
    for found in (read(root), read(root / "project-3.json")):
        assert kinds(found) == ["several annotations", "unlabelled task"]
        assert boxes(found) == {
            "val/my photo.png": [("buoy", BOX)],
            "val/b.png": [("buoy", BOX), ("raft", (0, 0, 32, 24)), ("raft", (16, 18, 48, 30))],
            "val/c.png": [],
        }


def test_a_label_studio_label_needs_a_name(write, read):
    region = {"x": 10, "y": 10, "width": 30, "height": 30, "rectanglelabels": [None]}
    root = write(["a.png"], {"export.json": [{"id": 1, "image": "a.png", "label": [region]}]})
    with pytest.raises(InputError, match=r"export.json, a.png: a label is not a plain name"):
        read(root)


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,64,48,buoy,8,6,28,22",
        "\ufeffFile Name;Label;X Min;Y Min;X Max;Y Max;\r\n\r\na.png;buoy;8,000;6;28,0;22;\r\n",
        'May\n\n"image","xmin","ymin","xmax","ymax","label"\n"a.png", 8, 6, 28, 22, "buoy"',
        "b.png,,,,,\nC:\\old\\val\\a.png,8,6,28,22,buoy\n",
        "a.png,16,12,56,44,buoy,128,96",
        "image\tx\ty\tw\th\tclass\na.png\t8\t6\t20\t16\tbuoy",
        "name,label,x,y,width,height\na,buoy,8,6,20,16",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\nbuoy,8,6,20,16,a.png",
        "image,class,x_center,y_center,w,h\na.png,buoy,0.28125,0.291667,0.3125,0.333333",
        'image_id,width,height,bbox,class\na,64,48,"[8.0, 6.0, 20.0, 16.0]",buoy',
    ],
)
def test_csv_as_tools_and_spreadsheets_save_it(write, read, text):
    others = {
        "val/predictions.csv": "image,class,x1,y1,x2,y2,score\na.png,raft,1,1,5,5,0.3",
        "val/weather.csv": "image,wind\na.png,3",
    }
    found = read(write(["val/a.png", "val/b.png"], {"val/labels.csv": text, **others}))
    assert boxes(found) == {"val/a.png": [("buoy", BOX)], "val/b.png": []}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,class,x1,y1,x2,y2\na.png,buoy,8,6,28,n/a", "line 2: 'n/a' is not a number"),
        ("image,class,x1,y1,x2,y2\na.png,buoy,8,5,6,28,22", "line 2: 7 cells"),
        ('image,class,x1,y1,x2,y2\na.png,buoy,8,6,"1,028",22', "thousands"),
        ("image,class,x,y,w,h\na.png,buoy,.5,.5,.2,.2", "centre or its corner"),
        ("image,class,x,y,w,h,angle\na.png,buoy,8,6,20,16,30", "angle of 30"),
        ("image,class,x1,y1,x2,y2\na.png,,8,6,28,22", "no class"),
        ("image,vessel,x1,y1,x2,y2\na.png,buoy,8,6,28,22", "If 'vessel' holds the classes"),
    ],
)
def test_ambiguous_csv_is_refused(write, read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(write(["val/a.png"], {"labels.csv": text}))


def test_csv_files_give_splits_and_must_agree(write, read):
    a, b = "a.png,8,6,28,22,buoy\n", "b.png,1,1,5,5,buoy\n"
    labels = {"data/all.csv": a + b, "data/train_labels.csv": a, "data/val_labels.csv": b}
    root = write(["images/a.png", "images/b.png"], labels)
    assert read(root).audit["splits_given"] == {"train": 1, "val": 1}
    with pytest.raises(InputError, match=r"all\.csv and .*val_labels\.csv"):
        read(write([], {"data/val_labels.csv": b.replace("5", "6")}))


def test_spellings_of_a_class(write, read):
    names = ["bou\u00e9e", "boue\u0301e", "Raft", "raft"]
    rows = [f"a.png,{n},1,9,9,{name}" for n, name in enumerate(names)]
    found = read(write(["val/a.png"], {"labels.csv": "\n".join(rows)}))
    assert found.whole.truth.labels.tolist() == [1, 1, 0, 2]
    assert "'Raft' and 'raft' are kept apart" in " ".join(found.audit["notes"])


def test_converted_yolo_labels_do_not_hide_ignored_regions(write, read):
    labels = {
        "val/annotations/a.txt": "8,6,20,16,1,4,0,0\n1,1,4,4,0,0,0,0",
        "val/labels/a.txt": "3 0.28125 0.291667 0.3125 0.333333",
    }
    (own,) = boxes(read(write(["val/images/a.png"], labels))).values()
    assert own[0] == ("car", BOX) and ("car", (1, 1, 5, 5), "region") in own


def test_a_split_of_only_blank_label_files(write, read):
    labels = {"train/annotations/a.txt": "8,6,20,16,1,4,0,0", "val/annotations/b.txt": ""}
    found = read(write(["train/images/a.png", "val/images/b.png"], labels))
    assert list(boxes(found).values()) == [[("car", BOX)], []]


def test_label_studios_coco_export_has_upright_boxes(root, files, write, read):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    document = {
        "info": {"contributor": "Label Studio"},
        "images": [{"id": 0, "file_name": "a.png", "width": 64, "height": 48}],
        "categories": [{"id": 0, "name": "buoy"}],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": [8, 6, 20, 16]}],
    }
    write([], {"val/result.json": document})
    PIL.Image.fromarray(files.picture(0)).save(root / "val/a.png", exif=exif)
    assert boxes(read(root)) == {"val/a.png": [("buoy", BOX)]}


def test_dota(write, read):
    labels = {
        "train/labelTxt/P1.txt": "",
        "val/labelTxt/P1.txt": "\ufeffimagesource:GoogleEarth\r\ngsd:null\r\n"
        "8 12 16 6 28 14 20 22 small vehicle 0\r\n1 1 5 1 5 5 1 5 ship 1\r\n2 2 6 2 6 6 2 6 ship",
    }
    root = write([f"{split}/images/P1.png" for split in ("train", "val", "test")], labels)
    found = read(root)
    assert "Left out the 1 images" in found.audit["notes"][0]
    assert boxes(found) == {
        "train/images/P1.png": [],
        "val/images/P1.png": [
            ("small vehicle", BOX),
            ("ship", (1, 1, 5, 5), "difficult"),
            ("ship", (2, 2, 6, 6)),
        ],
    }
    with pytest.raises(InputError, match=r"different boxes in .*labelTxt.* and .*labelTxt"):
        read(write([], {"val/labelTxt-v1.5/P1.txt": "1 1 5 1 5 5 1 5 ship 1"}))


def test_kitti_as_distributed(write, read):
    def row(name, *corners):
        return f"{name} 0.00 0 -1.5 {' '.join(map(str, corners))} -1 -1 -1 -1000 -1000 -1000 -10\n"

    labels = {
        "training/label_2/000000.txt": row("Car", *BOX) + row("DontCare", 1, 1, 5, 5),
        "training/label_2/000001.txt": row("Van", *BOX),
        "training/calib/000000.txt": "P0: 1 0 0 0 0 1 0 0 0 0 1 0",
        "ImageSets/train.txt": "000000",
        "ImageSets/val.txt": "000001",
        "ImageSets/test.txt": "000000\n000001",
    }
    folders = ("training/image_2", "training/image_3", "testing/image_2")
    found = read(write([f"{folder}/00000{n}.png" for folder in folders for n in (0, 1)], labels))
    assert (found.audit["splits_given"], found.audit["boxes"]) == ({"train": 1, "val": 1}, 3)
    assert boxes(found) == {
        "training/image_2/000000.png": [
            ("Car", BOX),
            ("Car", (1, 1, 5, 5), "region"),
            ("Van", (1, 1, 5, 5), "region"),
        ],
        "training/image_2/000001.png": [("Van", BOX)],
    }


def test_visdrone_as_distributed(write, read):
    parts = [f"VisDrone2019-DET-{split}" for split in ("train", "val", "test-dev")]
    text = "8,6,20,16,1,4,0,0,\n1,1,4,4,0,0,0,0\n2,2,4,4,0,11,0,0\n"
    images = [f"{part}/images/a.png" for part in (*parts, "VisDrone2019-DET-test-challenge")]
    root = write(images, {f"{part}/annotations/a.txt": text for part in parts})
    found = read(root)
    assert found.audit["splits_given"] == {"train": 1, "val": 1, "test": 1}
    classes = found.audit["classes"]
    regions = [(name, (n, n, n + 4, n + 4), "region") for n in (1, 2) for name in classes]
    assert len(classes) == 10 and boxes(found)[images[0]] == [("car", BOX), *regions]
    with pytest.raises(InputError, match=r"a\.txt, line 4: score 1 and category 12"):
        read(write([], {f"{parts[1]}/annotations/a.txt": text + "1,1,4,4,1,12,0,0"}))


@pytest.fixture
def own(write, read, tmp_path, monkeypatch):
    """Reads two images with a reader that has this body."""
    root = write(["a.png", "b.png"], {"notes.dat": "28"})
    monkeypatch.chdir(tmp_path)

    def run(body, **keys):
        (tmp_path / "mine.py").write_text(f"def read(folder):\n    {body}\n")
        return read(root, format="mine:read", **keys)

    return run


def test_an_own_reader_follows_its_code_and_its_files(own, root):
    body = """right = int((folder / "notes.dat").read_text())
    yield {"image": "a.png", "boxes": [(0, 8, 6, right, 22)], "split": "valid"}
    yield {"image": folder / "a.png", "boxes": [(1, 1, 1, 5, 5, "difficult")], "split": "val"}
    yield {"image": "b.png", "boxes": [], "split": "train"}"""
    found = own(body, names=["buoy", "raft"])
    assert found.audit["splits_given"] == {"train": 1, "val": 1}
    assert boxes(found) == {
        "a.png": [("buoy", BOX), ("raft", (1, 1, 5, 5), "difficult")],
        "b.png": [],
    }
    (root / "notes.dat").write_text("30")
    assert boxes(own(body))["a.png"][0] == ("class0", (8, 6, 30, 22))
    assert boxes(own(body.replace("8, 6", "9, 6")))["a.png"][0] == ("class0", (9, 6, 30, 22))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("yield 1 / 0", r"mine\.py, line 2: ZeroDivisionError"),
        ("return ['a.png']", "record 1: is 'a.png'. Yield"),
        ("yield {'image': 'a.png', 'box': []}", "Did you mean 'boxes'"),
        ("yield {'image': 'c.png', 'boxes': []}", r"no image at .*c\.png"),
        ("yield {'image': 'a.png', 'boxes': [(1, 2, 3, 4)]}", r"`boxes` is \[\(1, 2, 3, 4\)\]"),
        ("yield {'image': 'a.png', 'boxes': [('a', 1, 2, 3, 4, 0.9)]}", "ends in 0.9"),
        ("yield {'image': 'a.png', 'boxes': [], 'split': 'dev'}", "'dev' is not a split"),
    ],
)
def test_an_own_readers_mistakes_are_named(own, body, cause):
    with pytest.raises(InputError, match=cause):
        own(body)


@pytest.mark.parametrize(
    ("header", "row", "label"),
    [
        ("x1,y1,x2,y2,x3,y3,x4,y4,class", "8,10,20,6,28,18,16,22,raft", "raft"),
        ("x0,y0,x1,y1,x2,y2,x3,y3,class", "8,10,20,6,28,18,16,22,raft", "raft"),
        ("x0,y0,x1,y1,width,height,class", "8,6,28,22,64,48,raft", "raft"),
        ("xmin,ymin,xmax,ymax,target", "8,6,28,22,3", "3"),
    ],
)
def test_csv_corners_and_missing_values(write, read, header, row, label):
    table = f"image,{header}\na.png,{row}\nb.png{',NaN' * 4}"
    found = read(write(["a.png", "b.png"], {"boxes.csv": table}))
    assert boxes(found) == {"a.png": [(label, BOX)], "b.png": []}


FRACTIONS = {
    "images": [{"id": 1, "file_name": "a.png"}],
    "categories": [{"id": 1, "name": "raft"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [0.2, 0.2, 0.5, 0.5]}],
}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"a.csv": "image,cx,cy,w,h,theta\na.png,20,20,16,8,1.2"}, "an angle of 1.2"),
        ({"a.csv": "a.png,0,8,6,28,22\na.png,0,9,7,30,25\nb.png,0,4,5,20,30"}, "has no header"),
        ({"a.csv": "a.png,20,20,16,8,raft"}, "has no header"),
        ({"coco.json": FRACTIONS}, "coco.json: no coordinate in the dataset is over 0.7"),
    ],
)
def test_boxes_in_another_convention_are_refused(write, read, labels, message):
    with pytest.raises(InputError, match=message):
        read(write(["a.png", "b.png"], labels))


def test_an_example_submission_is_no_second_description(write, read):
    labels = {
        "boxes.csv": "image,xmin,ymin,xmax,ymax\na.png,8,6,28,22\nb.png,8,6,28,22",
        "sample_submission.csv": "image,xmin,ymin,xmax,ymax\nb.png,0,0,9,9",
    }
    assert boxes(read(write(["a.png", "b.png"], labels)))["b.png"] == [("object", BOX)]


def test_a_labelled_image_of_another_type_is_read_or_reported(write, read):
    labels = dict.fromkeys(["a.txt", "b.txt", "c.txt"], "0 0.5 0.5 0.2 0.2")
    found = read(write(["a.png", "b.jfif", "c.ppm"], labels))
    assert list(boxes(found)) == ["a.png", "b.jfif"]
    assert kinds(found) == ["label without image"]
