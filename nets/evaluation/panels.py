"""Panels of marked images, one column of a paper wide, that can be read on a phone and in grey.

A panel is a `stack` of strips: rows of tiles, of captions, and a legend.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from nets.evaluation.drawing import Colour, font
from nets.samples import Image

Corners = tuple[float, ...]
"""x1, y1, x2, y2 in an image's original pixels."""

WIDTH = 1000
"""300 dpi in a column of 85 mm, where the lettering is 7 pt."""
GAP = 8
_LETTERS = 30
_TAG_LETTERS = 26
_LINE_HEIGHT = 38
_STROKE = 4


class Line(NamedTuple):
    """How one kind of box is drawn."""

    name: str
    colour: Colour
    dash: int = 0
    """The length of a dash in pixels, or 0 for a solid line."""
    labelled: bool = False
    """The box is a label. Its tag goes below it, clear of a detection's."""


HIT = Line("hit", (0, 220, 160))
MISSED = Line("missed label", (255, 225, 60), dash=16, labelled=True)
FALSE = Line("false box", (255, 150, 235), dash=_STROKE + 1)


class Mark(NamedTuple):
    box: Corners
    line: Line
    tag: str = ""


def tile_width(columns: int) -> int:
    return (WIDTH - GAP * (columns - 1)) // columns


def tile(
    image: Image,
    size: Sequence[int],
    width: int,
    marks: Sequence[Mark] = (),
    window: Corners | None = None,
) -> Pillow.Image:
    """The `window` of an image, by default all of it, fitted into a square of side `width`.

    `image` may have been resized from its original width and height `size`. Later marks go on top.
    """
    corners = np.array(window or (0, 0, *size), float).reshape(2, 2)
    zoom = width / (corners[1] - corners[0]).max()
    shape = np.rint((corners[1] - corners[0]) * zoom).clip(min=1).astype(int).tolist()
    source = (corners / size).clip(0, 1) * image.shape[1::-1]
    canvas = Pillow.fromarray(image).resize(shape, Pillow.Resampling.BICUBIC, tuple(source.flat))
    pen = ImageDraw.Draw(canvas)
    boxes = (np.reshape([mark.box for mark in marks], (-1, 2, 2)) - corners[0]) * zoom
    seen = ((boxes[:, 1] > 0) & (boxes[:, 0] < shape)).all(1)
    # A side far outside the tile is brought near it, which bounds the number of its dashes.
    boxes = boxes.clip(-2 * _STROKE, np.add(shape, 2 * _STROKE)).round().reshape(-1, 4).tolist()
    shown = [(marks[index], boxes[index]) for index in np.flatnonzero(seen).tolist()]
    for mark, box in shown:
        _outline(pen, box, mark.line)
    tags: list[Corners] = []
    for mark, box in reversed(shown):
        if mark.tag:
            _tag(pen, canvas.size, box, mark, tags)
    return canvas


def around(box: Corners, size: Sequence[int]) -> Corners:
    """A window on the box and its surroundings. It is square where the image allows."""
    low, high = np.reshape(box, (2, 2))
    sides = np.minimum(max(2 * (high - low).max(), 48), size)
    x, y = ((low + high - sides) / 2).clip(0, size - sides).tolist()
    return x, y, x + float(sides[0]), y + float(sides[1])


def _outline(pen: ImageDraw.ImageDraw, box: Sequence[float], line: Line) -> None:
    """Drawn just outside the box, so that it hides nothing of a small object."""
    x1, y1, x2, y2 = box[0] - _STROKE, box[1] - _STROKE, box[2], box[3]
    # On a black line, the dashes show against any image.
    pen.rectangle((x1 - 1, y1 - 1, x2 + _STROKE, y2 + _STROKE), outline="black", width=_STROKE + 2)
    for start, end in _dashes(x1, x2 + _STROKE, line.dash):
        for y in (y1, y2):
            pen.rectangle((start, y, end, y + _STROKE - 1), fill=line.colour)
    for start, end in _dashes(y1, y2 + _STROKE, line.dash):
        for x in (x1, x2):
            pen.rectangle((x, start, x + _STROKE - 1, end), fill=line.colour)


