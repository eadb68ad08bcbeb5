import colorsys

import cv2
import numpy as np
import pytest
import torch

from nets.config import AugmentConfig
from nets.samples import Samples, Truth
from nets.training.layout import Composer
from nets.training.photometric import blur, distort, scale_hsv, scale_hsv_each
from nets.training.render import BatchRenderer, SceneRenderer

SIZE = 96
OFF = {"hue": 0, "saturation": 0, "value": 0}


def painted(seed, count=12):
    """Black images of mixed shapes, each with one red box and one green crowd region."""
    rng = np.random.default_rng(seed)
    images, boxes = [], []
    for _ in range(count):
        width, height = rng.permutation([SIZE, rng.integers(60, SIZE)])
        x, y, w, h = *rng.integers(4, 24, 2), *rng.integers(14, 26, 2)
        images.append(np.zeros((height, width, 3), np.uint8))
        images[-1][y : y + h, x : x + w, 0] = images[-1][52:, 52:, 1] = 255
        boxes += [[x, y, x + w, y + h], [52, 52, width, height]]
    truth = Truth(
        classes=("red",),
        names=[str(index) for index in range(count)],
        sizes=np.array([image.shape[1::-1] for image in images]) * 3,
        image=np.arange(count).repeat(2),
        boxes=np.array(boxes) * 3.0,
        labels=np.zeros(2 * count, int),
        crowd=np.tile([False, True], count),
    )
    return Samples(truth=truth, images=images, image_size=SIZE)


def batch(samples, seed, **settings):
    composer = Composer(samples, AugmentConfig(**settings))
    layout = composer.compose(np.arange(8), np.random.default_rng(seed))
    return SceneRenderer(samples).render(layout), layout


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "settings",
    [{"mosaic": 0}, {"mosaic9": 0}, {"mosaic9": 1}, {"rotation": 30, "shear": 10}],
    ids=["single", "four", "nine", "turned"],
)
def test_boxes_follow_their_pixels(seed, settings):
    images, layout = batch(painted(seed), seed, mixup=0, scale=0.3, flip_vertical=0.5, **settings)
    red, targets = ((images[:, 0] - images[:, 2]) > 0.5).numpy(), layout.targets
    assert (np.diff(targets.image) >= 0).all() and len(targets.image) >= 4
    labelled = np.zeros_like(red)
    for index, box in zip(targets.image, targets.boxes, strict=True):
        left, top = np.floor(box[:2]).astype(int)
        right, bottom = np.ceil(box[2:]).astype(int)
        labelled[index, top:bottom, left:right] = True
        if box.min() > 0 and box.max() < SIZE:
            ys, xs = np.nonzero(red[index, top:bottom, left:right])
            tight = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) + [left, top] * 2
            assert np.abs(tight - box).max() < (2.1 if "rotation" in settings else 1.01)
    # All that may be left without a label is slivers and corners cut off by the border.
    for missed in (red & ~labelled).astype(np.uint8):
        sizes = cv2.connectedComponentsWithStats(missed)[2][1:, 2:4]
        slivers = sizes.min(1) <= (14 if "rotation" in settings else 4)
        assert (slivers | (sizes.prod(1) < 0.1 * (25 * 1.4) ** 2)).all()


def test_mixup_blends_two_mosaics_and_keeps_both_label_sets():
    plain, plain_layout = batch(painted(0), 0, mixup=0)
    mixed, layout = batch(painted(0), 0, mixup=1)
    assert len(layout.targets.boxes) > 1.5 * len(plain_layout.targets.boxes)
    assert {*map(tuple, plain_layout.targets.boxes)} < {*map(tuple, layout.targets.boxes)}
    weights = torch.from_numpy(layout.mix_weights)[:, None, None, None]
    partner = (mixed - (1 - weights) * plain) / weights
    assert partner.min() > -1e-4 and partner.max() < 1 + 1e-4 and not torch.allclose(partner, plain)


def test_grey_images_render_as_one_channel_with_the_same_values():
    colour = painted(1)
    grey = [image[..., :1].repeat(3, axis=2) for image in colour.images]
    layout = batch(colour, 1)[1]
    images, wanted = (
        BatchRenderer(samples, torch.device("cpu")).render(layout)
        for samples in (Samples(truth=colour.truth, images=grey, image_size=SIZE), colour)
    )
    torch.testing.assert_close(images, wanted[:, :1])


@pytest.mark.parametrize("seed", range(4))
def test_the_cpus_and_the_gpus_renderers_agree(seed):
    samples = painted(seed)
    images, layout = batch(samples, seed, mosaic=0.8, mosaic9=0.5, mixup=0.5, rotation=40, shear=9)
    wanted = BatchRenderer(samples, torch.device("cpu")).render(layout)
    torch.testing.assert_close(images, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", [scale_hsv, scale_hsv_each])
def test_hsv_scaling_matches_the_standard_library(method):
    rng = np.random.default_rng(0)
    pixels = np.vstack([rng.random((300, 3)), np.eye(3), np.ones((1, 3)), np.zeros((1, 3))])
    gains = rng.uniform(0.3, 1.7, (len(pixels), 3))
    wanted = [
        colorsys.hsv_to_rgb(h % 1, min(s, 1), min(v, 1))
        for h, s, v in np.array([colorsys.rgb_to_hsv(*pixel) for pixel in pixels]) * gains
    ]
    columns = torch.tensor(gains.T).float()[..., None, None, None]
    # A row of 19 goes through both OpenCV's vector loop and its remainder.
    got = method(torch.tensor(pixels).float()[..., None, None].repeat(1, 1, 1, 19), *columns)
    for column in (0, -1):
        np.testing.assert_allclose(got[..., 0, column], wanted, atol=1e-3)


def test_blur_matches_opencv():
    images = torch.rand(2, 3, 20, 20, generator=torch.Generator().manual_seed(0))
    got = blur(images, torch.tensor([0.7, 2.0]).view(2, 1, 1, 1), radius=6)
    for image, result, sigma in zip(images, got, (0.7, 2.0), strict=True):
        wanted = cv2.GaussianBlur(image.permute(1, 2, 0).numpy(), (13, 13), sigma)
        np.testing.assert_allclose(result.permute(1, 2, 0), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("key", "largest_spread"),
    [("poisson", 0.1 * 0.25**0.5), ("speckle", 0.1 * 0.25), ("pixel_noise", (0.1 * 0.3125) ** 0.5)],
)
def test_noise_has_the_stated_strength(key, largest_spread):
    torch.manual_seed(0)
    config = AugmentConfig(**OFF, **{key: 0.1})
    noisy = distort(torch.full((64, 3, 48, 48), 0.25), config, np.random.default_rng(0))
    assert noisy.std(dim=(1, 2, 3)).max().item() == pytest.approx(largest_spread, rel=0.12)
    assert noisy.mean().item() == pytest.approx(0.25, abs=0.015)
    assert torch.equal(noisy[:, 0], noisy[:, 2])
