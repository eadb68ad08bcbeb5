"""From image files or their bytes to detections, in constant memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from nets.errors import InputError
from nets.evaluation.detections import Detections
from nets.evaluation.predictor import Predictor
from nets.images import fit, read_image
from nets.samples import Image

_CHUNK_PIXELS = 2**24
_MAX_CHUNK = 256
_MAX_THREADS = 8


@dataclass(frozen=True)
class Found:
    """One image's result."""

    size: tuple[int, int]
    """Original width and height."""
    detections: Detections


def detect_sources(
    predictor: Predictor, sources: Iterable[Path | bytes], confidence: float
) -> Iterator[Found | InputError]:
    """One result per source, in order. An unreadable image yields its error, and the rest go on."""
    image_size = predictor.spec.image_size
    chunk = min(max(_CHUNK_PIXELS // image_size**2, 1), _MAX_CHUNK)

    def load(source: Path | bytes) -> tuple[Image, tuple[int, int]] | InputError:
        try:
            image = read_image(source)
        except InputError as error:
            return error
        return fit(image, image_size), (image.shape[1], image.shape[0])

    remaining = iter(sources)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        ahead = [pool.submit(load, source) for source in islice(remaining, chunk)]
        while ahead:
            loaded = [future.result() for future in ahead]
            ahead = [pool.submit(load, source) for source in islice(remaining, chunk)]
            readable = [item for item in loaded if not isinstance(item, InputError)]
            sizes = np.array([size for _, size in readable])
            found = predictor.detect([image for image, _ in readable], sizes, confidence)
            ends = np.searchsorted(found.image, np.arange(len(readable) + 1))
            rows = deque(map(slice, ends[:-1], ends[1:]))
            for item in loaded:
                yield (
                    item if isinstance(item, InputError) else Found(item[1], found[rows.popleft()])
                )
