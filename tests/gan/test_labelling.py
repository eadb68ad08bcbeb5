import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gan.labelling import REJECTIONS, Judge, Opinion, mask_regions
from gan.scenes import Channels, Scene

SHIP, OTHER = [30, 30, 50, 40], [4, 50, 24, 60]


def scene(*boxes, labels=None):
    image = np.full((64, 64, 3), 30, np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 220
    labels = np.array(labels or [2] * len(boxes), np.int64)
    return Scene(image, np.array(boxes, np.float64).reshape(-1, 4), labels)


SOURCE = scene([5, 5, 25, 15])


def masks(*boxes):
    channels = Channels(SOURCE)
    return channels.masks(channels.encode(scene(*boxes))[None])[0]


def sees(*boxes, certainty=1.5, label=2):
    count = len(boxes)
    return Opinion(scene(*boxes).boxes, np.full(count, label), np.full(count, certainty))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(st.tuples(*[st.integers(1, 14)] * 2, st.sampled_from([0, 3])), min_size=1, max_size=4)
)
def test_boxes_and_pixels_come_back_from_the_channels(shapes):
    boxes = [[16 * n, 7, 16 * n + w, 7 + h] for n, (w, h, _) in enumerate(shapes)]
    original = scene(*boxes, labels=[label for *_, label in shapes])
    channels = Channels(original)
    encoded = channels.encode(original)[None]
    found, labels, _ = mask_regions(channels.masks(encoded)[0], channels.classes)
    order = found[:, 0].argsort()
    assert found[order].tolist() == boxes
    assert labels[order].tolist() == original.labels.tolist()
    assert np.array_equal(channels.images(encoded)[0], original.image)


def test_a_grey_source_has_one_colour_channel_and_a_coloured_one_three():
    coloured = scene(SHIP)
    coloured.image[..., 0] = 200
    assert len(Channels(SOURCE).encode(SOURCE)) == 2
    encoded = Channels(coloured).encode(coloured)[None]
    assert encoded.shape[1] == 4
    assert np.array_equal(Channels(coloured).images(encoded)[0], coloured.image)


CASES = {
    "blank": (scene(), masks(SHIP), sees(SHIP)),
    "copy": (SOURCE, masks(SHIP), sees(SHIP)),
    "collapsed": (scene(OTHER), masks(OTHER), sees(OTHER)),
    "empty": (scene(SHIP), masks(), sees()),
    "fragment": (scene(SHIP), masks(SHIP, [0, 0, 2, 15]), None),
    "unlabelled": (scene(SHIP, OTHER), masks(SHIP), sees(SHIP, OTHER)),
    "unconfirmed": (scene(SHIP, OTHER), masks(SHIP, OTHER), sees(SHIP)),
    "faint": (scene(SHIP), masks(SHIP, OTHER), sees(SHIP, OTHER)),
}


@pytest.mark.parametrize("reason", REJECTIONS)
def test_each_fault_is_rejected_by_name(reason):
    judge = Judge(SOURCE, "mask" if reason == "fragment" else "agreed")
    assert isinstance(judge(scene(OTHER).image, masks(OTHER), sees(OTHER)), Scene)
    sample, mask, opinion = CASES[reason]
    assert judge(sample.image, mask, opinion) == reason


@pytest.mark.parametrize("opinion", [sees(SHIP, label=1), sees(SHIP, certainty=0.9)])
def test_another_class_or_a_doubt_confirms_nothing(opinion):
    assert Judge(SOURCE, "agreed")(scene(SHIP).image, masks(SHIP), opinion) == "unconfirmed"


def test_the_detector_decides_whether_a_fragment_is_an_object():
    boat = [0, 0, 4, 12]
    for seen in ([SHIP], [boat, SHIP]):
        found = Judge(SOURCE, "agreed")(scene(SHIP, boat).image, masks(SHIP, boat), sees(*seen))
        assert found.boxes.tolist() == seen


def test_touching_ships_are_not_passed_off_as_one():
    ships = [SHIP, [30, 40, 50, 50]]
    verdict = Judge(SOURCE, "agreed")(scene(*ships).image, masks(*ships), sees(*ships))
    assert verdict == "unlabelled"


@pytest.mark.parametrize(("method", "left"), [("mask", 30), ("detector", 32), ("agreed", 31)])
def test_each_method_gives_its_own_box(method, left):
    opinion = None if method == "mask" else sees([32, 30, 50, 40])
    speck = [0, 0, 1, 2]
    found = Judge(SOURCE, method)(scene(SHIP).image, masks(SHIP, speck), opinion)
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[left, 30, 50, 40]], [2])
