"""`--set data.KEY=VALUE` for the commands that read a dataset without a search-space file."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nets.errors import InputError

if TYPE_CHECKING:
    from orchestrator.datasets.options import DataOptions


def add_set_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="data.KEY=VALUE",
        help="a dataset setting, such as data.slices.inshore=inshore.txt (repeatable)",
    )


def data_options(path: str | None, texts: Sequence[str], *, folds: bool = False) -> "DataOptions":
    """Options from a dataset's path and `--set` arguments, anchored at the current folder.

    `folds` says whether the command can do anything with `data.folds`.
    """
    # Imported here so that --help does not wait for pydantic.
    from orchestrator.datasets.options import FRACTION_KEYS
    from orchestrator.study.layers import assignments, resolve
    from orchestrator.study.settings import Settings

    for key in (text.partition("=")[0].strip() for text in texts):
        if key.partition(".")[0] != "data":
            raise InputError(f"--set {key}: this command takes only data.KEY=VALUE. Remove it.")
    given = assignments(Settings, texts, path)
    for key in given.keys:
        if key in FRACTION_KEYS or (key == "data.folds" and not folds):
            raise InputError(f"--set {key}: this key belongs to sweeps. Remove it.")
    return resolve(Settings, [given]).data
