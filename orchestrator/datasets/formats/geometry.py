"""The upright box around a polygon or a rotated box."""

import math
from collections.abc import Sequence

LARGEST_FRACTION = 1.5
"""A coordinate above this is in pixels, and no fraction of an overhanging box."""
Corners = tuple[float, float, float, float]
"""x1, y1, x2, y2."""
Size = tuple[float, float]


def hull(points: Sequence[float]) -> Corners:
    """The box around points that are given as x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def cos_sin(degrees: float) -> tuple[float, float]:
    """Rounded, so that a quarter turn gives exact sides."""
    return round(math.cos(math.radians(degrees)), 15), round(math.sin(math.radians(degrees)), 15)


def rotated_hull(corners: Corners, degrees: float) -> Corners:
    """The box around `corners`, in pixels, once they are turned about their centre."""
    if degrees % 180 == 0:
        return corners
    x1, y1, x2, y2 = corners
    cos, sin = map(abs, cos_sin(degrees))
    width, height = (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos
    return centred((x1 + x2) / 2, (y1 + y2) / 2, width, height)


def ellipse_hull(x: float, y: float, x_radius: float, y_radius: float, degrees: float) -> Corners:
    """The box around an ellipse that is turned about its centre, in pixels."""
    cos, sin = cos_sin(degrees)
    half_width = math.hypot(x_radius * cos, y_radius * sin)
    half_height = math.hypot(x_radius * sin, y_radius * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height
