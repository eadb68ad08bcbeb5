"""Opening a stored model with the code that trained it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from numpy.typing import NDArray

from nets.errors import InputError
from nets.evaluation.caps import caps_notes
from nets.evaluation.detections import Detections, Found
from nets.evaluation.heat import heat_map
from nets.evaluation.predictor import Predictor
from nets.evaluation.streaming import detect_sources
from nets.hardware import default_device, keep_freed_memory
from nets.models.build import with_code
from nets.models.registry import own_kinds
from nets.models.weights import LoadedModel, load_model, read_header
from nets.samples import Image, Truth
from nets.usercode import Code
from orchestrator.datasets.parts import Part
from orchestrator.datasets.store import open_part
from orchestrator.storage.files import TrialFiles
from orchestrator.trainers.stored import StoredModel, Wanted, may_run_code


def kept_code(weights: Path) -> Code | None:
    """The user's code that a trial's folder, an MLflow run or a package keeps with its weights."""
    if (archive := TrialFiles(weights.parent).code).is_file():
        return Code.load(archive)
    # A package of release 0.3.0 has the files themselves.
    if weights.parent.name == "artifacts" and (root := weights.parents[1] / "code").is_dir():
        return with_code(read_header(weights).spec, root).code
    return None


def load_stored(model: str, weights: Path) -> LoadedModel:
    """`model` is what the user typed, and `weights` the file that it leads to."""
    weights = weights.absolute()
    code = kept_code(weights) if may_run_code(model, weights) else None
    loaded = load_model(weights, code)
    kinds = ", ".join(own_kinds(loaded.model.spec.config))
    if kinds and not code and read_header(weights).code is None:
        print(f"{model} was stored without {kinds}, and runs it as it is now.", file=sys.stderr)
    return loaded


def open_heat_map(weights: Path) -> Callable[[Image, Sequence[str]], NDArray]:
    """`heat_map` for the model in a trial's folder, with the user's code that it was trained on."""
    if not weights.is_file():
        raise InputError(f"{weights} was deleted.")
    return partial(heat_map, load_model(weights, kept_code(weights)).model.requires_grad_(False))


class StoredDetector(StoredModel):
    def __init__(self, name: str, file: Path, wanted: Wanted) -> None:
        if wanted.python:
            raise InputError(f"--python: {name} runs in this interpreter. Remove the option.")
        if wanted.device == "cuda" and default_device().type != "cuda":
            raise InputError("--device cuda: PyTorch finds no GPU here. Use --device cpu.")
        keep_freed_memory()
        loaded = load_stored(name, file)
        spec = loaded.model.spec
        self.classes, self.image_size = spec.classes, spec.image_size
        self.confidence, self.seen, self.format = loaded.confidence, loaded.seen, loaded.format
        device = wanted.device or default_device()
        self._predictor = Predictor(loaded.model, device, wanted.precision)

    def detect(
        self, sources: Iterable[Path | bytes], confidence: float
    ) -> Iterator[Found | InputError]:
        return detect_sources(self._predictor, sources, confidence)

    def detect_for_scoring(self, part: Part, cache: Path) -> Detections:
        samples = open_part(part, self.image_size, cache, progress=True)
        return self._predictor.detect_for_scoring(samples)

    def scoring_notes(self, truth: Truth) -> list[str]:
        return caps_notes(truth, "this set", self._predictor.spec)
