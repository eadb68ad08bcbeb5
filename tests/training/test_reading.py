"""Where the training images are kept, and reading them ahead."""

import itertools

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nets.config import ModelConfig
from nets.models.base import ModelSpec
from nets.training import readahead
from nets.training.memory import stay_resident, training_bytes

SPEC = ModelSpec(config=ModelConfig(arch="yolov7-tiny"), classes=("ship",), image_size=640)


def test_exactly_the_coming_tiles_are_read_ahead_and_training_is_the_same(
    make_trainer, monkeypatch
):
    plain, ahead = make_trainer(), make_trainer()
    requested, rendered = [], []
    request, render = readahead._request, ahead.renderer.render
    monkeypatch.setattr(
        readahead, "_request", lambda image: requested.append(image) or request(image)
    )
    monkeypatch.setattr(
        ahead.renderer, "render", lambda each: rendered.append(each) or render(each)
    )

    monkeypatch.setattr(readahead, "_disk_waits", lambda: 0)
    row = plain.train_epoch()
    assert not requested

    monkeypatch.setattr(readahead, "_disk_waits", itertools.count().__next__)
    assert ahead.train_epoch() == row
    assert torch.equal(ahead.state.values, plain.state.values)
    used = [ahead.renderer.images[tile[1]] for layout in rendered for tile in layout.tiles]
    assert [image.ctypes.data for image in requested] == [image.ctypes.data for image in used]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 5000), st.integers(1, 640), st.sampled_from([4, 24, 80]))
def test_the_estimate_covers_the_images_that_stay_on_a_gpu(images, short_side, gib):
    image_bytes = images * 3 * 640 * short_side
    counted = training_bytes(SPEC, 16, 2, images) - training_bytes(SPEC, 16, 2)
    assert counted <= 2 << 30
    assert counted >= image_bytes or not stay_resident(image_bytes, gib << 30)


def test_small_datasets_stay_on_a_gpu_that_has_room():
    assert stay_resident(1 << 30, 24 << 30) and not stay_resident(1 << 30, 8 << 30)
