"""Rotated boxes, polygons and keypoints in YOLO, VOC and COCO files."""

import json
import math

import cv2
import numpy as np
import pytest

from nets.errors import InputError
from orchestrator.datasets.formats.geometry import rotated_hull

# A 16 × 20 box around (18, 14), turned by 30 degrees.
POINTS = cv2.boxPoints(((18, 14), (16, 20), 30)).astype(float).round(4)
HULL = [*POINTS.min(axis=0), *POINTS.max(axis=0)]
FLAT = POINTS.ravel().tolist()
UNTURNED = "<bndbox><xmin>10</xmin><ymin>4</ymin><xmax>26</xmax><ymax>24</ymax>{}</bndbox>"
ONE_BASED = "<bndbox><xmin>11</xmin><ymin>5</ymin><xmax>27</xmax><ymax>25</ymax></bndbox>"
ROBNDBOX = (
    f"<robndbox><cx>18</cx><cy>14</cy><w>16</w><h>20</h><angle>{math.pi / 6}</angle></robndbox>"
)


def each_point(template, names="1234"):
    return "".join(template.format(n=n, x=x, y=y) for n, (x, y) in zip(names, POINTS, strict=True))


@pytest.fixture
def boxes(files, root, read):
    def boxes(name, text):
        files.put(root / "val/a.png", files.picture(0))
        files.put(root / "val" / name, text)
        return read(root).whole.truth.boxes

    return boxes


def voc(shape):
    return f"<annotation><object><name>ship</name>{shape}</object></annotation>"


def coco(keys):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": 1, "name": "ship"}],
            "annotations": [{"image_id": 1, "category_id": 1, **keys}],
        }
    )


def test_the_hull_of_any_rotated_box_is_that_of_its_corners():
    for x, y, width, height, degrees in np.random.default_rng(0).uniform(1, 400, (200, 5)):
        points = cv2.boxPoints(((x, y), (width, height), degrees - 200))
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        expected = [*points.min(axis=0), *points.max(axis=0)]
        assert rotated_hull(corners, degrees - 200) == pytest.approx(expected, abs=1e-3)


NUMBERED = each_point("<x{n}>{x}</x{n}><y{n}>{y}</y{n}>")
SIDES = ("left_top", "right_top", "right_bottom", "left_bottom")
ROTATION = (
    "<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>"
)
ROTATED = {
    "CVAT VOC": ("a.xml", voc(UNTURNED.format("") + ROTATION)),
    "rotation tag": ("a.xml", voc(UNTURNED.format("<rotation>30</rotation>"))),
    "roLabelImg": ("a.xml", voc(ROBNDBOX)),
    "both boxes": ("a.xml", voc(UNTURNED.format("") + ROBNDBOX)),
    "both boxes, counted from 1": (
        "a.xml",
        voc(ONE_BASED + ROBNDBOX),
    ),
    "corners beside the unturned box": (
        "a.xml",
        voc(f"{UNTURNED.format('')}<robndbox>{NUMBERED}</robndbox>"),
    ),
    "angle and polygon": (
        "a.xml",
        voc(f"{UNTURNED.format('')}<angle>30</angle><polygon>{NUMBERED}</polygon>"),
    ),
    "DIOR-R": (
        "a.xml",
        voc(f"<robndbox>{each_point('<x_{n}>{x}</x_{n}><y_{n}>{y}</y_{n}>', SIDES)}</robndbox>"),
    ),
    "SSDD": (
        "a.xml",
        voc(f"<rotated_bndbox><rotated_bbox_w>1</rotated_bbox_w>{NUMBERED}</rotated_bndbox>"),
    ),
    "corners in bndbox": ("a.xml", voc(f"<bndbox>{NUMBERED}</bndbox>")),
    "polygon": ("a.xml", voc(f"<polygon>{NUMBERED}</polygon>")),
    "LabelMe website": (
        "a.xml",
        voc(f"<polygon>{each_point('<pt><x>{x}</x><y>{y}</y></pt>')}</polygon>"),
    ),
    "points": ("a.xml", voc(f"<points>{each_point('<point>{x},{y}</point>')}</points>")),
    "CVAT COCO": ("x.json", coco({"bbox": [10, 4, 16, 20], "attributes": {"rotation": 30}})),
    "angle and outline": (
        "x.json",
        coco({"bbox": [10, 4, 16, 20], "angle": 0.52, "segmentation": [FLAT]}),
    ),
    "Detectron2": ("x.json", coco({"bbox": [18, 14, 16, 20, -30], "bbox_mode": 4})),
    "five numbers": ("x.json", coco({"bbox": [10, 4, 16, 20, 0.52], "segmentation": [FLAT]})),
    "eight numbers": ("x.json", coco({"bbox": FLAT})),
    "outline alone": ("x.json", coco({"bbox": [], "segmentation": [FLAT]})),
    "YOLO OBB": ("a.txt", "0 " + " ".join(map(str, (POINTS / (64, 48)).ravel()))),
    "labelImg-OBB": ("a.txt", "YOLO_OBB\n0 18 14 16 20 -30"),
}


