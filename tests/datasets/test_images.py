from io import BytesIO

import numpy as np
import PIL.Image
import pytest

from nets import images
from nets.errors import InputError
from nets.images import fit, read_image


def encoded(image, format):
    buffer = BytesIO()
    image.save(buffer, format)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("L", "JPEG"),
        ("P", "PNG"),
        ("LA", "PNG"),
        ("RGBA", "WEBP"),
        ("CMYK", "JPEG"),
        ("RGB", "BMP"),
    ],
)
def test_every_mode_becomes_rgb(mode, format):
    colour = (102, 102, 102) if mode.startswith("L") else (204, 102, 51)
    image = read_image(encoded(PIL.Image.new("RGB", (8, 6), colour).convert(mode), format))
    assert (image.shape, image.dtype) == ((6, 8, 3), np.uint8)
    assert np.abs(image - np.array(colour)).max() <= 3


@pytest.mark.parametrize(
    ("dtype", "low", "high", "format"),
    [
        ("u2", 0, 900, "PNG"),
        (">u2", 0, 60000, "TIFF"),
        ("f4", 0, 0.02, "TIFF"),
        ("f4", -30, 5, "TIFF"),
    ],
)
def test_deep_chips_are_stretched(dtype, low, high, format):
    ramp = np.linspace(0, 1, 10_000).reshape(100, 100)
    chip = PIL.Image.fromarray((low + ramp * (high - low)).astype(dtype))
    assert np.abs(read_image(encoded(chip, format))[..., 0] - ramp * 255).max() < 1.5


def test_no_data_is_black():
    chip = PIL.Image.fromarray(np.array([[np.nan, -np.inf, 3]], np.float32))
    assert read_image(encoded(chip, "TIFF"))[0, :, 0].tolist() == [0, 0, 255]


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 99)
    with pytest.raises(InputError, match="larger than the limit"):
        read_image(encoded(PIL.Image.new("L", (10, 10)), "PNG"))


@pytest.mark.parametrize(
    ("shape", "fitted"), [((30, 20), (64, 43)), ((100, 200), (32, 64)), ((1, 900), (1, 64))]
)
def test_fit_sets_the_long_side(shape, fitted):
    assert fit(np.zeros((*shape, 3), np.uint8), 64).shape == (*fitted, 3)
