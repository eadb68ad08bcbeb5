"""Calls the function of a `function` trainer. It must run on any Python from 3.7."""

import importlib.util
import json
import random
import sys
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any


class Trial:
    """What the function is given."""

    def __init__(self, settings: dict, seed: int, out: Path, data: "Path | None") -> None:
        self.settings, self.seed, self.out, self.data = settings, seed, out, data

    def report(self, epoch: "float | None" = None, **metrics: Any) -> None:
        """Add a point to the trial's curves."""
        row = metrics if epoch is None else {"epoch": epoch, **metrics}
        with (self.out / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, default=_plain) + "\n")


def _plain(value: Any) -> Any:
    """A tensor or a NumPy value of one element is a number. Anything else is no metric."""
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        return None


def seed_libraries(seed: int, used: "Iterable[str]") -> None:
    random.seed(seed)
    if {"numpy", "torch"} & set(used) and importlib.util.find_spec("numpy"):
        importlib.import_module("numpy").random.seed(seed)
    if "torch" in used:
        importlib.import_module("torch").manual_seed(seed)


def main(name: str, settings: str, seed: str, out: str, data: str, libraries: str) -> None:
    given = json.loads(Path(settings).read_text(encoding="utf-8"))
    trial = Trial(given, int(seed), Path(out), Path(data) if data else None)
    module, _, attributes = name.partition(":")
    seed_libraries(trial.seed, libraries.split(","))  # For what the module draws as it is imported.
    sys.path.insert(0, str(Path.cwd()))
    del sys.argv[1:]
    function: Any = reduce(getattr, attributes.split("."), importlib.import_module(module))
    seed_libraries(trial.seed, sys.modules)
    result = function(trial)
    if isinstance(result, Mapping):
        trial.report(**{str(key): value for key, value in result.items() if key != "epoch"})
    elif result is not None:
        sys.exit(f"{name} returned a {type(result).__name__}. Return a dict of metrics by name.")


if __name__ == "__main__":
    main(*sys.argv[1:])