@pytest.mark.parametrize("tool", ROTATED)
def test_a_rotated_box_becomes_the_box_around_it(boxes, tool):
    assert boxes(*ROTATED[tool]).tolist() == [pytest.approx(HULL, abs=1e-3)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.json", coco({"bbox": [10, 4, 16, 20, 0.52]})),
        ("a.xml", voc(UNTURNED.format("<angle>1</angle>"))),
        ("x.json", coco({"bbox": [10, 4, 16, 20], "angle": 30})),
        ("x.json", coco({"bbox": [10, 4, 16, 20], "attributes": {"theta": "0.52"}})),
        ("a.xml", voc(UNTURNED.format("") + "<angle>-30</angle>")),
        ("a.xml", voc(UNTURNED.format("") + ROTATION.replace("rotation", "Angle"))),
        ("a.xml", voc(UNTURNED.format("") + ROBNDBOX.replace("angle", "theta"))),
        ("a.txt", "0 0.3 0.3 0.2 0.2 0.52"),
    ],
    ids=lambda value: value[:6],
)
def test_an_angle_of_unknown_unit_is_refused(boxes, name, text):
    with pytest.raises(InputError, match=f"{name}.*rotated"):
        boxes(name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.json", coco({"bbox": [10, 4, 16, 20], "angle": 0.0})),
        ("x.json", coco({"bbox": [10, 4, 16, 20], "attributes": {"angle": 45, "rotation": 0}})),
        (
            "x.json",
            coco({"bbox": [10, 4, 16, 20], "angle": 9, "segmentation": [9.9, 4, 26, 9, 12, 24]}),
        ),
        ("a.xml", voc(UNTURNED.format("") + "<angle>front</angle><robndbox/>")),
        (
            "a.xml",
            voc(
                UNTURNED.format("") + ROBNDBOX.replace(str(math.pi / 6), "0").replace("18", "18.3")
            ),
        ),
    ],
    ids=lambda value: value[:6],
)
def test_a_box_that_is_not_turned_or_already_lies_around_its_outline_stays(boxes, name, text):
    assert boxes(name, text).tolist() == [[10, 4, 26, 24]]


def text_of(rows):
    return "\n".join("0 " + " ".join(f"{value:.6f}" for value in row) for row in rows)


def poses(seed, keypoints, columns):
    """Rows of boxes with keypoints, and the boxes' corners in a 64 × 48 image."""
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.05, 0.7, (12, 2))
    centres = rng.uniform(sizes / 2, 1 - sizes / 2)
    points = centres[:, None] + sizes[:, None] * rng.uniform(-0.5, 0.5, (12, keypoints, 2))
    points = np.dstack([points, rng.integers(1, 3, (12, keypoints))])[..., :columns]
    points[rng.random((12, keypoints)) < 0.1] = 0
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2]) * (64, 48, 64, 48)
    return text_of(np.hstack([centres, sizes, points.reshape(12, -1)])), corners


@pytest.mark.parametrize("keypoints", [1, 2, 4, 17])
def test_keypoints_are_told_by_their_visibility_or_by_kpt_shape(files, root, boxes, keypoints):
    text, corners = poses(keypoints, keypoints, 3)
    assert boxes("a.txt", text) == pytest.approx(corners, abs=1e-3)
    text, corners = poses(keypoints, keypoints, 2)
    with pytest.raises(InputError, match=rf"a.txt, line 1: .* {keypoints} keypoints"):
        boxes("a.txt", text)
    files.put(root / "data.yaml", f"kpt_shape: [{keypoints}, 2]")
    assert boxes("a.txt", text) == pytest.approx(corners, abs=1e-3)


@pytest.mark.parametrize("corners", [4, 5, 8, None])
@pytest.mark.parametrize("span", [(0.3, 0.5), (0.1, 0.9)])
def test_small_polygons_are_not_taken_for_keypoints(boxes, corners, span):
    rng, outlines = np.random.default_rng(corners or 0), []
    for _ in range(12):
        count = corners or rng.integers(3, 12)
        angles = (np.arange(count) + rng.uniform(0, 0.5, count)) * 2 * np.pi / count + rng.random()
        outline = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.02, 0.06, 2)
        outlines.append(outline + rng.uniform(*span, 2))
    expected = np.array([[*o.min(axis=0), *o.max(axis=0)] for o in outlines]) * (64, 48, 64, 48)
    assert boxes("a.txt", text_of(o.ravel() for o in outlines)) == pytest.approx(expected, abs=1e-3)


def test_a_description_can_say_that_rows_are_polygons(files, root, boxes):
    files.put(root / "data.yaml", "task: segment")
    assert boxes("a.txt", "0 .5 .5 .5 .25 .375 .5").tolist() == [[24, 12, 32, 24]]


@pytest.mark.parametrize("encoding", ["GB2312", "Shift_JIS", "Big5", "UTF-16"])
def test_xml_is_read_in_the_encoding_that_it_declares(files, root, read, boxes, encoding):
    text = voc(UNTURNED.format("")).replace("ship", "船")
    boxes("a.xml", f'<?xml version="1.0" encoding="{encoding}"?>{text}'.encode(encoding))
    assert read(root).audit["classes"] == ["船"]
    with pytest.raises(InputError, match=r"a.xml: .*must name its encoding"):
        boxes("a.xml", text.encode("gbk"))
