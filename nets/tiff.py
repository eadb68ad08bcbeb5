"""Reading a TIFF's tags, and splitting one that stores each channel apart."""

import struct
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import Any

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

STARTS = (b"II*\0", b"MM\0*", b"II+\0")
"""The first bytes of a TIFF, in either byte order, and of a BigTIFF."""
Tags = Mapping[int, Any]
_SHARED = (
    Tag.ImageWidth,
    Tag.ImageLength,
    Tag.BitsPerSample,
    Tag.Compression,
    Tag.Orientation,
    Tag.RowsPerStrip,
    Tag.Predictor,
    Tag.TileWidth,
    Tag.TileLength,
    Tag.SampleFormat,
)
_PER_CHANNEL = (Tag.StripOffsets, Tag.StripByteCounts, Tag.TileOffsets, Tag.TileByteCounts)
_PLANAR, _LONG = 2, 4


def read_tags(data: bytes) -> Tags:
    """Of a TIFF or of EXIF, which has the same form, whether or not Pillow can decode the image."""
    tags = ImageFileDirectory_v2(data[: 16 if data.startswith(STARTS[2]) else 8])
    stream = BytesIO(data)
    stream.seek(min(tags.next, len(data)))
    tags.load(stream)
    return tags


def is_planar(tags: Tags) -> bool:
    return tags.get(Tag.PlanarConfiguration) == _PLANAR and tags.get(Tag.SamplesPerPixel, 1) >= 3


def planes(data: bytes, tags: Tags) -> Iterator[bytes]:
    """A grey TIFF for each of the first three channels: the same bytes under new tags.

    OpenCV mixes up planes of more than 8 bits, but reads each alone rightly.
    """
    order = "<" if data.startswith(b"II") else ">"
    for channel in range(3):
        own = {tag: np.ravel(tags[tag])[:1] for tag in _SHARED if tag in tags}
        own[Tag.PhotometricInterpretation] = np.array([1])
        for tag in filter(tags.__contains__, _PER_CHANNEL):
            own[tag] = np.reshape(tags[tag], (tags[Tag.SamplesPerPixel], -1))[channel]
        lists, entries = b"", b""
        for tag, values in sorted(own.items()):
            value = values[0] if len(values) == 1 else len(data) + len(lists)
            entries += struct.pack(f"{order}HHII", tag, _LONG, len(values), value)
            lists += values.astype(f"{order}u4").tobytes()
        header = data[:2] + struct.pack(f"{order}HI", 42, len(data) + len(lists))
        yield header + data[8:] + lists + struct.pack(f"{order}H", len(own)) + entries + bytes(4)
