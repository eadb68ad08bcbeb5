"""Opening a stored model with the code that trained it."""

import sys
from pathlib import Path

from nets.models.build import with_code
from nets.models.registry import own_kinds
from nets.models.weights import LoadedModel, load_model, read_header
from nets.usercode import Code
from orchestrator.storage.files import TrialFiles
from orchestrator.workspace import Workspace


def kept_code(weights: Path) -> Code | None:
    """The user's code that a trial's folder, an MLflow run or a package keeps with its weights."""
    if (archive := TrialFiles(weights.parent).code).is_file():
        return Code.load(archive)
    # A package of release 0.3.0 has the files themselves.
    if weights.parent.name == "artifacts" and (root := weights.parents[1] / "code").is_dir():
        return with_code(read_header(weights).spec, root).code
    return None


def open_stored(model: str, weights: Path) -> LoadedModel:
    """`model` is what the user typed, and `weights` the file that it leads to.

    Code is run only if the user named more than a file: a URI, a folder, or a part of a workspace.
    A file that was downloaded may have anything beside it.
    """
    weights = weights.absolute()
    bare = Path(model).expanduser().is_file() and not _in_a_workspace(weights)
    code = None if bare else kept_code(weights)
    loaded = load_model(weights, code)
    kinds = ", ".join(own_kinds(loaded.model.spec.config))
    if kinds and not code and read_header(weights).code is None:
        print(f"{model} was stored without {kinds}, and runs it as it is now.", file=sys.stderr)
    return loaded


def _in_a_workspace(file: Path) -> bool:
    return any(
        each.studies.is_dir() and any(map(file.is_relative_to, (each.trials, each.artifacts)))
        for each in map(Workspace, file.parents)
    )
