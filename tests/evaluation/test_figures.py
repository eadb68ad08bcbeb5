from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from nets.evaluation.confusion import confusion_matrix
from nets.evaluation.detections import Detections
from nets.evaluation.drawing import class_colour, draw_boxes, sheet
from nets.evaluation.figures import draw_figures
from nets.evaluation.metrics import score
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
    assert confusion_matrix(truth, found).tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]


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
    assert np.array_equal(pages[0][:, :360], pages[1][:, :360])
    assert not np.array_equal(*pages)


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
