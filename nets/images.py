"""Decoding and resizing. Training and prediction both go through here, so they see equal pixels."""

from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from nets.errors import InputError
from nets.samples import Image

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
GREY = 114
"""The padding, which must be the same in training and prediction."""
MAX_PIXELS = 80_000_000
_DECODERS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into tiles."


def read_image(source: Path | bytes, name: str = "image") -> Image:
    """Upright 8-bit RGB pixels. Alpha is discarded. `name` stands for bytes in messages."""
    name = name if isinstance(source, bytes) else str(source)
    file = BytesIO(source) if isinstance(source, bytes) else source
    try:
        with PIL.Image.open(file, formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"{name}: {_TOO_LARGE}")
            PIL.ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{name}: {_TOO_LARGE}") from None
    except PIL.UnidentifiedImageError:
        reason = "not a JPEG, PNG, BMP, WebP or TIFF that can be decoded"
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise InputError(f"{name}: corrupt or unreadable image ({reason}). Replace or remove it.")


def _to_rgb(image: PIL.Image.Image) -> Image:
    if image.mode == "F" or image.mode.startswith("I"):
        return np.dstack([_stretch(np.array(image, np.float32))] * 3)
    if image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns if palette transparency goes straight to RGB.
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _stretch(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Map 0 to black and the 99.9th percentile to white, as SAR rarely fills its number range.

    With negative values, such as decibels, black is the 0.1th percentile. NaN and ±inf are black.
    """
    known = np.isfinite(values)
    finite = values[known]
    if not finite.size:
        return np.zeros(values.shape, np.uint8)
    low, high = np.percentile(finite, [0.1, 99.9])
    low = min(low, 0)
    span = (high - low) or (finite.max() - low) or 1
    return np.rint(np.where(known, (values - low) / span, 0).clip(0, 1) * 255).astype(np.uint8)


def fit(image: Image, size: int) -> Image:
    """Resize, up or down, so that the long side is `size`."""
    height, width = image.shape[:2]
    scale = size / max(height, width)
    if scale == 1:
        return image
    shape = (max(1, round(width * scale)), max(1, round(height * scale)))
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, shape, interpolation=method), np.uint8)
