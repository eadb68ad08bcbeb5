"""From command-line arguments to a model that is ready to run."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nets.evaluation.names import DEFAULT_CONFIDENCE
from orchestrator.cli import number

if TYPE_CHECKING:
    from orchestrator.trainers.stored import StoredModel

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
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="for an Ultralytics model: the interpreter to run it in (default: the one that "
        "trained it)",
    )


def open_model(file: Path, args: argparse.Namespace) -> "StoredModel":
    from orchestrator.trainers.stored import Wanted, open_stored

    return open_stored(args.model, file, Wanted(args.device, args.precision, args.python))


def threshold(own: float | None, given: float | None = None) -> float:
    """The lowest score to keep: the user's, or else the model's own."""
    return next(each for each in (given, own, DEFAULT_CONFIDENCE) if each is not None)
