"""Laying one image's thumbnail over another's, to see whether they show the same things.

A *map* is a 3 × 3 affine matrix from one image to the other, in fractions of width and height.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

SIDE = 96
NOISE_FLOOR = 0.25
"""Detail below this many grey levels is mostly rounding and compression."""
MIN_CELLS = SIDE * SIDE // 12
MIN_DETAILED_SHARE = 0.3
"""Two plain backgrounds can be slid until their objects meet, which proves nothing."""
WORTH_REFINING = 0.2
SAME_PIXELS = 0.65
"""The correlation of detail from which a region counts as shared."""

ANGLES = 128

Thumbnail = NDArray[np.uint8]
Map = NDArray[np.floating]
_TO_CELLS = np.array([[SIDE, 0, -0.5], [0, SIDE, -0.5], [0, 0, 1]])
_FROM_CELLS = np.linalg.inv(_TO_CELLS)
_INNER = np.pad(np.ones((SIDE - 6, SIDE - 6), np.uint8), 3)


def thumbnail(grey: NDArray[np.uint8]) -> Thumbnail:
    shrunk: NDArray = grey
    # Halving is quick, and leaves the last step too small to alias.
    while max(shrunk.shape) > 1.5 * SIDE:
        halved = [(side + 1) // 2 if side > 1.5 * SIDE else side for side in shrunk.shape[::-1]]
        shrunk = cv2.GaussianBlur(shrunk, (3, 3), 0)
        shrunk = cv2.resize(shrunk, halved, interpolation=cv2.INTER_LINEAR_EXACT)
    return np.asarray(cv2.resize(shrunk, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR_EXACT))


def _warp(image: NDArray, onto: Map, flags: int, border: int) -> NDArray:
    cells = (_TO_CELLS @ onto @ _FROM_CELLS)[:2]
    return cv2.warpAffine(image, cells, (SIDE, SIDE), None, flags | cv2.WARP_INVERSE_MAP, border)


def _smooth(image: NDArray) -> NDArray:
    return cv2.GaussianBlur(image.astype(np.float32), (3, 3), 0)


def _detail(smooth: NDArray) -> NDArray:
    """Fine detail with equal weight for dark and bright regions, as in a fingerprint."""
    detail = smooth - cv2.blur(smooth, (5, 5))
    return detail / cv2.sqrt(cv2.blur(detail * detail, (5, 5)) + NOISE_FLOOR**2)


@dataclass(frozen=True)
class Overlay:
    below: NDArray[np.float32]
    above: NDArray[np.float32]
    """The second thumbnail, in the first one's cells."""
    shared: NDArray[np.uint8]
    """1 in the cells that lie well within both images."""
    map: Map

    @classmethod
    def of(cls, first: Thumbnail, second: Thumbnail, onto: Map) -> "Overlay":
        above = _warp(_smooth(second), onto, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        shared = _warp(_INNER, onto, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT) & _INNER
        return cls(_smooth(first), above, shared, onto)

    @cached_property
    def _details(self) -> tuple[NDArray, NDArray]:
        return _detail(self.below), _detail(self.above)

    def correlation(self, cells: NDArray[np.uint8], plain: bool) -> float | None:
        """Of the detail in these cells, if there is enough. `plain` asks for less."""
        a, b = (side.ravel() * cells.ravel() for side in self._details)
        aa, bb = float(a @ a), float(b @ b)
        needed = cv2.countNonZero(cells) * MIN_DETAILED_SHARE / (6 if plain else 1)
        return float(a @ b) / (aa * bb) ** 0.5 if min(aa, bb) > needed else None

    def score(self, plain: bool) -> float:
        """The correlation of the shared cells, or 0 if there is too little to judge."""
        enough = cv2.countNonZero(self.shared) >= MIN_CELLS
        return (enough and self.correlation(self.shared, plain)) or 0

    def evidence(self, score: float) -> float:
        """Fisher's z of the score, by the root of how much the detail varies from cell to cell.

        A small or smooth region has few independent cells, and can correlate well by chance.
        """
        detail = self._details[0]
        down = cv2.norm(detail[1:], detail[:-1], cv2.NORM_L2, self.shared[1:])
        across = cv2.norm(detail[:, 1:], detail[:, :-1], cv2.NORM_L2, self.shared[:, 1:])
        return math.atanh(min(score, 0.99)) * math.sqrt(down * across)

    def refined(self) -> Map:
        """One Lucas-Kanade step towards the affine map that fits best."""
        below, above = self._details
        cells = np.flatnonzero(self.shared.view(bool))
        y, x = (np.array(np.divmod(cells, SIDE), np.float32) + 0.5) / SIDE
        middle = below + above
        dx, dy = (
            cv2.Sobel(middle, -1, *axis, scale=SIDE / 16).take(cells) for axis in ((1, 0), (0, 1))
        )
        slopes = np.array([dx * x, dx * y, dx, dy * x, dy * y, dy], np.float64)
        step = np.linalg.lstsq(slopes @ slopes.T, slopes @ (below - above).take(cells))[0]
        return self.map @ (np.eye(3) + np.append(step, [0, 0, 0]).reshape(3, 3))


def align(
    first: Thumbnail, second: Thumbnail, guess: Map, plain: bool = False
) -> tuple[Overlay, float]:
    """The best overlay near a guessed map, and its score."""
    best = Overlay.of(first, second, guess)
    score = best.score(plain)
    for _ in range(5):
        if not WORTH_REFINING < score < 0.8:
            break
        overlay = Overlay.of(first, second, best.refined())
        if (better := overlay.score(plain)) < score + 0.03:
            break
        best, score = overlay, better
    return best, score


def turns_about_centre(
    first: Thumbnail, second: Thumbnail, first_size: NDArray, second_size: NDArray
) -> Iterator[Map]:
    """The likeliest maps that turn or mirror about the centre, by any angle.

    A turn keeps the size of a pixel, if the canvas grew, or else the size of the picture.
    """
    radius = min(*first_size, *second_size)
    readings = [(radius / first_size, radius / second_size)]
    if (first_size != second_size).any():
        readings.append((first_size.min() / first_size, second_size.min() / second_size))
    for reach_a, reach_b in readings:
        a, b = _rings(first, reach_a), _rings(second, reach_b)
        fits = np.fft.irfft([(b * a.conj()).sum(axis=0), (b * a).sum(axis=0)])
        mirrored, step = divmod(int(fits.argmax()), ANGLES)
        cos, sin = np.cos(2 * np.pi * step / ANGLES), np.sin(2 * np.pi * step / ANGLES)
        turn = np.array([[cos, sin], [sin, -cos]] if mirrored else [[cos, -sin], [sin, cos]])
        linear = reach_b[:, None] * turn / reach_a
        yield np.vstack([np.column_stack([linear, 0.5 - linear.sum(axis=1) / 2]), [0, 0, 1]])


_RINGS = np.arange(8, SIDE / 2 - 3, 2)[:, None] * np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES)


def _rings(image: Thumbnail, reach: NDArray) -> NDArray[np.complexfloating]:
    """The spectra of the detail along circles about the centre."""
    x, y = (
        (side * scale + (SIDE - 1) / 2).astype(np.float32)
        for side, scale in zip((_RINGS.real, _RINGS.imag), reach, strict=True)
    )
    return np.fft.rfft(cv2.remap(_detail(_smooth(image)), x, y, cv2.INTER_LINEAR))
