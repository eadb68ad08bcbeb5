"""Model versions and their aliases. Importing this does not import MLflow."""

import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from nets.errors import InputError, suggest
from orchestrator.storage.files import CARD, FOREIGN_WEIGHTS, TrialFiles
from orchestrator.study.record import Study, Trial
from orchestrator.tracking import content, markup, versions
from orchestrator.tracking.artifacts import local_folder, upload
from orchestrator.tracking.connection import connect, describe, explaining_failures, pages
from orchestrator.tracking.content import IDENTITY, REUSED_FROM, STATUS, TRAINING
from orchestrator.tracking.promotion import Reason, objection, score_tags
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

CHAMPION = "champion"
UNDECIDED = "undecided"
"""Tags a sweep's new version until it has been weighed against the champion."""
WEIGHTS = TrialFiles(Path()).weights.name
_MODEL_FILES = {WEIGHTS, CARD, FOREIGN_WEIGHTS, TrialFiles(Path()).code.name, "artifacts", "code"}
_MODEL_URI = re.compile(r"models:/([^/@]+)(?:@([^/@]+)|/([^/@]+))/?")
_RUN_URI = re.compile(r"runs:/(\w+)(?:/(?:model/?|weights\.safetensors)?)?")

SavePackage = Callable[[Path, Path, str, dict[str, str]], None]
"""Writes an MLflow model into a new folder, given that folder, the weights, a run's id and tags."""


