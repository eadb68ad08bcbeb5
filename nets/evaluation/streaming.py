"""From image files or their bytes to detections, in constant memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nets.errors import InputError
from nets.evaluation.detections import Found
from nets.evaluation.predictor import Predictor
from nets.hardware import default_device
from nets.images import fit, read_image
from nets.models.weights import load_model
from nets.samples import Image
from nets.usercode import Code

_CHUNK_PIXELS = 2**24
_MAX_CHUNK = 256
_MAX_THREADS = 8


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


def open_packaged(
    artifacts: Mapping[str, str], config: Mapping[str, Any]
) -> tuple[tuple[str, ...], Callable]:
    """A registered model's classes, and its `detect_sources`."""
    device = config["device"] or default_device()
    if str(device).startswith("cuda") and default_device().type != "cuda":
        raise InputError(f"device is '{device}', and PyTorch finds no GPU here. Use 'cpu'.")
    code = Code.load(Path(path)) if (path := artifacts.get("code")) else None
    model = load_model(Path(artifacts["weights"]), code).model
    predictor = Predictor(model, device, config["precision"])
    return model.spec.classes, partial(detect_sources, predictor)
