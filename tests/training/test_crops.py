"""Training on crops, and drawing rare classes more often."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nets.config import AugmentConfig, TrainConfig
from nets.samples import Samples, Truth
from nets.training.layout import Composer
from nets.training.loop import validate
from nets.training.memory import training_bytes
from nets.training.render import BatchRenderer, SceneRenderer
from nets.training.sampling import MOST_REPEATS, Sampler

SIZE, CROP = 512, 96
GRIDS = {"single": {"mosaic": 0}, "four": {"mosaic9": 0}, "nine": {"mosaic9": 1}}


def painted(seed, sides=(8, 14), count=12):
    """Large black images, each with one red box anywhere, edges included."""
    rng = np.random.default_rng(seed)
    images, boxes = [], []
    for _ in range(count):
        shape, size = rng.permutation([SIZE, rng.integers(200, SIZE)]), rng.integers(*sides, 2)
        x, y = rng.integers(-60, shape - size + 60).clip(0, shape - size)
        images.append(np.zeros((*shape[::-1], 3), np.uint8))
        images[-1][y : y + size[1], x : x + size[0], 0] = 255
        boxes.append([x, y, x + size[0], y + size[1]])
    truth = Truth(
        classes=("red",),
        names=[str(index) for index in range(count)],
        sizes=np.array([image.shape[1::-1] for image in images]) * 3,
        image=np.arange(count),
        boxes=np.array(boxes) * 3.0,
        labels=np.zeros(count, int),
        crowd=np.zeros(count, bool),
    )
    return Samples(truth=truth, images=images, image_size=SIZE)


def laid_out(samples, seed, aimed=1.0, **settings):
    train = TrainConfig(image_size=SIZE, crop=CROP, crop_objects=aimed)
    augment = AugmentConfig(**{"mixup": 0, "scale": 0.3, "translate": 0.1} | settings)
    return Composer(samples, augment, train).compose(np.arange(8), np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("grid", "tiles"), [("single", 1), ("four", 4), ("nine", 9)])
def test_each_crop_shows_its_object_and_no_padding(seed, grid, tiles):
    samples = painted(seed, (6, 10))
    layout = laid_out(samples, seed, flip_vertical=0.5, **GRIDS[grid])
    images, targets = SceneRenderer(samples, CROP).render(layout), layout.targets
    assert images.shape == (8, 3, CROP, CROP)
    assert np.bincount(targets.image).tolist() == [tiles] * 8
    assert images[:, 1, 1:-1, 1:-1].max() == 0
    red = (images[:, 0] > 0.5).numpy()
    for index, box in zip(targets.image, targets.boxes, strict=True):
        left, top, right, bottom = np.rint(box).astype(int)
        assert red[index, top + 1 : bottom - 1, left + 1 : right - 1].all()
    for index, box in zip(targets.image, targets.boxes, strict=True):
        left, top, right, bottom = (np.rint(box).astype(int) + np.array([-1, -1, 1, 1])).clip(0)
        red[index, top:bottom, left:right] = False
    assert not red[:, 1:-1, 1:-1].any()


@pytest.mark.parametrize("seed", range(4))
def test_the_largest_object_of_a_mosaic_stays_whole(seed):
    samples = painted(seed, (60, 61))
    layout = laid_out(samples, seed, scale=0, mosaic9=0.5)
    sides = (layout.targets.boxes[:, 2:] - layout.targets.boxes[:, :2]).min(1)
    assert set(layout.targets.image[sides >= 59.5]) == set(range(8))


def test_crops_that_are_not_aimed_seldom_meet_an_object():
    counts = [len(laid_out(painted(s), s, aimed=0, mosaic=0).targets.image) for s in range(10)]
    assert sum(counts) < 20


def test_aimed_crops_find_objects_where_most_images_have_none():
    samples = painted(0, (6, 10))
    truth = samples.truth
    last = {key: getattr(truth, key)[-1:] for key in ("image", "boxes", "labels", "crowd")}
    layout = laid_out(replace(samples, truth=replace(truth, **last)), 0, mosaic=0)
    assert layout.targets.image.tolist() == list(range(8))


def test_images_without_boxes_or_smaller_than_a_crop_are_drawn_too():
    samples = painted(0)
    truth, images = samples.truth, [np.full((20, SIZE, 3), 255, np.uint8)] * 12
    none = {key: getattr(truth, key)[:0] for key in ("image", "boxes", "labels", "crowd")}
    samples = Samples(truth=replace(truth, **none), images=images, image_size=SIZE)
    layout = laid_out(samples, 0, mosaic=0.5)
    assert not len(layout.targets.boxes)
    assert (SceneRenderer(samples, CROP).render(layout).amax((1, 2, 3)) > 0.99).all()


@pytest.mark.parametrize("resident", [True, False])
def test_the_cpus_and_the_gpus_renderers_agree_on_crops(resident):
    samples = painted(3)
    layout = laid_out(samples, 3, 0.7, mosaic=0.8, mosaic9=0.5, mixup=0.5, rotation=40, scale=0.9)
    renderer = BatchRenderer(samples, torch.device("cpu"), CROP)
    renderer.resident = resident
    wanted = SceneRenderer(samples, CROP).render(layout)
    torch.testing.assert_close(renderer.render(layout), wanted, atol=1e-4, rtol=0)


def test_cropping_leaves_the_other_draws_alone():
    samples, generators = painted(0), [np.random.default_rng(0) for _ in range(2)]
    plain, cropped = TrainConfig(image_size=SIZE), TrainConfig(crop=CROP, rare_classes=1)
    for train, rng in zip((plain, cropped), generators, strict=True):
        Composer(samples, AugmentConfig(), train).compose(np.arange(8), rng)
    assert generators[0].random() == generators[1].random()


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"model.head": "anchor-free", "model.anchors": "auto"},
        {"model.levels": ["p3", "p4", "p5", "p6"], "loss.box": "mpdiou"},
        *({"model.arch": arch} for arch in ("ssd", "retinanet", "faster-rcnn")),
    ],
    ids=str,
)
def test_every_detector_trains_on_crops_and_scores_whole_images(make_trainer, scenes, keys):
    trainer = make_trainer({"train.image_size": 160, "train.crop": 96} | keys)
    assert trainer.passes.images.shape[2:] == (96, 96) and trainer.model.spec.image_size == 160
    row = trainer.train_epoch()
    assert np.isfinite(row["loss"]) and row["loss/box"] > 0
    assert 0 <= validate(trainer, scenes(160))[1].metrics["map50"] <= 1


def test_the_memory_of_a_step_follows_the_crop(make_trainer):
    spec = make_trainer().model.spec
    large = spec.model_copy(update={"image_size": 1024})
    assert training_bytes(large, 8, 4, side=64) == training_bytes(spec, 8, 4)


def test_rare_classes_are_drawn_by_a_power_of_their_rarity():
    # Image 0 has a box of each of two classes, image 1 the rarest, and image 402 none.
    image, labels = np.r_[0, 0, 1, 2:402], np.r_[0, 1, 2, [0] * 356, [1] * 44]
    sampler = Sampler(403, image, labels, 0.5)
    assert np.bincount(sampler.pool)[[0, 1, 2, 401, 402]].tolist() == [3, MOST_REPEATS, 1, 3, 1]
    assert len(sampler.epoch(np.random.default_rng(0))) == 403
    draws = np.linspace(0, 1, 1000, endpoint=False)
    chosen = sampler.boxes(np.zeros(1000, int), draws)
    assert (chosen == 1).sum() / (chosen == 0).sum() == pytest.approx((357 / 45) ** 0.5, rel=0.01)
    assert sampler.boxes(np.array([1, 402]), np.array([1 - 1e-17, 0.5])).tolist() == [2, -1]


def test_a_trainer_draws_a_rare_class_more_often(make_trainer):
    samples = painted(0)
    truth = replace(samples.truth, classes=("red", "rare"), labels=np.r_[1, [0] * 11])
    losses = [
        make_trainer(
            {"train.image_size": SIZE, "train.crop": 64, "train.rare_classes": power},
            samples=replace(samples, truth=truth),
        ).train_epoch()["loss"]
        for power in (0, 0, 1)
    ]
    assert losses[0] == losses[1] != losses[2]


def test_without_a_power_an_epoch_is_a_plain_shuffle():
    sampler = Sampler(9, np.arange(9), np.r_[1, [0] * 8], 0)
    order = np.random.default_rng(5).permutation(9)
    assert sampler.epoch(np.random.default_rng(5)).tolist() == order.tolist()
