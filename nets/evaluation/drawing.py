"""Boxes on images, and images on a sheet."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from nets.samples import Image

Colour = tuple[int, int, int]

_GAP = 4
_BACKGROUND = 32
_GOLDEN_RATIO = 0.618034


def class_colour(label: int) -> Colour:
    """A bright colour, far in hue from those of neighbouring labels."""
    red, green, blue = colorsys.hsv_to_rgb((0.08 + label * _GOLDEN_RATIO) % 1, 0.7, 255)
    return round(red), round(green), round(blue)


@cache
def font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    # Matplotlib's font covers far more alphabets than Pillow's, and is found without importing it.
    package = find_spec("matplotlib")
    assert package and package.origin
    path = Path(package.origin).parent / f"mpl-data/fonts/ttf/DejaVuSans{'-Bold' * bold}.ttf"
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def draw_boxes(
    image: Image,
    boxes: NDArray,
    labels: NDArray,
    classes: Sequence[str],
    scores: NDArray | None = None,
) -> Image:
    """A copy of `image` with boxes (x1, y1, x2, y2 in its own pixels), the first ones on top.

    Captions name the class when there are several, and give the score when there is one.
    """
    canvas = Pillow.fromarray(image)
    pen = ImageDraw.Draw(canvas)
    line = max(round(max(canvas.size) / 500), 1)
    letters = font(max(round(max(canvas.size) / 60), 10))
    for index in reversed(range(len(boxes))):
        x1, y1, x2, y2 = np.rint(boxes[index]).tolist()
        colour = class_colour(int(labels[index]))
        pen.rectangle((x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)), outline=colour, width=line)
        words = classes[labels[index]].split() if len(classes) > 1 else []
        if scores is not None:
            words.append(f"{scores[index]:.2f}")
        if caption := " ".join(words):
            width, height = letters.getlength(caption) + 2, letters.size + 2
            left, top = max(min(x1, canvas.width - width), 0), max(y1 - height, 0)
            pen.rectangle((left, top, left + width, top + height), fill=colour)
            pen.text((left + 1, top), caption, fill="black", font=letters)
    return np.array(canvas)


def titled(image: Image, title: str) -> Image:
    """`image` under a strip of text."""
    strip = Pillow.new("RGB", (image.shape[1], 18), (_BACKGROUND,) * 3)
    ImageDraw.Draw(strip).text((2, 1), " ".join(title.split()), fill="white", font=font(12))
    return np.concatenate([np.asarray(strip), image])


def sheet(images: Sequence[Image], columns: int) -> Image:
    """The images in rows of `columns`, each row as tall as its tallest."""
    width = max((image.shape[1] for image in images), default=0) + _GAP
    rows = [images[start : start + columns] for start in range(0, len(images), columns)]
    tops = np.cumsum([_GAP, *(max(image.shape[0] for image in row) + _GAP for row in rows)])
    page = np.full((tops[-1], _GAP + width * min(columns, len(images)), 3), _BACKGROUND, np.uint8)
    for top, row in zip(tops, rows, strict=False):
        for column, image in enumerate(row):
            left = _GAP + column * width
            page[top : top + image.shape[0], left : left + image.shape[1]] = image
    return page
