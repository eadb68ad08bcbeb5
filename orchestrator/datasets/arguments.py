"""`--set data.KEY=VALUE` for the commands that read a dataset without a search-space file."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nets.errors import InputError, suggest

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


def data_options(path: str | Path | None, assignments: Sequence[str]) -> "DataOptions":
    """Options from a dataset's path and `--set` arguments, anchored at the current folder."""
    # Imported here so that --help does not wait for them.
    from pydantic import ValidationError

    from orchestrator.datasets.options import DataOptions, ExtraSet, SimulatedOptions
    from orchestrator.yamlfile import parse_yaml

    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        section, *steps = key.strip().split(".")
        if not equals or section != "data" or not steps:
            raise InputError(f"--set {assignment}: write it as data.KEY=VALUE.")
        target = values
        for step in steps[:-1]:
            target = target.setdefault(step, {})
            if not isinstance(target, dict):
                raise InputError(f"--set {key}: an earlier --set gave `{step}` a single value.")
        # A regular expression is full of YAML's punctuation.
        target[steps[-1]] = text if steps == ["groups"] else parse_yaml(text, f"--set {key}")
    if path is not None:
        if "path" in values:
            raise InputError(f"--set data.path: the dataset is already given as {path}.")
        values["path"] = str(path)
    try:
        return DataOptions.model_validate(values).anchored(Path.cwd())
    except ValidationError as invalid:
        error = invalid.errors()[0]
        steps = [str(step) for step in error["loc"]]
        message = error["msg"].removeprefix("Value error, ") + "."
        if error["type"] == "extra_forbidden":
            owner = {"extra": ExtraSet, "simulated": SimulatedOptions}.get(steps[0], DataOptions)
            message = f"no such key. {suggest(steps[-1], owner.model_fields)}"  # type: ignore[attr-defined]
        raise InputError(f"--set {'.'.join(['data', *steps])}: {message}") from None
