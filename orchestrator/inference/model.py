"""From command-line arguments to a model that is ready to run."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nets.errors import InputError
from nets.evaluation.names import DEFAULT_CONFIDENCE
from orchestrator.cli import number

if TYPE_CHECKING:
    from nets.evaluation.predictor import Predictor
    from nets.models.weights import LoadedModel

MODEL_HELP = "a weights file, or a URI such as models:/placement@champion"
fraction = number(float, lambda value: 0 <= value <= 1, "between 0 and 1")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: a GPU if there is one")
    parser.add_argument(
        "--precision",
        choices=("bf16", "fp16", "fp32"),
        help="default: the fastest that the device computes natively",
    )


def open_model(weights: Path, args: argparse.Namespace) -> tuple["Predictor", "LoadedModel"]:
    """The predictor, and the model as it was stored."""
    from nets.evaluation.predictor import Predictor
    from nets.hardware import default_device, keep_freed_memory
    from orchestrator.trainers.detector.stored import open_stored

    if args.device == "cuda" and default_device().type != "cuda":
        raise InputError("--device cuda: PyTorch finds no GPU here. Use --device cpu.")
    keep_freed_memory()
    loaded = open_stored(args.model, weights)
    predictor = Predictor(loaded.model, args.device or default_device(), args.precision)
    return predictor, loaded


def threshold(loaded: "LoadedModel", given: float | None = None) -> float:
    """The lowest score to keep: the user's, or else the model's own."""
    return next(each for each in (given, loaded.confidence, DEFAULT_CONFIDENCE) if each is not None)
