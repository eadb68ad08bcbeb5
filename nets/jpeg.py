"""Finding out how much of a JPEG's picture is missing, which its decoder does not report.

The decoder paints grey what a file lacks, and takes zeros for data. So a suspect file is decoded
twice, ending in nothing and ending in noise: the pixels that differ are not in the file.
"""

import random
import re
from io import BytesIO
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

START, END = b"\xff\xd8\xff", b"\xff\xd9"
"""The first and last bytes of a JPEG."""
MAX_LOST_SHARE = 0.02
MAX_LOST_PIXELS = 768
"""A small image may lose this many, which is its last three blocks, whatever their share."""
_BLOCK_ROWS = 17
"""The height of a block, and the row above it into which its colour is blended."""
_ZEROS = bytes(128)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_SEQUENTIAL, _PROGRESSIVE, _TABLES, _SCAN = (0xC0, 0xC1), 0xC2, 0xC4, 0xDA
_NOISE = b"".join(
    # Restart markers let the noise in wherever a file that has them was cut.
    random.Random(number).randbytes(2048).replace(b"\xff", b"") + bytes([0xFF, 0xD0 + number])
    for number in range(8)
)


class _Layout(NamedTuple):
    start: int
    """Where the compressed pixels begin."""
    end: int
    """Where the end marker is, or else the file's length."""
    zeros_are_data: bool
    """Whether a sound file of this kind can hold a long run of zeros, as flat areas may be."""
    all_scans: bool
    """Whether every pass over the picture has at least begun."""
    refining: bool
    """Whether the last pass adds only the last bit of precision."""


def check(data: bytes, grey_corner: bool) -> str:
    """A sentence on a harmless flaw, if any. Raises `ValueError` if more than that is lost.

    `grey_corner` says that the last pixel decoded as mid-grey, as it does when the data runs out.
    """
    layout = _layout(data)
    closed = layout.end < len(data)
    body = data[: layout.end]
    zeros = body.find(_ZEROS, layout.start)
    if closed and zeros < 0 and not grey_corner:
        return ""
    if zeros >= 0 and not layout.zeros_are_data:
        body = body[:zeros]
    elif (run := len(body) - len(body.rstrip(b"\0"))) >= len(_ZEROS):
        # Zeros that stand for a flat area are needed to the last. Others outlast the picture.
        if not (layout.all_scans and _undecided(body[: -run // 4]).any()):
            body = body[:-run]
    elif not closed:
        body = body.rstrip(b"\xff")
    if closed and len(body) == layout.end and not grey_corner:
        return ""
    if not layout.all_scans and (not closed or len(body) < layout.end):
        raise ValueError("its later scans are missing")
    lost = _undecided(body)
    if not lost.any():
        return "" if closed else "lacks its last bytes; used"
    below = lost[lost.any(axis=1).argmax() + _BLOCK_ROWS :].size
    count = max(int(lost.sum()), below)
    allowed = max(MAX_LOST_SHARE * lost.size, min(MAX_LOST_PIXELS, lost.size / 4))
    if count > allowed and not layout.refining:
        raise ValueError(f"about {count / lost.size:.0%} of its picture is missing")
    return "lacks its last bytes; used"


def _undecided(body: bytes) -> NDArray[np.bool_]:
    """(height, width) the pixels that depend on what follows `body`."""
    plain, noisy = (
        np.atleast_3d(np.asarray(PIL.Image.open(BytesIO(body + tail + END), formats=["JPEG"])))
        for tail in (b"", _NOISE)
    )
    return np.asarray((plain != noisy).any(axis=2))


def _layout(data: bytes) -> _Layout:
    position, start, end = 2, 0, len(data)
    kind, scans, refining = 0, 0, False
    first_symbols: list[int] = []
    unfinished: set[tuple[int, int]] = set()  # Pairs of a channel and a frequency.
    while found := _SEGMENT.search(data, position):
        marker = found[0][1]
        if found[0] == END:
            end = found.start()
            break
        position = found.end() + max(2, int.from_bytes(data[found.end() : found.end() + 2]))
        segment = data[found.end() + 2 : position]
        if marker in (*_SEQUENTIAL, _PROGRESSIVE):
            kind = marker
            frequencies = range(64 if marker == _PROGRESSIVE else 1)
            unfinished = {(channel, f) for channel in segment[6::3] for f in frequencies}
        elif marker == _TABLES:
            while len(segment) > 17:
                if segment[0] >> 4:  # A table for detail, not for a block's mean.
                    first_symbols.append(segment[17])
                segment = segment[17 + sum(segment[1:17]) :]
        elif marker == _SCAN and position <= len(data):
            start, scans = start or position, scans + 1
            low, high, bits = segment[-3:] if kind == _PROGRESSIVE else (0, 0, 0)
            refining = bits >> 4 > 0
            if not bits & 15:
                unfinished -= {(c, f) for c in segment[1:-3:2] for f in range(low, high + 1)}
    # A table's first symbol is coded as zeros, and symbol 0 says that a block has no detail.
    zeros_are_data = kind not in _SEQUENTIAL or scans > 1 or first_symbols[:1] == [0]
    return _Layout(start, end, zeros_are_data, not unfinished, refining)