class Registry:
    """The registered model of one study."""

    def __init__(self, client: "MlflowClient", workspace: Workspace, name: str) -> None:
        self._client, self._workspace, self.name = client, workspace, name

    @classmethod
    @contextmanager
    def open(cls, workspace: Workspace, name: str) -> Iterator["Registry"]:
        with explaining_failures(workspace), FileLock(workspace.root / ".registry.lock"):
            yield cls(connect(workspace), workspace, name)

    def exists(self) -> bool:
        return self._find() is not None

    def versions(self) -> list["ModelVersion"]:
        """Oldest first."""
        found = pages(self._client.search_model_versions, f"name = {self._model().name!r}")
        return sorted(found, key=lambda version: int(version.version))

    def aliases(self) -> dict[str, int]:
        return {alias: int(version) for alias, version in self._model().aliases.items()}

    def version(self, number: int | str) -> "ModelVersion":
        versions = {str(each.version): each for each in self.versions()}
        if number == "latest" and versions:
            return list(versions.values())[-1]
        if str(number) not in versions:
            raise InputError(
                f"The model '{self.name}' has no version {number}. "
                f"It has: {', '.join(versions) or 'none'}."
            )
        return versions[str(number)]

    def aliased(self, alias: str) -> "ModelVersion":
        aliases = self.aliases()
        if alias not in aliases:
            fix = suggest(alias, aliases) if aliases else "Set one with the register command."
            raise InputError(f"The model '{self.name}' has no alias '{alias}'. {fix}")
        return self._client.get_model_version(self.name, str(aliases[alias]))

    def run_of(self, trial: Trial) -> "Run":
        experiment = self._client.get_experiment_by_name(self.name)
        query = f"tags.{IDENTITY} = '{trial.identity}' AND tags.{STATUS} != '{content.SUPERSEDED}'"
        runs = self._client.search_runs([experiment.experiment_id], query) if experiment else []
        if not runs:
            raise InputError(
                f"{describe(self._workspace)} has no run for {trial.variant}, {trial.which}. "
                "The sweep sends missing runs each time it is run."
            )
        return runs[0]

    def run(self, run_id: str) -> "Run":
        run = _get_run(self._client, self._workspace, run_id)
        if IDENTITY not in run.data.tags or run.info.status != "FINISHED":
            raise InputError(f"Run {run_id} ({run.info.run_name}) is not a finished trial.")
        if run.info.lifecycle_stage == "deleted":
            raise InputError(f"Run {run_id} is deleted. Restore it in MLflow first.")
        return run

    def add(
        self, study: Study, run: "Run", save_package: SavePackage, *, undecided: bool = False
    ) -> tuple[int, bool]:
        """The version number of a trial's run, and whether it is new."""
        run_id, facts = run.info.run_id, run.data.tags
        exists = self.exists()
        for version in self.versions() if exists else []:
            if all(version.tags.get(key) == facts.get(key) for key in (IDENTITY, TRAINING)):
                return int(version.version), False
        weights = _weights_in(TrialFiles.of(self._workspace, facts[IDENTITY]).folder)
        # After a trial is trained anew, the workspace's file is no longer the earlier run's.
        if not weights or facts.get(STATUS) != "finished":
            weights = _run_weights(self._client, self._workspace, run_id)
        inherited = (
            IDENTITY,
            TRAINING,
            "variant",
            "fold",
            "code_version",
            *content.data_tags(study),
        )
        tags = {key: facts[key] for key in inherited if key in facts}
        tags["seed"] = run.data.params["seed"]
        tags |= score_tags(study, facts[IDENTITY], run.data.metrics)
        # Another study's run may hold the files of that study's version, which must not change.
        own = self._client.get_experiment(run.info.experiment_id).name == self.name
        place = "model" if own else f"model-{self.name}"
        with tempfile.TemporaryDirectory() as folder:
            package = Path(folder) / "model"
            save_package(package, weights, run_id, {"study": study.name, **tags})
            source = upload(self._client, self._workspace, run_id, package, place)
        if not exists:
            self._client.create_registered_model(
                self.name, description=content.value_text(markup.text(study.question))
            )
        tags |= {UNDECIDED: "true"} if undecided else {}
        version = self._client.create_model_version(
            self.name, source, run_id, tags, description=markup.text(run.info.run_name)
        )
        return int(version.version), True

    def explain(self, number: int, decision: str, reason: Reason, *, by_hand: bool) -> None:
        """Record why the version was chosen, and list it in its study's Models tab."""
        version = self.version(number)
        versions.explain(self._client, version, decision, reason, by_hand=by_hand)
        versions.list_in_experiment(self._client, self._workspace, version)

    def settle(self, number: int) -> None:
        """From now on only the user moves an alias to this version."""
        if UNDECIDED in self.version(number).tags:
            self._client.delete_model_version_tag(self.name, str(number), UNDECIDED)

    def move(self, alias: str, number: int) -> None:
        """Point `alias` at a version, remembering where it was."""
        self.version(number)
        current = self.aliases().get(alias)
        if current != number:
            self._point(alias, number, [*self._history(alias), *([current] if current else [])])
        self.settle(number)

    def roll_back(self, alias: str) -> int:
        """Return `alias` to the last version that held it and still exists."""
        current = int(self.aliased(alias).version)
        others = {int(each.version) for each in self.versions()} - {current}
        history = self._history(alias)
        while history:
            if (number := history.pop()) in others:
                self._point(alias, number, history)
                return number
        raise InputError(
            f"No earlier version of '{self.name}' held the alias '{alias}'. "
            "Choose one with --version; --list shows them."
        )

    def _history(self, alias: str) -> list[int]:
        return [int(each) for each in self._model().tags.get(f"earlier.{alias}", "").split()]

    def _point(self, alias: str, number: int, history: list[int]) -> None:
        self._client.set_registered_model_alias(self.name, alias, str(number))
        if text := " ".join(map(str, history[-100:])):
            self._client.set_registered_model_tag(self.name, f"earlier.{alias}", text)
        elif self._history(alias):
            self._client.delete_registered_model_tag(self.name, f"earlier.{alias}")

    def _find(self) -> "RegisteredModel | None":
        found = self._client.search_registered_models(f"name = {self.name!r}")
        return found[0] if found else None

    def _model(self) -> "RegisteredModel":
        if model := self._find():
            return model
        names = [each.name for each in pages(self._client.search_registered_models)]
        fix = suggest(self.name, names) if names else "Finish a sweep first, or pass --workspace."
        raise InputError(f"{describe(self._workspace)} has no model named '{self.name}'. {fix}")


