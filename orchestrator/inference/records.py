"""For a model that does not list its training images, as those of release 0.3.0 do not."""

import filecmp
from dataclasses import replace
from pathlib import Path

from nets.errors import InputError
from orchestrator.datasets.options import DataOptions
from orchestrator.inference.subject import SPLIT_KEYS, Subject
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace


def checked_by_record(
    subject: Subject, options: DataOptions, weights: Path, workspace: Workspace, *, asked: bool
) -> Subject:
    """The workspace still knows which images the model was scored on, and so held out."""
    if not options.path or subject.split not in ("val", "test"):
        return subject
    trials = workspace.trials.glob(f"*/{TrialFiles(Path()).weights.name}")
    folder = next((each.parent for each in trials if filecmp.cmp(each, weights, False)), None)
    if folder and subject.part.digest in Result.read(folder).scores:
        return subject
    study = folder and _study_of(folder.name, workspace)
    doubt = "This model does not list its training images, and some may be among these."
    same_data = study and study.dataset == options.path
    if study and (subject.made or same_data):
        doubt += f" It was scored on others, in the study of: {study.command}"
        # Naming a made split does not say which images it should hold.
        guessed = subject.made and same_data and not options.model_fields_set & SPLIT_KEYS
        if guessed or not asked:
            raise InputError(
                f"{doubt}\nGive that study's data settings with --set, such as data.groups or "
                "data.split_seed. With --split too, the images are scored even if they differ."
            )
    return replace(subject, notes=[*subject.notes, doubt]) if same_data or subject.made else subject


def _study_of(identity: str, workspace: Workspace) -> Study | None:
    paths = workspace.studies.glob("[!.]*.json")
    holding = (path.stem for path in paths if identity.encode() in path.read_bytes())
    return next((Study.load(workspace, name) for name in holding), None)
