"""The geometry of an augmented batch: which image goes where, and what becomes of its boxes.

Every scene is a canvas of twice the output's size, holding one, four or nine tiles, and an affine
map from that canvas to the output. Coordinates are continuous: pixel i covers [i, i + 1).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from nets.config import AugmentConfig, TrainConfig
from nets.samples import Samples, Targets
from nets.training.crops import place_crops
from nets.training.sampling import Sampler

Tile = Sequence[int]
"""Scene, image index, the canvas x and y of the image's top left corner, and the left, top, right
and bottom of the part of the canvas that it may cover."""


@dataclass(frozen=True)
class Layout:
    """The first B scenes are the outputs. Each later one is blended into the output `mixed[i]`."""

    tiles: list[Tile]
    matrices: NDArray[np.float64]
    """(scenes, 3, 3) from canvas to output pixels."""
    mixed: NDArray[np.int64]
    mix_weights: NDArray[np.float32]
    targets: Targets


class Composer:
    def __init__(
        self, samples: Samples, config: AugmentConfig, train: TrainConfig | None = None
    ) -> None:
        self.config, self.train = config, train or TrainConfig(image_size=samples.image_size)
        self.size = self.train.input_size
        self.shapes = np.array([image.shape[1::-1] for image in samples.images])
        truth = samples.truth
        trained = ~truth.crowd
        image = truth.image[trained]
        self.boxes = truth.boxes[trained] * np.tile(self.shapes / truth.sizes, 2)[image]
        self.labels = truth.labels[trained]
        self.counts = np.bincount(image, minlength=len(self.shapes))
        self.starts = self.counts.cumsum() - self.counts
        self.sampler = Sampler(len(self.shapes), image, self.labels, self.train.rare_classes)
        self._with_objects = self.sampler.pool[self.counts[self.sampler.pool] > 0]

    def compose(self, indices: NDArray, rng: np.random.Generator, mosaics: bool = True) -> Layout:
        """Draws the same numbers whatever the settings, so each leaves the others' draws alone."""
        config, batch = self.config, len(indices)
        members = rng.integers(len(self.shapes), size=(2 * batch, 9))
        if self.train.rare_classes:
            members = rng.spawn(1)[0].choice(self.sampler.pool, members.shape)
        members[:batch, 0] = indices
        mosaic, mixup, flip_x, flip_y = rng.random((4, batch))
        nine, *origin = rng.random((3, 2 * batch))
        jitter = rng.uniform(-1, 1, (6, 2 * batch))
        mix_weights = rng.beta(8, 8, batch).astype(np.float32)

        is_mosaic = (mosaic < config.mosaic) & mosaics
        mixed = np.flatnonzero(is_mosaic & (mixup < config.mixup))
        outputs = np.concatenate([np.arange(batch), mixed])
        draws = np.concatenate([np.arange(batch), batch + mixed])
        counts = np.where(is_mosaic[outputs], np.where(nine[draws] < config.mosaic9, 9, 4), 1)
        flips = np.column_stack([flip_x < config.flip, flip_y < config.flip_vertical])
        matrices = self._matrices(jitter[:, draws], flips[outputs])
        if self.train.crops:
            tiles = self._crops(members[draws], counts, matrices, rng.spawn(1)[0])
        else:
            origins = (np.column_stack(origin) * self.size).astype(int)
            tiles = self._whole_images(members[draws], counts, origins[draws])
        targets = self._targets(np.array(tiles), matrices, outputs)
        return Layout(tiles, matrices, mixed, mix_weights[mixed], targets)

    def _whole_images(self, members: NDArray, counts: NDArray, origins: NDArray) -> list[Tile]:
        """Each scene holds the first of its `members`, as many as its count."""
        tiles: list[Tile] = []
        size = self.size
        for scene, (count, origin) in enumerate(zip(counts, origins.tolist(), strict=True)):
            images, shapes = members[scene].tolist(), self.shapes[members[scene]].tolist()
            if count == 1:
                corners = [(size - shapes[0][0] // 2, size - shapes[0][1] // 2)]
            elif count == 9:
                corners = _ring(shapes, *(size - crop for crop in origin))
            else:
                corners = _quadrants(shapes, *(size // 2 + at for at in origin))
            placed = zip(images, corners, strict=False)
            tiles += [(scene, image, *xy, 0, 0, 2 * size, 2 * size) for image, xy in placed]
        return tiles

    def _crops(
        self, members: NDArray, counts: NDArray, matrices: NDArray, rng: np.random.Generator
    ) -> list[Tile]:
        aimed, which, *point = rng.random((4, *members.shape))
        aimed = aimed < self.train.crop_objects
        if len(having := self._with_objects):
            # An image without objects has none to aim at, so another takes its place.
            empty = aimed & (self.counts[members] == 0)
            members = np.where(empty, having[(point[0] * len(having)).astype(int)], members)
        shapes, chosen = self.shapes[members], self.sampler.boxes(members, which)
        # A crop that is not aimed at an object is aimed at a point.
        aims = np.tile(np.stack(point, axis=2) * shapes, 2)
        on_object = (chosen >= 0) & aimed
        aims[on_object] = self.boxes[chosen[on_object]]
        aims = aims.reshape(*members.shape, 2, 2)

        inverse = np.linalg.inv(matrices)
        centre = inverse[:, :2] @ [self.size / 2, self.size / 2, 1]
        half = self.size / 2 * np.sqrt(np.abs(np.linalg.det(inverse)))[:, None]
        views = np.stack([centre - half, centre + half], axis=1).clip(0, 2 * self.size)
        tiles: list[Tile] = []
        for count in np.unique(counts):
            scenes = np.flatnonzero(counts == count)
            own = scenes, slice(count)
            corners, cells = place_crops(aims[own], shapes[own], views[scenes], rng)
            cells = cells.clip(0, 2 * self.size).reshape(-1, 4)
            columns = scenes.repeat(count), members[own].ravel(), corners.reshape(-1, 2), cells
            tiles += np.column_stack(columns).astype(int).tolist()
        return sorted(tiles, key=itemgetter(0))

    def _matrices(self, jitter: NDArray, flips: NDArray) -> NDArray:
        config, size = self.config, self.size
        zoom = 1.05 + jitter[0] * (config.scale + 0.05)
        angle = np.radians(jitter[1] * config.rotation)
        shear_x, shear_y = np.tan(np.radians(jitter[2:4] * config.shear))
        cos, sin, one = zoom * np.cos(angle), zoom * np.sin(angle), np.ones_like(zoom)
        turn = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2)
        shear = np.stack([one, shear_x, shear_y, one], axis=1).reshape(-1, 2, 2)
        mirror = np.where(flips, -1, 1)
        linear = mirror[:, :, None] * (shear @ turn)
        centre = size * (0.5 + mirror * jitter[4:6].T * config.translate)
        matrices = np.tile(np.eye(3), (len(zoom), 1, 1))
        matrices[:, :2, :2], matrices[:, :2, 2] = linear, centre - size * linear.sum(2)
        return matrices

    def _targets(self, tiles: NDArray, matrices: NDArray, outputs: NDArray) -> Targets:
        counts = self.counts[tiles[:, 1]]
        tile = tiles.repeat(counts, axis=0)
        box = (
            self.starts[tile[:, 1]]
            + np.arange(len(tile))
            - (counts.cumsum() - counts).repeat(counts)
        )
        whole = self.boxes[box] + np.tile(tile[:, 2:4], 2)
        on_canvas = whole.clip(np.tile(tile[:, 4:6], 2), np.tile(tile[:, 6:], 2))
        matrix = matrices[tile[:, 0]]
        linear, shift = matrix[:, :2, :2], matrix[:, :2, 2]
        centre = (on_canvas[:, :2] + on_canvas[:, 2:]) / 2
        half = on_canvas[:, 2:] - centre
        centre = np.einsum("nij,nj->ni", linear, centre) + shift
        reach = np.einsum("nij,nj->ni", np.abs(linear), half)
        boxes = np.hstack([centre - reach, centre + reach]).clip(0, self.size)

        width, height = (boxes[:, 2:] - boxes[:, :2]).T
        short, long = np.minimum(width, height), np.maximum(width, height)
        # The official rule overlooks what the canvas cuts off, but a crop's cell cuts off much.
        sides = whole[:, 2:] - whole[:, :2] if self.train.crops else 2 * half
        whole_area = sides.prod(1) * np.abs(np.linalg.det(linear))
        kept = np.flatnonzero((short > 2) & (long < 20 * short) & (short * long > 0.1 * whole_area))
        image = outputs[tile[:, 0]]
        kept = kept[np.argsort(image[kept], kind="stable")]
        return Targets(
            image=image[kept], boxes=boxes[kept].astype(np.float32), labels=self.labels[box[kept]]
        )


def _quadrants(shapes: list[list[int]], x: int, y: int) -> list[tuple[int, int]]:
    """Corners of four images that meet at (x, y)."""
    (w0, h0), (_, h1), (w2, _) = shapes[:3]
    return [(x - w0, y - h0), (x, y - h1), (x - w2, y), (x, y)]


def _ring(shapes: list[list[int]], x: int, y: int) -> list[tuple[int, int]]:
    """Corners of nine images in three rows, the first in the middle with its corner at (x, y).

    The rows above and below clear the middle row's tallest image, so that no tile hides an object
    that keeps its label.
    """
    middle, left, right, *rest = shapes
    below = y + max(middle[1], left[1], right[1])
    corners = [(x, y), (x - left[0], y), (x + middle[0], y)]
    for row, (centre, before, after) in enumerate([rest[:3], rest[3:]]):
        tops = [below if row else y - height for _, height in (centre, before, after)]
        corners += zip([x, x - before[0], x + centre[0]], tops, strict=True)
    return corners
