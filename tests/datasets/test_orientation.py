"""Boxes on images that have an EXIF orientation."""

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from orchestrator.datasets.store import original_image

WIDE, SQUARE = (60, 40), (40, 40)
NEAR, FAR = (10, 5, 30, 15), (35, 5, 58, 15)
"""Boxes on the stored pixels. Only the second is outside a wide image with its sides swapped."""


def bright_box(pixels):
    y, x = (np.atleast_3d(pixels)[..., 0] > 200).nonzero()
    return [x.min(), y.min(), x.max() + 1, y.max() + 1]


@pytest.fixture
def photo(files, root):
    """Writes a bright object, and labels it as a tool that shows `frame` would."""

    def write(name, orientation, frame, size=WIDE, box=NEAR, states=None, scale=1, yolo=False):
        pixels = np.random.default_rng(ord(name)).integers(0, 99, size[::-1], np.uint8)
        pixels[box[1] : box[3], box[0] : box[2]] = 255
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        (root / "val").mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels).save(file := root / f"val/{name}.png", exif=exif)
        shown = {"stored": pixels, "nothing": np.zeros((0, 0))}
        shown["upright"] = np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(file)))
        x1, y1, x2, y2 = np.multiply(bright_box(shown[frame]), scale)
        height, width = np.multiply(shown[states or frame].shape, scale)
        if yolo:
            row = np.divide([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], [width, height] * 2)
            files.put(file.with_suffix(".txt"), " ".join(map(str, [0, *row])))
            return
        files.put(
            file.with_suffix(".xml"),
            f"<annotation><size><width>{width}</width><height>{height}</height></size><object>"
            f"<name>a</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
            f"<ymax>{y2}</ymax></bndbox></object></annotation>",
        )

    return write


def on_their_objects(found):
    part = found.splits["val"]
    objects = [bright_box(original_image(part.pool, row)) for row in part.rows]
    return np.isclose(part.truth.boxes, objects).all(axis=1).tolist()


def unsure(found):
    return any("data.drawn_on" in note for note in found.audit["notes"])


@pytest.mark.parametrize("frame", ["upright", "stored"])
@pytest.mark.parametrize("scale", [1, 0.5, 2])
def test_images_that_keep_their_size_follow_those_that_do_not(photo, root, read, frame, scale):
    for orientation in range(1, 9):
        photo("abcdefgh"[orientation - 1], orientation, frame, scale=scale)
        photo("ijklmnop"[orientation - 1], orientation, frame, SQUARE, scale=scale)
    found = read(root)
    assert on_their_objects(found) == [True] * 16
    assert not unsure(found)


@pytest.mark.parametrize(
    ("frame", "states"), [("stored", "nothing"), ("upright", "nothing"), ("upright", "stored")]
)
def test_boxes_that_fit_one_way_only_decide(photo, root, read, frame, states):
    photo("a", 6, frame, box=FAR, states=states)
    photo("b", 8, frame, states=states)
    photo("c", 3, frame, states=states)
    found = read(root)
    assert on_their_objects(found) == [True] * 3
    assert not unsure(found)


@pytest.mark.parametrize("yolo", [False, True])
@pytest.mark.parametrize("frame", ["upright", "stored"])
def test_without_evidence_the_audit_says_so_and_a_key_decides(photo, root, read, frame, yolo):
    for orientation in range(2, 9):
        size = WIDE if yolo else SQUARE
        photo("abcdefgh"[orientation - 1], orientation, frame, size, (2, 5, 30, 15), yolo=yolo)
    found = read(root)
    assert unsure(found)
    assert on_their_objects(found) == [frame == "upright"] * 7
    found = read(root, drawn_on=frame)
    assert all(on_their_objects(found)) and not unsure(found)


def test_images_from_two_tools_each_keep_their_own_frame(photo, root, read):
    photo("a", 6, "stored")
    photo("b", 6, "upright")
    photo("c", 3, "upright")
    found = read(root)
    assert on_their_objects(found) == [True] * 3
    assert unsure(found)
