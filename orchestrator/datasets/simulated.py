"""Simulated SAR scenes: ships on a speckled sea, with coasts, piers and buildings to distract."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from nets.samples import Image, Truth
from orchestrator.datasets.options import SPLITS
from orchestrator.datasets.parts import Indices, Part, Pool, digest_of

VERSION = 1
"""Part of every scene's identity. Raise it with any change to the pixels."""
PREFIX = "simulated:"
SIZE = 160
LOOKS = 4
HULL = np.array([(-0.5, -0.4), (0.25, -0.5), (0.5, 0), (0.25, 0.5), (-0.5, 0.4)])
BLOCK = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
Points = NDArray[np.float64]


@dataclass(frozen=True)
class Coast:
    """A wavy shore across one side of the scene."""

    angle: float
    distance: float
    phase: float

    def shore(self, along: Points, inland: Points | float = 0) -> Points:
        """(N, 2) positions, from distances along the shore and inland of it."""
        across = self.distance + inland + self._waves(along)
        return np.stack([across, along], axis=-1) @ _rotation(self.angle) + SIZE / 2

    def inland(self, points: Points) -> Points:
        across, along = ((points - SIZE / 2) @ _rotation(self.angle).T).T
        return across - self.distance - self._waves(along)

    def _waves(self, along: Points) -> Points:
        return 7 * np.sin(along / 23 + self.phase) + 3 * np.sin(along / 8 + 3 * self.phase)


def _rotation(angle: float) -> Points:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([(cos, sin), (-sin, cos)])


def _place(shape: Points, length: float, width: float, angle: float, centre: Points) -> Points:
    return (shape * (length, width)) @ _rotation(angle) + centre


def _layout(address: str) -> tuple[np.random.Generator, Coast | None, list[Points]]:
    split, number = address.removeprefix(PREFIX).split("/")
    rng = np.random.default_rng([VERSION, SPLITS.index(split), int(number)])
    coast = None
    if rng.random() < 0.4:
        coast = Coast(rng.uniform(0, 2 * np.pi), rng.uniform(15, 50), rng.uniform(0, 2 * np.pi))
    wanted = rng.choice(5, p=[0.06, 0.24, 0.3, 0.24, 0.16])
    ships: list[Points] = []
    for _ in range(10 * wanted):
        length = rng.uniform(14, 48)
        width = max(5, length * rng.uniform(0.22, 0.32))
        hull = _place(HULL, length, width, rng.uniform(0, 2 * np.pi), rng.uniform(0, SIZE, 2))
        inside = hull.min() >= 1 and hull.max() <= SIZE - 1
        afloat = coast is None or coast.inland(hull).max() < -2
        if inside and afloat and all(_apart(hull, other) for other in ships):
            ships.append(hull)
        if len(ships) == wanted:
            break
    return rng, coast, ships


def _apart(one: Points, other: Points) -> bool:
    return bool((one.min(0) > other.max(0) + 2).any() or (other.min(0) > one.max(0) + 2).any())


def _fill(canvas: NDArray, polygon: Points, level: float) -> None:
    # OpenCV puts integer coordinates at pixel centres; boxes put them at pixel corners.
    cv2.fillPoly(canvas, [np.rint((polygon - 0.5) * 16).astype(np.int32)], level, shift=4)


def _texture(rng: np.random.Generator, cells: int, spread: float) -> NDArray:
    coarse = rng.uniform(1 - spread, 1 + spread, (cells, cells)).astype(np.float32)
    return cv2.resize(coarse, (SIZE, SIZE))


def _draw_land(canvas: NDArray, coast: Coast, rng: np.random.Generator) -> None:
    land = np.zeros_like(canvas)
    outline = coast.shore(np.linspace(-SIZE, SIZE, 80))
    _fill(land, np.vstack([outline, coast.shore(np.array([SIZE, -SIZE]), SIZE)]), 1)
    np.copyto(canvas, rng.uniform(70, 105) * _texture(rng, 24, 0.45), where=land > 0)
    for root in coast.shore(rng.uniform(-60, 60, rng.integers(1, 4)), -7):
        pier = _place(BLOCK, rng.uniform(22, 36), rng.uniform(1.5, 3), coast.angle, root)
        _fill(canvas, pier, rng.uniform(100, 160))
    count = rng.integers(4, 11)
    for site in coast.shore(rng.uniform(-80, 80, count), rng.uniform(9, 55, count)):
        building = _place(BLOCK, rng.uniform(5, 16), rng.uniform(4, 9), rng.uniform(0, np.pi), site)
        _fill(canvas, building, rng.uniform(140, 230))


def render(address: str) -> Image:
    rng, coast, ships = _layout(address)
    canvas = rng.uniform(22, 55) * _texture(rng, 5, 0.3)
    if coast:
        _draw_land(canvas, coast, rng)
    for hull in ships:
        _fill(canvas, hull, rng.uniform(140, 235))
    intensity = rng.standard_gamma(LOOKS, (SIZE, SIZE), np.float32) / LOOKS
    amplitude = cv2.GaussianBlur(canvas, (3, 3), 0.7) * np.sqrt(intensity)
    return np.dstack([amplitude.clip(0, 255).astype(np.uint8)] * 3)


def simulate(counts: Mapping[str, int]) -> tuple[Part, Indices]:
    """The first so many scenes of each split, and which are inshore. The store renders them."""
    names = [f"{split}/{number:05d}" for split in counts for number in range(counts[split])]
    count = len(names)
    addresses = [PREFIX + name for name in names]
    layouts = [_layout(address)[1:] for address in addresses]
    hulls = [hull for _, ships in layouts for hull in ships]
    truth = Truth(
        classes=("ship",),
        names=names,
        sizes=np.full((count, 2), SIZE),
        image=np.repeat(np.arange(count), [len(ships) for _, ships in layouts]),
        # Rounded so that the digest does not depend on the last bit of a platform's sine.
        boxes=np.array([(*hull.min(0), *hull.max(0)) for hull in hulls]).reshape(-1, 4).round(2),
        labels=np.zeros(len(hulls), np.int64),
        crowd=np.zeros(len(hulls), bool),
    )
    pool = Pool(addresses, [digest_of(VERSION, address) for address in addresses])
    return Part.whole(truth, pool), np.flatnonzero([coast is not None for coast, _ in layouts])
