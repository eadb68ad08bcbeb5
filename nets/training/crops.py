"""Scenes made of crops: where each image lies, so that the part of it in view shows an object."""

from math import isqrt

import numpy as np
from numpy.typing import NDArray

ROOM = 1.1
"""A cell that widens for an object is this many times its size."""


def place_crops(
    aims: NDArray, shapes: NDArray, views: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Cut each scene's view into a grid, and shift one image under each cell.

    For S scenes of T = 1, 4 or 9 images: `aims` (S, T, 2, 2) are the corners of the box that each
    image is to show, `shapes` (S, T, 2) the images' width and height, and `views` (S, 2, 2) the
    corners of what the output shows of the canvas.

    Returns the canvas position of each image (S, T, 2), and the corners of its cell (S, T, 2, 2).
    The outer cells have no outer limit.
    """
    scenes, count = shapes.shape[:2]
    per_side, sizes = isqrt(count), aims[:, :, 1] - aims[:, :, 0]
    start, extent = views[:, 0], views[:, 1] - views[:, 0]

    # The largest object gets the first cell, which widens if it must.
    turn = np.argsort(np.argsort(-sizes.max(2), axis=1, kind="stable"), axis=1)
    shares = rng.uniform(1, 2, (scenes, per_side, 2))
    ends = shares.cumsum(1) / shares.sum(1, keepdims=True)
    if per_side > 1:
        first = np.maximum(ends[:, 0], (ROOM * sizes.max(1) / extent).clip(max=1))
        ends = 1 - (1 - ends) * ((1 - first) / (1 - ends[:, 0]))[:, None]
    lines = np.rint(start[:, None] + extent[:, None] * np.pad(ends, ((0, 0), (1, 0), (0, 0))))
    cell = np.stack([turn % per_side, turn // per_side], axis=2)
    low, high = (np.take_along_axis(lines, cell + step, axis=1) for step in (0, 1))

    corner = low + rng.random(low.shape) * (high - low - sizes) - aims[:, :, 0]
    # An image covers its cell if it can, and else lies within it. Either keeps the box in view.
    limits = np.sort([low, high - shapes], axis=0)
    corner = np.rint(corner).clip(*limits)
    low, high = np.where(cell == 0, -np.inf, low), np.where(cell == per_side - 1, np.inf, high)
    return corner, np.stack([low, high], axis=2)
