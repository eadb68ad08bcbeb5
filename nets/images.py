"""Decoding and resizing. Training and prediction both go through here, so they see equal pixels."""

import struct
import warnings
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from nets import jpeg, tiff
from nets.errors import InputError
from nets.samples import Image

IMAGE_SUFFIXES = frozenset({".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
GREY = 114
"""The padding, which must be the same in training and prediction."""
MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 512 << 20
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
"""What makes each EXIF orientation upright: whether to swap the axes, then mirror x, then y."""
_DECODERS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_EXIF = b"Exif\0\0"
_ZEROS = bytes(512)
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into tiles."
_MALFORMED = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error)

# Pillow warns of every odd EXIF tag, and only the orientation matters here.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


class Decoded(NamedTuple):
    pixels: Image
    orientation: int = 1
    """The EXIF orientation that was applied."""
    portable: bool = True
    """Whether other libraries read its colours alike: not so if deep, CMYK or a TIFF with alpha."""
    stretched_colour: bool = False
    """Whether it is deep colour that was scaled to its own range, not cut to its upper 8 bits."""
    flaw: str = ""
    """Damage that does not keep the image from being used."""


def read_image(source: Path | bytes, name: str = "image") -> Image:
    """Upright 8-bit RGB pixels. Alpha is discarded. `name` stands for bytes in messages."""
    return decode(source, name).pixels


def decode(source: Path | bytes, name: str = "image") -> Decoded:
    """As `read_image`, with what it took to get the pixels."""
    name = name if isinstance(source, bytes) else str(source)
    try:
        if not isinstance(source, bytes) and Path(source).stat().st_size > MAX_IMAGE_BYTES:
            raise InputError(f"{name}: larger than the limit of {MAX_IMAGE_BYTES >> 20} MiB.")
        return _decode(source if isinstance(source, bytes) else Path(source).read_bytes())
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{name}: {_TOO_LARGE}") from None
    except PIL.UnidentifiedImageError:
        reason = "not a JPEG, PNG, BMP, WebP or TIFF that can be decoded"
    except (*_MALFORMED, cv2.error) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise InputError(f"{name}: corrupt or unreadable image ({reason}). Replace or remove it.")


def _decode(data: bytes) -> Decoded:
    is_jpeg = data.startswith(jpeg.START)
    try:
        # With an end marker, the decoder finishes a JPEG that is cut short.
        image = PIL.Image.open(BytesIO(data + jpeg.END if is_jpeg else data), formats=_DECODERS)
    except PIL.UnidentifiedImageError:
        if is_jpeg and _EXIF in data:  # Pillow gives up on a JPEG over some odd tags.
            plain = _decode(data.replace(_EXIF, bytes(len(_EXIF))))
            turn = _orientation(lambda: tiff.read_tags(data.partition(_EXIF)[2]))
            return plain._replace(pixels=_turn(plain.pixels, turn), orientation=turn)
        if not data.startswith(tiff.STARTS):
            raise
        return _unusual_tiff(data)
    with image:
        _limit(*image.size)
        if image.format == "TIFF":  # Pillow and OpenCV both turn a TIFF as they load it.
            orientation, turn = _orientation(image.getexif), 1
            deep = np.max(image.getexif().get(Tag.BitsPerSample, 1)).item() > 8
        else:
            if image.format == "PNG" and _ZEROS in data:
                # The decoder takes zeros for data, and only this compares the checksums.
                PIL.Image.open(BytesIO(data), formats=["PNG"]).verify()
            image.load()
            orientation = turn = _orientation(image.getexif)
            deep = image.format == "PNG" and data[24] > 8  # The header's bit depth.
        pixels = _to_rgb(image)
        flaw = jpeg.check(data, pixels[-1, -1].tolist() == [128] * 3) if is_jpeg else ""
        stretched = None
        if deep and image.mode in ("RGB", "RGBA") and not ((pixels > 63) & (pixels < 255)).any():
            stretched = _stretch_narrow(_deep_colour(data))
        portable = (
            not deep and image.mode != "CMYK" and (image.format, image.mode) != ("TIFF", "RGBA")
        )
    upright = _turn(pixels if stretched is None else stretched, turn)
    return Decoded(upright, orientation, portable, stretched is not None, flaw)


def _limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise PIL.Image.DecompressionBombError


def _orientation(read_tags: Callable[[], tiff.Tags]) -> int:
    try:
        orientation = read_tags().get(Tag.Orientation)
    except _MALFORMED:
        return 1  # As viewers show it.
    return int(orientation) if orientation in TURNS else 1


def _turn(pixels: Image, orientation: int) -> Image:
    swap, mirror_x, mirror_y = TURNS[orientation]
    if swap:
        pixels = np.asarray(cv2.transpose(pixels), np.uint8)
    if mirror_x or mirror_y:
        axes = -1 if mirror_x and mirror_y else int(mirror_x)
        pixels = np.asarray(cv2.flip(pixels, axes), np.uint8)
    return pixels


def _unusual_tiff(data: bytes) -> Decoded:
    """Colour in floats or in packed 10, 12 or 14 bits, which OpenCV reads and Pillow does not."""
    tags = tiff.read_tags(data)
    if Tag.ImageWidth not in tags or Tag.ImageLength not in tags:
        raise PIL.UnidentifiedImageError
    _limit(tags[Tag.ImageWidth], tags[Tag.ImageLength])
    pixels = _stretch(_deep_colour(data).astype(np.float32))
    return Decoded(pixels, _orientation(lambda: tags), portable=False, stretched_colour=True)


def _deep_colour(data: bytes) -> NDArray:
    """(height, width, 3) RGB values as stored. Pillow gives only their upper 8 bits."""
    if data.startswith(tiff.STARTS) and tiff.is_planar(tags := tiff.read_tags(data)):
        return np.dstack(
            [_opencv(plane, cv2.IMREAD_GRAYSCALE) for plane in tiff.planes(data, tags)]
        )
    return _opencv(data, cv2.IMREAD_COLOR)[..., ::-1]


def _opencv(data: bytes, channels: int) -> NDArray:
    flags = channels | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    values = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if values is None:
        raise PIL.UnidentifiedImageError
    return values


def _stretch_narrow(values: NDArray[np.uint16]) -> Image | None:
    """16-bit colour that holds 14 bits or fewer, stretched. None for any other."""
    known = values < 65535  # The largest value marks missing data.
    widened = not (values % 257).any() or not (values % 256).any()  # From an 8-bit image.
    if widened or values.max(where=known, initial=0) >> 14:
        return None
    return _stretch(np.where(known, values.astype(np.float32), np.float32("nan")))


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
