"""Heat maps of the baseline and a variant at the place where they differ."""

from collections.abc import Callable, Sequence
from functools import cache
from pkgutil import resolve_name

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow

from nets.diagram.places import Places, changed_places
from nets.evaluation import panels
from nets.evaluation.examples import example_images
from nets.evaluation.panels import MISSED, Mark
from nets.images import fit
from nets.samples import Image
from orchestrator.analysis.findings import Standing
from orchestrator.reporting.exhibits import Picture
from orchestrator.reporting.pictures.sources import Sources
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Trial
from orchestrator.trainers import KINDS
from orchestrator.words import plural, series

IMAGES, COLUMNS = 3, 3
MOST_SEEDS = 3
GFLOPS = 60
"""Of one side's models together. A large model is shown on fewer seeds."""
MOST_LABELS = 10
"""More would hide the image, which is then shown bare."""
HeatMap = Callable[[Image, Sequence[str]], NDArray]


class HeatMaps:
    def __init__(self, sources: Sources) -> None:
        self.sources, self.study = sources, sources.findings.study
        self._truth = sources.parts[0].truth
        self._images = example_images(self._truth, IMAGES)
        self._open = cache(self._opened)

    def _opened(self, kind: str, identity: str) -> HeatMap:
        """Only this needs PyTorch."""
        weights = TrialFiles.of(self.sources.workspace, identity).weights
        return resolve_name(KINDS[kind].heat_map)(weights)

    def _kind(self, variant: str) -> str:
        return self.study.trainer_of(variant)

    def picture(self, standing: Standing) -> Picture | None:
        sides = self.sources.findings.baseline, standing
        names = [side.name for side in sides]
        if not all((kind := KINDS.get(self._kind(name))) and kind.heat_map for name in names):
            return None
        gflops = max(side.variant.cost.get("gflops", GFLOPS) for side in sides)
        seeds = int(np.clip(GFLOPS / max(gflops, 1), 1, MOST_SEEDS))
        if not (pairs := self.sources.pairs(standing)[0][:seeds]):
            return None
        places = changed_places(*(side.variant.blocks for side in sides))
        content = [
            standing.name,
            places,
            [(trial.identity, trial.training) for pair in pairs for trial in pair],
            [(self.sources.digest(0, index), self._labels(index)) for index in self._images],
        ]
        trials = list(zip(*pairs, strict=True))
        path = self.sources.drawn(
            "heat", content, lambda: self._draw(standing.name, trials, places)
        )
        if not path:
            return None
        mean = f"The mean of {plural(len(pairs), 'seed')}." if len(pairs) > 1 else "One seed."
        place = series(places.variant) if places.variant else "the head's input"
        return Picture(
            name=f"heat-map-{standing.name}",
            title=f"{standing.name} at {place}",
            image=path,
            caption=f"LayerCAM of {_where(places, names[0])}. {mean}",
            wide=False,
        )

    def _labels(self, index: int) -> list[Mark]:
        truth = self._truth
        boxes = truth.boxes[(truth.image == index) & ~truth.crowd]
        return [Mark(tuple(box), MISSED) for box in boxes.tolist() if len(boxes) <= MOST_LABELS]

    def _draw(self, name: str, trials: Sequence[Sequence[Trial]], places: Places) -> Pillow.Image:
        from matplotlib import colormaps  # It is slow to import.

        colours = colormaps["inferno"](np.arange(256), bytes=True)[:, :3]
        width, strips = (
            panels.tile_width(COLUMNS),
            [panels.captions(["image", "baseline", name], COLUMNS)],
        )
        images = [self.sources.image(0, index) for index in self._images]
        sides = list(zip(trials, places, strict=True))
        maps = [[self._mean_map(*side, image, width) for side in sides] for image in images]
        # One scale for all. A few cells may exceed it, so that a single peak does not dim the rest.
        top = max(np.quantile(heat, 0.999) for pair in maps for heat in pair) or 1
        for index, image, pair in zip(self._images, images, maps, strict=True):
            small, size = fit(image, width), self._truth.sizes[index].tolist()
            tiles = [panels.tile(_overlay(small, m / top, colours), size, width) for m in pair]
            labelled = panels.tile(small, size, width, self._labels(index))
            strips.append(panels.row([labelled, *tiles], COLUMNS))
        return panels.stack([*strips, panels.colour_bar(colours[None], "no evidence", "most")])

    def _mean_map(
        self, trials: Sequence[Trial], places: Sequence[str], image: Image, side: int
    ) -> NDArray:
        maps = [self._open(self._kind(t.variant), t.identity)(image, places) for t in trials]
        return cv2.resize(np.mean(maps, 0), fit(image, side).shape[1::-1])


def _overlay(image: Image, heat: NDArray, colours: NDArray) -> Image:
    """`heat`, from 0 to 1, over the dimmed image, so that it shows when printed in grey."""
    shades = colours[np.rint(np.sqrt(heat.clip(0, 1)) * (len(colours) - 1)).astype(int)]
    return (0.3 * image.mean(2, keepdims=True) + 0.7 * shades).astype(np.uint8)


def _where(places: Places, baseline: str) -> str:
    if not places.variant:
        return "the features that the head reads, since the change has no one place"
    words = f"the output of {series(places.variant)}" + ", summed" * (len(places.variant) > 1)
    return words + f", against {series(places.baseline)} in {baseline}" * (places[0] != places[1])
