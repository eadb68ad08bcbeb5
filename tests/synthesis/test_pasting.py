"""Real objects pasted into real images."""

from dataclasses import replace

import numpy as np
import pytest

from nets.samples import Samples, Truth
from orchestrator.study.record import Study
from orchestrator.trainers.detector.notes import describe_pasting
from orchestrator.trainers.detector.pasting import MOST_OBJECTS, with_pasted_objects
from orchestrator.trainers.detector.task import Addition

SEA, LAND, SHIPS = 30, 130, (200, 250)
"""Grey levels. A ship's tells its class."""


def harbours(seed, count=12, seas=(SEA,)):
    """Land on the left, and ships on the right. The originals are twice as large."""
    rng, images, rows = np.random.default_rng(seed), [], []
    for index in range(count):
        image = np.full((rng.integers(80, 128), 128, 3), seas[index % len(seas)], np.uint8)
        image[:, : rng.integers(30, 70)] = LAND
        for top in (8, 44):
            x, y, label = rng.integers(76, 108), top + rng.integers(10), rng.integers(2)
            right, bottom = x + rng.integers(5, 14), y + rng.integers(5, 14)
            image[y:bottom, x:right] = SHIPS[label]
            rows.append((index, x, y, right, bottom, label))
        images.append(image)
    rows = np.array(rows)
    truth = Truth(
        classes=("boat", "tanker"),
        names=[str(index) for index in range(count)],
        sizes=2 * np.array([image.shape[1::-1] for image in images]),
        image=rows[:, 0],
        boxes=2.0 * rows[:, 1:5],
        labels=rows[:, 5],
        crowd=np.zeros(len(rows), bool),
    )
    return Samples(truth=truth, images=images, image_size=128)


def scenes(samples):
    """Each image's grey levels, boxes in its own pixels, and labels."""
    truth = samples.truth
    for index, image in enumerate(samples.images):
        own = truth.image == index
        yield image[..., 0], (truth.boxes[own] / 2).astype(int), truth.labels[own]


@pytest.mark.parametrize("seed", range(5))
def test_every_object_has_its_exact_box_and_class_and_no_other_pixel_is_one(seed):
    real = harbours(seed)
    before = [image.copy() for image in real.images]
    pasted = with_pasted_objects(real, [*range(10)] * 3, seed)
    assert len(pasted.images) == 30 and len(pasted.truth.boxes) > 30 * 2.5
    for image, boxes, labels in scenes(pasted):
        painted = np.zeros_like(image)
        for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True):
            assert not painted[y1:y2, x1:x2].any()
            painted[y1:y2, x1:x2] = SHIPS[label]
        assert np.array_equal(painted, image * (image > LAND)) and len(boxes) <= 2 + MOST_OBJECTS
    assert all(map(np.array_equal, before, real.images))


@pytest.mark.parametrize("seed", range(5))
def test_a_ship_from_a_sea_as_bright_as_land_is_not_put_on_land(seed):
    real = harbours(seed, seas=(SEA, LAND))
    # Half the scenes are mirrored, so that the places of ships include other scenes' land.
    mirrored = real.truth.image % 4 >= 2
    boxes = real.truth.boxes.copy()
    boxes[mirrored, ::2] = 256 - boxes[mirrored][:, [2, 0]]
    images = [each[:, ::-1].copy() if i % 4 >= 2 else each for i, each in enumerate(real.images)]
    real = replace(real, images=images, truth=replace(real.truth, boxes=boxes))
    pasted = with_pasted_objects(real, [*range(12)] * 3, seed)
    hosts = (real.images[int(name.split()[0])][..., 0] for name in pasted.truth.names)
    under = [
        host[y1:y2, x1:x2].mean()
        for host, (_, boxes, _) in zip(hosts, scenes(pasted), strict=True)
        for x1, y1, x2, y2 in boxes[2:]
        if (host == SEA).any()
    ]
    assert len(under) > 10 and max(under) < SEA + 12


def test_a_crowd_region_is_kept_and_never_pasted():
    real = harbours(0)
    crowd = real.truth.labels == 1
    real = replace(real, truth=replace(real.truth, crowd=crowd))
    truth = with_pasted_objects(real, [*range(12)], 0).truth
    assert truth.crowd.sum() == (truth.labels == 1).sum() == crowd.sum()
    assert len(truth.crowd) > len(crowd)


def test_an_image_without_objects_stays_as_it_is():
    real = harbours(0)
    keys = {key: getattr(real.truth, key)[2:] for key in ("image", "boxes", "labels", "crowd")}
    pasted = with_pasted_objects(replace(real, truth=replace(real.truth, **keys)), [0] * 5, 0)
    assert not len(pasted.truth.boxes)
    assert all(np.array_equal(image, real.images[0]) for image in pasted.images)


@pytest.mark.parametrize("filled", [False, True])
def test_the_reader_is_told_how_much_was_pasted(tmp_path, filled):
    real, study = harbours(0), Study.model_construct(notes=[])
    if filled:
        whole = np.hstack([np.zeros((24, 2)), real.truth.sizes[real.truth.image]])
        real = replace(real, truth=replace(real.truth, boxes=whole))
    describe_pasting(real, Addition(12, pasted=True), study, tmp_path)
    truth = with_pasted_objects(real, [*range(12)], 0).truth
    changed = np.count_nonzero(np.bincount(truth.image) > 2)
    boats = (truth.labels == 0).sum() - (real.truth.labels == 0).sum()
    (note,) = study.notes
    assert f"12 images for pasting, {changed} gained" in note and (changed == 0) == filled
    assert (f"{boats} boat" in note) == bool([*tmp_path.glob("pasted-*.jpg")]) == (not filled)