def _dashes(start: float, stop: float, dash: int) -> list[tuple[float, float]]:
    """The first and last pixel of each. They begin and end at the corners, and are two or more."""
    if not dash:
        return [(start, stop - 1)]
    dash = min(dash, max(int(stop - start) // 3, 1))
    count = max(round((stop - start - dash) / (1.4 * dash + _STROKE - 1)) + 1, 2)
    return [(first, first + dash - 1) for first in np.linspace(start, stop - dash, count).round()]


def _tag(
    pen: ImageDraw.ImageDraw,
    size: tuple[int, int],
    box: Sequence[float],
    mark: Mark,
    taken: list[Corners],
) -> None:
    """Above or below the box, where no other tag is. It is left out if neither place is free."""
    text = _fitted(mark.tag, size[0] - 6, _TAG_LETTERS)
    width, height = font(_TAG_LETTERS).getlength(text) + 6, _TAG_LETTERS + 4
    left = max(min(box[0] - _STROKE, size[0] - width), 0)
    above, below = box[1] - _STROKE - height, box[3] + _STROKE
    tops = [below, above] if mark.line.labelled else [above, below]
    for top in sorted(tops, key=lambda top: not 0 <= top <= size[1] - height):
        top = max(min(top, size[1] - height), 0)
        right, bottom = left + width, top + height
        if all(left >= x2 or right <= x1 or top >= y2 or bottom <= y1 for x1, y1, x2, y2 in taken):
            taken.append((left, top, right, bottom))
            pen.rectangle(taken[-1], fill=mark.line.colour)
            pen.text((left + 3, top), text, fill="black", font=font(_TAG_LETTERS))
            return


def _fitted(text: str, width: float, letters: int, bold: bool = False) -> str:
    """On one line. If it is too long its middle is left out."""
    text = whole = " ".join(text.split())
    kept = min(len(whole), 120)
    while font(letters, bold).getlength(text) > width and (kept := kept - 1) > 0:
        start = kept // 2
        text = f"{whole[:start]}…{whole[start - kept :]}"
    return text


def _blank(height: int) -> Pillow.Image:
    return Pillow.new("RGB", (WIDTH, height), "white")


def _middles(count: int, columns: int) -> list[int]:
    """Of the cells in a row. One that is not full is centred."""
    step = tile_width(columns) + GAP
    return [(WIDTH + (2 * cell + 1 - count) * step) // 2 for cell in range(count)]


def row(tiles: Sequence[Pillow.Image], columns: int) -> Pillow.Image:
    strip = _blank(max(each.height for each in tiles) + GAP)
    for middle, each in zip(_middles(len(tiles), columns), tiles, strict=True):
        strip.paste(each, (middle - each.width // 2, (strip.height - each.height) // 2))
    return strip


def captions(texts: Sequence[str], columns: int = 1, bold: bool = False) -> Pillow.Image:
    strip, width = _blank(_LINE_HEIGHT), tile_width(columns)
    pen = ImageDraw.Draw(strip)
    for middle, text in zip(_middles(len(texts), columns), texts, strict=True):
        text = _fitted(text, width - GAP, _LETTERS, bold)
        pen.text((middle, _LINE_HEIGHT / 2), text, "black", font(_LETTERS, bold), "mm")
    return strip


def file_names(names: Sequence[str], columns: int) -> Pillow.Image:
    """Captions that lose their folders, and then their start, if they are too long."""
    width, shown = tile_width(columns) - GAP, []
    for name in names:
        ends = name, name.rpartition("/")[2], *(f"…{name[-kept:]}" for kept in range(60, 0, -1))
        shown.append(next(end for end in ends if font(_LETTERS).getlength(end) <= width))
    return captions(shown, columns)


def space() -> Pillow.Image:
    return _blank(2 * GAP)


def legend(lines: Sequence[Line]) -> Pillow.Image:
    strip, letters, sample = _blank(_LINE_HEIGHT + 2 * GAP), font(_LETTERS), 64
    pen, middle = ImageDraw.Draw(strip), strip.height // 2
    widths = [sample + letters.getlength(line.name) + 7 * GAP for line in lines]
    left = round(WIDTH - sum(widths) + 5 * GAP) // 2
    for line, width in zip(lines, widths, strict=True):
        box = left, middle - 12, left + sample, middle + 12
        _outline(pen, box, line)
        pen.text((left + sample + 2 * GAP, middle), line.name, "black", letters, "lm")
        left += round(width)
    return strip


def colour_bar(colours: Image, low: str, high: str) -> Pillow.Image:
    """A legend for a scale of `colours` (1, N, 3), with a word at each end."""
    strip, letters, third = _blank(_LINE_HEIGHT + GAP), font(_LETTERS), WIDTH // 3
    strip.paste(Pillow.fromarray(colours).resize((third, _LETTERS)), (third, GAP))
    pen, middle = ImageDraw.Draw(strip), strip.height // 2
    pen.rectangle((third, GAP, 2 * third, GAP + _LETTERS), outline="black")
    pen.text((third - GAP, middle), low, "black", letters, "rm")
    pen.text((2 * third + GAP, middle), high, "black", letters, "lm")
    return strip


def stack(strips: Sequence[Pillow.Image]) -> Pillow.Image:
    return Pillow.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))