def register_champion(
    workspace: Workspace,
    study: Study,
    trial: Trial,
    save_package: SavePackage,
    reason: Reason | None = None,
) -> str:
    """Register the sweep's pick, once `Tracker.flush` has sent its run. Returns what to print."""
    try:
        with Registry.open(workspace, study.name) as registry:
            run = registry.run_of(trial)
            number, new = registry.add(study, run, save_package, undecided=True)
            what = f"{trial.variant}, {trial.which},"
            start = f"Registered {what} as" if new else f"{what} is already registered as"
            start += f" version {number} of '{study.name}'"
            holder, outcome = registry.aliases().get(CHAMPION), ""
            # A rerun must not undo a rollback or a choice made by hand.
            undecided, why = UNDECIDED in registry.version(number).tags, ""
            if contested := holder not in (None, number):
                why = objection(study, trial, registry.aliased(CHAMPION).tags)
                outcome = f"It scored better than version {holder}, and took the alias {CHAMPION}."
            if stays := contested and (why or not undecided):
                outcome = f"Version {holder} stays champion{f': {why}' if why else ''}."
            decision = f"Chosen by the sweep. {outcome if undecided else ''}"
            registry.explain(number, decision, reason or Reason(), by_hand=False)
            if stays:
                registry.settle(number)
                command = _promotion(workspace, study, number)
                return f"{start}. {outcome} To promote version {number}: {command}"
            registry.move(CHAMPION, number)
            return f"{start}: models:/{study.name}@{CHAMPION}"
    except InputError as error:
        return f"No model was registered. {error} To register it, run the same command again."


def _promotion(workspace: Workspace, study: Study, number: int) -> str:
    words = ["python", "-m", "orchestrator.register", study.name, "--version", str(number)]
    if workspace.root != Path("runs").resolve():
        words += ["--workspace", str(workspace.root)]
    return shlex.join(words)


def resolve_model(workspace: Workspace, model: str) -> Path:
    """The weights file that a path, a `models:/` URI or a `runs:/` URI names.

    For a model that another program runs, it is its card.
    """
    if not model.startswith(("models:", "runs:")):
        if file := _weights_in(Path(model).expanduser()):
            return file
        raise InputError(
            f"{model}: no such weights file. Give a .safetensors or .pt file, "
            "or a URI such as models:/NAME@champion."
        )
    if run := _RUN_URI.fullmatch(model):
        with explaining_failures(workspace):
            return _run_weights(connect(workspace), workspace, run[1])
    if not (parts := _MODEL_URI.fullmatch(model)):
        raise InputError(
            f"{model} is not a model URI. "
            "Write models:/NAME@ALIAS, models:/NAME/VERSION or runs:/RUN_ID."
        )
    name, alias, number = parts.groups()
    with explaining_failures(workspace):
        client = connect(workspace)
        registry = Registry(client, workspace, name)
        version = registry.aliased(alias) if alias else registry.version(number)
        source = client.get_model_version_download_uri(name, version.version)
        return _fetch(client, workspace, source, model)


def _get_run(client: "MlflowClient", workspace: Workspace, run_id: str) -> "Run":
    from mlflow.exceptions import MlflowException

    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise InputError(
            f"{describe(workspace)} has no run {run_id}. A report's results.csv lists the run ids."
        ) from None


def _run_weights(client: "MlflowClient", workspace: Workspace, run_id: str) -> Path:
    run = _get_run(client, workspace, run_id)
    if REUSED_FROM in run.data.tags:
        run = _get_run(client, workspace, run.data.tags[REUSED_FROM])
    return _fetch(client, workspace, run.info.artifact_uri, f"runs:/{run_id}")


def _fetch(client: "MlflowClient", workspace: Workspace, folder: str, model: str) -> Path:
    """The weights of a run or package: in place in the workspace, or else downloaded once."""
    from mlflow.artifacts import download_artifacts, list_artifacts

    own = local_folder(workspace, folder)
    local = own or workspace.root / "models" / content.digest(folder)
    if not own and not local.is_dir():
        server = client.tracking_uri
        names = {Path(file.path).name for file in list_artifacts(folder, tracking_uri=server)}
        local.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=local.parent) as partial:
            (copy := Path(partial, "model")).mkdir()
            for name in names & _MODEL_FILES:
                download_artifacts(f"{folder}/{name}", dst_path=str(copy), tracking_uri=server)
            if _weights_in(copy):
                with suppress(OSError):  # Another process has just done the same.
                    copy.rename(local)
    if not (path := _weights_in(local)):
        raise InputError(f"{model} holds no {WEIGHTS}. Only finished trials keep their weights.")
    return path


def _weights_in(path: Path) -> Path | None:
    """The file itself, or that of a trial's folder or a package. A card stands for its weights."""
    cards = [path.with_name(CARD)] if path.name == FOREIGN_WEIGHTS else []
    inside = (folder / name for folder in (path, path / "artifacts") for name in (WEIGHTS, CARD))
    return next(filter(Path.is_file, (*cards, path, *inside)), None)
