"""Tiles whose names say where in a larger scene they were cut."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from orchestrator.datasets.alignment import SAME_PIXELS, align
from orchestrator.datasets.gallery import Gallery
from orchestrator.datasets.naming import bare, without_split
from orchestrator.datasets.parts import Indices

NEIGHBOURS = 12
SAMPLE = 15
MIN_SIDE = 16
WIDE, THIN = 0.16, 0.08
"""Shares of a tile. Thin overlaps are harder to judge, and are tried if none is wide."""
_END = r"(?:_[a-z]+)?"  # Roboflow turns `.png` into `_png`.
_NUMBER = r"[-_]+[a-z]?(\d{1,7})"
_DOTA = re.compile(rf"(.*)__(\d+(?:\.\d+)?)__(\d+)___(\d+){_END}", re.IGNORECASE)
_FOUR = re.compile(rf"(.*[^-_]|){_NUMBER * 4}{_END}", re.IGNORECASE)
_TWO = re.compile(rf"(.*[^-_]|){_NUMBER * 2}{_END}", re.IGNORECASE)


class Tile(NamedTuple):
    image: int
    scene: str
    x: float
    y: float
    width: float
    height: float


def overlapping_tiles(gallery: Gallery, queries: Indices, references: Indices) -> Indices:
    """(P, 2) pairs of a query and one of the nearest references whose place it overlaps."""
    images = np.union1d(queries, references).tolist()
    stems = {i: without_split(bare(gallery.names[i])) for i in images}
    stems = {i: stem for i, stem in stems.items() if _TWO.fullmatch(stem)}
    sizes = gallery.sizes.tolist()
    certain = [*_dota(stems, sizes), *_corners(stems, sizes)]
    found = [_overlaps(certain, queries, references)]
    for tile in certain:
        stems.pop(tile.image, None)
    # Two numbers may as well be a date or a row and column, so the pixels must bear them out.
    for tiles in _guesses(stems, sizes):
        pairs = _overlaps(tiles, queries, references, min_step=1 / 8)
        if _borne_out(gallery, {tile.image: tile for tile in tiles}, pairs):
            found.append(pairs)
    return np.vstack(found)


def _dota(stems: dict[int, str], sizes: list[list[int]]) -> Iterator[Tile]:
    """`scene__scale__x___y`, or in MMRotate's form `scene__side__x___y`."""
    for image, stem in stems.items():
        if (match := _DOTA.fullmatch(stem)) and (number := float(match[2])):
            x, y, (width, height) = int(match[3]), int(match[4]), sizes[image]
            if number >= MIN_SIDE:
                yield Tile(image, match[1], x, y, number, number)
            else:
                yield Tile(image, match[1], *(v / number for v in (x, y, width, height)))


def _four_numbers(stems: dict[int, str]) -> Iterator[tuple[int, str, list[int]]]:
    for image, stem in stems.items():
        if match := _FOUR.fullmatch(stem):
            yield image, match[1], list(map(int, match.groups()[1:]))


def _corners(stems: dict[int, str], sizes: list[list[int]]) -> list[Tile]:
    """`scene_x1_x2_y1_y2` or `scene_x1_y1_x2_y2`, whichever more often gives the tiles' size."""
    named = list(_four_numbers(stems))
    readings = []
    for tiles in (
        [Tile(image, scene, a, c, b - a, d - c) for image, scene, (a, b, c, d) in named],
        [Tile(image, scene, a, b, c - a, d - b) for image, scene, (a, b, c, d) in named],
    ):
        # Resized tiles no longer have the size in their names, but still share it.
        counts = Counter(tile[4:] for tile in tiles)
        readings.append(
            [
                tile
                for tile in tiles
                if sorted(tile[4:]) == sorted(sizes[tile.image])
                or (tile.width == tile.height >= MIN_SIDE and 2 * counts[tile[4:]] > len(tiles))
            ]
        )
    return max(readings, key=len)


def _guesses(stems: dict[int, str], sizes: list[list[int]]) -> Iterator[list[Tile]]:
    """`scene_x_y` and `scene_x_y_width_height`, and each with y first."""
    two = [(i, m[1], [int(m[2]), int(m[3])]) for i, s in stems.items() if (m := _TWO.fullmatch(s))]
    for named in (two, list(_four_numbers(stems))):
        for x, y in ((0, 1), (1, 0)):
            yield [Tile(image, scene, at[x], at[y], *sizes[image]) for image, scene, at in named]


def _overlaps(
    tiles: list[Tile], queries: Indices, references: Indices, min_step: float = 0
) -> Indices:
    """`min_step` is the least distance between two tiles, as a share of their side."""
    images = np.array([tile.image for tile in tiles], np.int64)
    asking, asked = (np.flatnonzero(np.isin(images, side)) for side in (queries, references))
    if not len(asking) or not len(asked):
        return np.zeros((0, 2), np.int64)
    from scipy.spatial import KDTree  # Slow to import, and most datasets have no tiles.

    scenes = np.unique([tile.scene for tile in tiles], return_inverse=True)[1]
    places = np.array([tile[2:] for tile in tiles], float)
    centres, sides = places[:, :2] + places[:, 2:] / 2, places[:, 2:]
    points = np.column_stack([centres, scenes * sides.max() * 2])
    _, near = KDTree(points[asked]).query(points[asking], min(NEIGHBOURS, len(asked)))
    a, b = asking.repeat(near.size // len(asking)), asked[near.ravel()]
    step = (np.abs(centres[a] - centres[b]) * 2 / (sides[a] + sides[b])).max(axis=1)
    overlap = (scenes[a] == scenes[b]) & (a != b) & (step >= min_step) & (step < 1)
    return np.column_stack([images[a[overlap]], images[b[overlap]]])


def _borne_out(gallery: Gallery, tiles: dict[int, Tile], pairs: Indices) -> bool:
    """Whether most of a sample of the pairs have the same pixels where their names say."""
    guesses = []
    for first, second in pairs[:: len(pairs) // (8 * SAMPLE) + 1].tolist():
        a, b = tiles[first], tiles[second]
        x, y = (a.x - b.x) / b.width, (a.y - b.y) / b.height
        guess = np.array([[a.width / b.width, 0, x], [0, a.height / b.height, y], [0, 0, 1]])
        guesses.append(((1 - abs(x)) * (1 - abs(y)), first, second, guess))
    sample = [g for g in guesses if g[0] > WIDE] or [g for g in guesses if g[0] > THIN]
    verdicts = []
    for _, first, second, guess in sample[:SAMPLE]:
        laid, _ = align(gallery.thumbnail(first), gallery.thumbnail(second), guess)
        verdicts.append((laid.correlation(laid.shared, plain=False) or 0) >= SAME_PIXELS)
    return 2 * sum(verdicts) > len(verdicts)
