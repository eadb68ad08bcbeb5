from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from nets.evaluation.confusion import confusion_matrix
from nets.evaluation.detections import Detections
from nets.evaluation.drawing import class_colour, draw_boxes, sheet
from nets.evaluation.examples import marks
from nets.evaluation.figures import draw_figures
from nets.evaluation.metrics import score
from nets.evaluation.outcomes import outcomes
from nets.evaluation.panels import FALSE, HIT, MISSED, Mark, tile
from nets.samples import Samples, Truth


def test_confusion_tells_mistakes_misses_and_false_alarms_apart():
    boxes = np.array([[20 * place, 0, 20 * place + 10, 10] for place in range(5)], float)
    truth = Truth(
        classes=("ship", "buoy"),
        names=["only"],
        sizes=np.array([[100, 100]]),
        image=np.zeros(4, int),
        boxes=boxes[:4],
        labels=np.array([0, 0, 1, 1]),
        crowd=np.array([False, False, False, True]),
    )
    found = Detections(
        image=np.zeros(5, int),
        boxes=boxes[[0, 0, 1, 3, 4]],
        scores=np.array([0.9, 0.5, 0.9, 0.9, 0.9]),
        labels=np.array([1, 0, 1, 1, 0]),
    )
    assert confusion_matrix(outcomes(truth, found)).tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize("classes", [2, 30])
def test_figures_take_any_names_and_show_the_same_images(random_case, tmp_path, classes):
    truth, found = random_case(3, images=9, classes=classes)
    truth = replace(truth, classes=(r"$\broken{$", "_судно\n" * 9, *truth.classes[2:]))
    images = [np.full((64, 64, 3), 25 * index, np.uint8) for index in range(9)]
    samples = Samples(truth=truth, images=images, image_size=64)
    pages = []
    for detections in (found, found[:0]):
        draw_figures(samples, detections, score(truth, detections), tmp_path)
        pages.append(np.asarray(Image.open(tmp_path / "predictions.jpg")))
    written = sorted(path.name for path in tmp_path.iterdir())
    assert written == ["confusion.png", "pr_curves.png", "predictions.jpg"]
    assert np.median(pages[0][110:590], (0, 2))[250] == np.median(pages[1][110:590], (0, 2))[250]
    assert pages[0].shape == pages[1].shape and not np.array_equal(*pages)


def ships(count):
    boxes = np.array([[20 * place, 0, 20 * place + 10, 10] for place in range(count + 1)], float)
    zeros = np.zeros(count + 1, int)
    truth = Truth(
        classes=("ship",),
        names=["only"],
        sizes=np.array([[20 * count + 20, 20]]),
        image=zeros[1:],
        boxes=boxes[:-1],
        labels=zeros[1:],
        crowd=zeros[1:] > 0,
    )
    return truth, Detections(image=zeros, boxes=boxes, scores=zeros + 0.9, labels=zeros)


def test_one_false_box_is_paler_than_three_misses_and_many_hits(tmp_path):
    truth, found = ships(197)
    samples = Samples(truth=truth, images=[np.zeros((2, 64, 3), np.uint8)], image_size=64)
    draw_figures(samples, found[3:], score(truth, found[3:]), tmp_path)
    grey = np.asarray(Image.open(tmp_path / "confusion.png").convert("L"))
    hits, missed, false, empty = grey[np.ix_([100, 320], [240, 480])].flat
    assert hits < missed < false < empty


def test_hits_misses_and_false_boxes_are_marked_apart():
    truth, found = ships(2)
    judged = outcomes(truth, found[1:])
    assert [(mark.box[0], mark.line) for mark in marks(judged, 0)] == [
        (20, HIT),
        (40, FALSE),
        (0, MISSED),
    ]
    assert [[mark.line for mark in marks(judged, 0, about=row)] for row in (0, 1)] == [
        [MISSED],
        [HIT],
    ]


@pytest.mark.parametrize("shade", [0, 128, 255])
def test_the_marks_differ_in_grey_on_any_image(shade):
    image, dashes = np.full((50, 50, 3), shade, np.uint8), []
    for line in (HIT, MISSED, FALSE):
        drawn = tile(image, (100, 100), 200, [Mark((30, 30, 70, 70), line)], (25, 25, 75, 75))
        top = np.asarray(drawn.convert("L"))[18, 15:185] > 100
        dashes.append(np.count_nonzero(np.diff(top)) // 2)
    assert dashes[0] == 1 and 4 <= dashes[1] <= dashes[2] / 2


def test_boxes_are_drawn_in_place_on_a_copy():
    image = np.zeros((40, 60, 3), np.uint8)
    drawn = draw_boxes(image, np.array([[10, 20, 30, 35]]), np.array([0]), ["ship"])
    rows, columns = drawn.any(2).nonzero()
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == [10, 20, 29, 34]
    assert tuple(drawn[20, 10]) == class_colour(0)
    assert not image.any()


def test_a_sheet_holds_every_image_whole():
    images = [np.full((5 + index, 9 - index, 3), 100 + index, np.uint8) for index in range(5)]
    page = sheet(images, columns=2)
    assert [(page == image[0, 0, 0]).sum() for image in images] == [image.size for image in images]
