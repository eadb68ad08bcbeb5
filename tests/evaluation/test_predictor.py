import io

import numpy as np
import pytest
import torch
from PIL import Image

from nets.config import ModelConfig
from nets.errors import InputError
from nets.evaluation.predictor import Predictor, padded_shape
from nets.evaluation.streaming import detect_sources
from nets.evaluation.views import VIEWS, ImageView
from nets.images import fit
from nets.models.base import Detector, ModelSpec

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class RedFinder(Detector):
    """Reports the extent of the red pixels, and a box that lies outside the image."""

    spec = ModelSpec(config=ModelConfig(), classes=("red",), image_size=128)

    def forward(self, images):
        return (images[:, 0] - images[:, 2] > 0.5,)

    def criterion(self, config):
        pytest.fail("prediction needs no loss")

    def decode(self, outputs, size):
        assert outputs[0].shape[1:] == size
        boxes = []
        for mask in outputs[0]:
            points = mask.nonzero().flip(1).float()
            boxes.append([[*points.amin(0), *points.amax(0) + 1], [-2, -2, 0, 0]])
        device = outputs[0].device
        scores = torch.full((len(boxes), 2, 1), 0.5, device=device)
        return torch.tensor(boxes, device=device), scores

    def folded(self):
        return self


def scenes(count):
    rng = np.random.default_rng(0)
    sizes = rng.integers(40, 400, (count, 2))
    boxes = (np.tile(sizes, 2) * (rng.random((count, 4)) * 0.4 + [0, 0, 0.6, 0.6])).astype(int)
    images = [np.zeros((height, width, 3), np.uint8) for width, height in sizes]
    for image, (x1, y1, x2, y2) in zip(images, boxes, strict=True):
        image[y1:y2, x1:x2, 0] = 255
    return images, sizes, boxes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_boxes_come_back_in_original_pixels(device):
    images, sizes, boxes = scenes(30)
    found = Predictor(RedFinder(), device).detect([fit(image, 128) for image in images], sizes)
    assert found.image.tolist() == list(range(30))
    assert (np.abs(found.boxes - boxes).max(1) <= 0.6 * sizes.max(1) / 128).all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gives_the_same_boxes_unless_it_cuts_them(device, view):
    images, sizes, _ = scenes(30)
    images, predictor = [fit(image, 128) for image in images], Predictor(RedFinder(), device)
    plain, found = predictor.detect(images, sizes), predictor.detect(images, sizes, view=view)
    # The box outside the image may have been moved into it.
    found = found[(found.boxes[:, 2:] - found.boxes[:, :2]).min(1) > sizes.max(1)[found.image] / 63]
    pixels = np.abs(found.boxes - plain.boxes).max(1) * 128 / sizes.max(1)
    assert pixels.max() < 2.1 and np.median(pixels) < 1e-3


def test_a_view_is_what_the_network_sees():
    class Corner(RedFinder):
        def decode(self, outputs, size):
            self.seen = outputs[0][0].nonzero().tolist()
            return super().decode(outputs, size)

    image, model = np.zeros((128, 128, 3), np.uint8), Corner()
    image[10, 20, 0] = 255
    Predictor(model, "cpu").detect([image], np.array([[128, 128]]), view=ImageView(True, 2, -1))
    assert model.seen == [[10 - 1, 127 - 20 + 2]]


def test_no_images_and_no_confident_boxes_give_no_detections():
    images, sizes, _ = scenes(1)
    predictor = Predictor(RedFinder(), "cpu")
    assert len(predictor.detect([], sizes[:0])) == 0
    assert len(predictor.detect([fit(images[0], 128)], sizes, 0.6)) == 0


@pytest.mark.parametrize("size", [32, 256, 640])
def test_padded_shapes_hold_the_image_and_are_few(size):
    shapes = [padded_shape(short, size) for short in range(1, size + 1)]
    for short, (height, width) in enumerate(shapes, 1):
        assert height % 32 == width % 32 == 0
        assert 0 <= height - short < 64
        assert 0 <= width - size < 32
        assert padded_shape(size, short) == (width, height)
    assert len(set(shapes)) <= size // 64 + 2


def test_streaming_keeps_order_around_unreadable_images(monkeypatch):
    monkeypatch.setattr("nets.evaluation.streaming._MAX_CHUNK", 2)
    images, sizes, _ = scenes(4)
    predictor = Predictor(RedFinder(), "cpu")
    sources = []
    for image in images:
        Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
        sources.append(buffer.getvalue())
    results = list(detect_sources(predictor, [b"", b"no", b"image", *sources], 0.1))
    assert all(isinstance(result, InputError) for result in results[:3])
    expected = predictor.detect([fit(image, 128) for image in images], sizes)
    assert np.array_equal([result.size for result in results[3:]], sizes)
    assert np.array_equal([result.detections.boxes[0] for result in results[3:]], expected.boxes)
