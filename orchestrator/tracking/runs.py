"""Bringing one experiment up to date. Each step reads what MLflow has, so it can be repeated."""

import getpass
import json
import socket
import time
import uuid
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, Param, Run, RunTag, ViewType

from orchestrator.study.record import Study
from orchestrator.tracking import content, differences, markup
from orchestrator.tracking.answer import Answer
from orchestrator.tracking.artifacts import experiment_location, upload
from orchestrator.tracking.connection import connect, pages
from orchestrator.tracking.content import (
    DESCRIPTION,
    FILES,
    IDENTITY,
    INVOCATION,
    LAYOUT,
    PARENT,
    STATUS,
    TRAINING,
    Snapshot,
    value_text,
)
from orchestrator.tracking.overview import Overview
from orchestrator.tracking.uploads import Uploads
from orchestrator.workspace import Workspace

FINGERPRINT = "orchestrator.fingerprint"
"""Written last, so a run that has it has everything before it."""
ORIGIN = "orchestrator.origin"
FORMAT = "orchestrator.format"


class _Known:
    """The little that is remembered about a run between calls."""

    def __init__(self, run: Run, *, running: bool = True) -> None:
        self.run_id, self.running = run.info.run_id, running
        self.fingerprint = run.data.tags.get(FINGERPRINT, "")
        self.parent = run.data.tags.get(PARENT, "")
        self.training = run.data.tags.get(TRAINING, "")
        self.outdated = LAYOUT not in run.data.tags


class Runs:
    """The runs of one invocation of a sweep. After any exception, call `forget` and try again."""

    def __init__(self, workspace: Workspace, study: Study) -> None:
        self._workspace = workspace
        self._study = study
        self._origin = content.digest([socket.gethostname(), str(workspace.root)])
        self._invocation = uuid.uuid4().hex
        self._opened = False
        self._experiment = ""
        self._parent: _Known | None = None
        self._previous_parent: _Known | None = None
        self._earlier_ids: list[str] = []
        """Of the parents of sweeps that have ended."""
        self._has_report = False
        self._children: dict[str, _Known] = {}
        self.parent_id = ""

    def run_id(self, identity: str) -> str:
        child = self._children.get(identity)
        return child.run_id if child else ""

    def forget(self) -> None:
        self._experiment = ""

    def open(self) -> None:
        """Find the experiment and its runs, with one search however many trials follow."""
        if self._experiment:
            return
        self._client = connect(self._workspace)
        experiment = self._open_experiment()
        self._parent = self._previous_parent = None
        children, self._earlier_ids = {}, []
        oldest_first = ["attributes.start_time ASC"]
        for run in pages(self._client.search_runs, [experiment], order_by=oldest_first):
            tags = run.data.tags
            if ORIGIN not in tags or tags.get(STATUS) == content.SUPERSEDED:
                continue
            # Runs that another workspace has open on a shared server are not ours to end.
            running = run.info.status == "RUNNING" and tags[ORIGIN] == self._origin
            known = _Known(run, running=running)
            if running and not self._opened:
                self._end(known, "interrupted")
            if IDENTITY in tags:
                children[tags[IDENTITY]] = known
            elif tags.get(INVOCATION) == self._invocation:
                self._parent = known
            else:
                self._previous_parent = known
                if running or run.info.status != "RUNNING":
                    self._earlier_ids.append(known.run_id)
        self.parent_id = self._parent.run_id if self._parent else ""
        self._children, self._experiment, self._opened = children, experiment, True

    def notice_deletions(self) -> None:
        """Start afresh if someone deleted one of our runs, or the experiment, since `open`."""
        ours = {self.parent_id, *(child.run_id for child in self._children.values())}
        search = self._client.search_runs
        deleted = pages(search, [self._experiment], run_view_type=ViewType.DELETED_ONLY)
        if any(run.info.run_id in ours for run in deleted):
            self.forget()

    def send(self, snapshot: Snapshot) -> None:
        """Make the trial's run match `snapshot`, or replace it if MLflow cannot change it so."""
        trial = snapshot.trial
        child = self._children.get(trial.identity)
        stale = child and (child.outdated or trial.training not in ("", child.training))
        if child is None or stale or child.fingerprint != snapshot.fingerprint():
            run = self._client.get_run(child.run_id) if child else None
            if run and (why := differences.contradiction(run, snapshot, self._study)):
                self._supersede(run, why)
                del self._children[trial.identity]
                run = None
            if run is None and trial.status == "pending":
                return
            if run is None or not trial.reused:
                self._own_parent()
            run = run or self._create_child(snapshot)
            child = self._children[trial.identity] = _Known(run)
            child.fingerprint = self._write(run, snapshot)
            child.training = trial.training or child.training
            child.running, child.outdated = snapshot.status == "running", False
        if self._parent and child.parent != self._parent.run_id:
            self._client.set_tag(child.run_id, PARENT, self._parent.run_id)
            child.parent = self._parent.run_id

    def choose_parent(self, fingerprint: str) -> None:
        """Keep the last parent run if it already tells this story, and otherwise start one."""
        previous = self._previous_parent
        if not self._parent and previous and previous.fingerprint == fingerprint:
            self.parent_id = previous.run_id
        else:
            self._own_parent()

    def attach(self, path: Path, folder: str) -> None:
        if not folder and (path / content.REPORT).is_file():
            self._overview().put_report(path, self.parent_id)
            self._has_report = True
        else:
            upload(self._client, self._workspace, self.parent_id, path, folder)

    def _overview(self) -> Overview:
        return Overview(self._client, self._workspace, self._study, self._experiment)

    def show(self, answer: Answer) -> None:
        """Put the answer on the study's page. A sweep that has not ended gets its own parent."""
        parent_id = self.parent_id or self._own_parent().run_id
        overview = self._overview()
        if not self._has_report and (self._parent or not overview.has_report(parent_id)):
            overview.stand_in_for_report(answer, parent_id)
        overview.show(answer, parent_id, [each for each in self._earlier_ids if each != parent_id])
        self._save_views()

    def close(self, status: str, fingerprint: str) -> None:
        for child in self._children.values():
            if child.running:
                self._end(child, "interrupted")
        self._save_views()  # a search has added variants since the start
        if self._parent:
            self._end(self._parent, status, fingerprint if status == "finished" else "")

    def _open_experiment(self) -> str:
        name = self._study.name
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            tags = {
                DESCRIPTION: value_text(markup.text(self._study.question)),
                "mlflow.experimentKind": "custom_model_development",
                FORMAT: "1",
            }
            location = experiment_location(self._workspace, name)
            return self._client.create_experiment(name, location, tags)
        if experiment.tags.get(FORMAT, "1") != "1":
            raise ValueError(f"a newer release wrote the experiment '{name}'; upgrade")
        if experiment.lifecycle_stage == "deleted":  # it keeps its name until it is purged
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _create(self, name: str, tags: dict[str, str], seconds_ago: float = 0) -> Run:
        source = {"mlflow.user": getpass.getuser(), "mlflow.source.name": "orchestrator.sweep"}
        lineage = content.data_tags(self._study) | {"code_version": self._study.code_version}
        tags = {**lineage, **source, ORIGIN: self._origin, **tags}
        start = round(1000 * (time.time() - seconds_ago))
        return self._client.create_run(self._experiment, start, tags, name)

    def _own_parent(self) -> _Known:
        if self._parent is None:
            study = self._study
            tags = {
                INVOCATION: self._invocation,
                STATUS: "running",
                "command": value_text(study.command),
                **content.sweep_parameters(study),
            }
            run = self._create(f"{study.name} {time.strftime('%Y-%m-%d %H:%M')}", tags)
            self._parent, self.parent_id, self._has_report = _Known(run), run.info.run_id, False
            page = markup.run_page(self._experiment, self.parent_id, content.ANSWER)
            words = [markup.text(study.question), markup.links({"The answer": page})]
            words += map(markup.text, study.notes)
            self._client.set_tag(self.parent_id, DESCRIPTION, value_text("\n\n".join(words)))
            self._save_views()
        self.parent_id = self._parent.run_id
        return self._parent

    def _save_views(self) -> None:
        if self._study.datasets:  # Each has its own experiment, with the trials.
            return
        saved = self._client.get_experiment(self._experiment).tags
        views = {
            content.VIEW_TAG: content.table_view(self._study),
            content.CURVES_TAG: content.curves_view(self._study, self.parent_id),
        }
        for tag, view in views.items():
            if json.dumps(json.loads(view)["state"]) not in saved.get(tag, ""):
                self._client.set_experiment_tag(self._experiment, tag, view)

    def _create_child(self, snapshot: Snapshot) -> Run:
        identity = snapshot.trial.identity
        tags = {IDENTITY: identity, LAYOUT: "2", PARENT: self._own_parent().run_id}
        if training := snapshot.trial.training:
            tags[TRAINING] = training
        if snapshot.trial.reused and (original := self._original(identity, training)):
            info = original.info
            link = markup.run_page(info.experiment_id, info.run_id)
            tags[content.REUSED_FROM] = info.run_id
            tags[DESCRIPTION] = f"Reused from [this run]({link})."
        return self._create(snapshot.name, tags, snapshot.seconds)

    def _original(self, identity: str, training: str) -> Run | None:
        """The run, in another experiment, that holds the trial's weights."""
        others = [each.experiment_id for each in pages(self._client.search_experiments)]
        others.remove(self._experiment)
        query = f"tags.{IDENTITY} = '{identity}' AND tags.`{FILES}` = 'weights'"
        query += f" AND tags.`{TRAINING}` = '{training}'" if training else ""
        return next(iter(self._client.search_runs(others, query, max_results=1)), None)

    def _write(self, run: Run, snapshot: Snapshot) -> str:
        """Returns the fingerprint, or "" if the run must be looked at again."""
        client, run_id, had, trial = self._client, run.info.run_id, run.data, snapshot.trial
        status, metric = content.RUN_STATUS[snapshot.status], self._study.metric
        if self._study.dataset and not (run.inputs and run.inputs.dataset_inputs):
            client.log_inputs(run_id, [self._dataset()])
        for batch in differences.batches(run, snapshot, self._study):
            client.log_batch(run_id, batch)
        tags = snapshot.tags() | content.data_tags(self._study) | {LAYOUT: "2"}
        if trial.training:
            tags[TRAINING] = trial.training
        uploads = Uploads(client, self._workspace, run, trial.identity)
        rescored = had.metrics.get(content.key_name(metric)) != trial.metrics.get(metric)
        if snapshot.status == "finished":
            uploads.scores(trial.metrics, self._study)
            if rescored or not had.tags.keys() >= {FILES, LAYOUT}:
                uploads.figures()
                tags[FILES] = uploads.model()
        if status == "RUNNING":
            tags[ORIGIN] = self._origin
        else:
            uploads.program_output()
        for key in had.tags.keys() & {key for key, value in tags.items() if not value}:
            client.delete_tag(run_id, key)
        if status == "RUNNING":
            if status != run.info.status:
                client.update_run(run_id, status)
        elif status != run.info.status or snapshot.seconds:
            sent = run if snapshot.seconds else client.get_run(run_id)
            client.set_terminated(run_id, status, differences.end_time(sent, snapshot.seconds))
        parameters = [Param(*item) for item in snapshot.parameters().items()]
        if parameters := [each for each in parameters if each.key not in had.params]:
            client.log_batch(run_id, params=parameters)
        changed = [RunTag(k, v) for k, v in tags.items() if v and v != had.tags.get(k)]
        unsettled = tags.get(FILES) == "" or differences.obsolete_scores(run, snapshot, self._study)
        fingerprint = "" if unsettled else snapshot.fingerprint()
        client.log_batch(run_id, tags=[*changed, RunTag(FINGERPRINT, fingerprint)])
        return fingerprint

    def _dataset(self) -> DatasetInput:
        path = value_text(self._study.dataset)
        name = Path(path).parent.name if path.endswith((".yaml", ".yml")) else Path(path).name
        source = json.dumps({"uri": path})
        return DatasetInput(Dataset(name or path, self._study.dataset_digest, "local", source))

    def _end(self, run: _Known, status: str, fingerprint: str = "") -> None:
        tags = [RunTag(STATUS, status), RunTag(FINGERPRINT, fingerprint)]
        stored = self._client.get_run(run.run_id)
        self._client.log_batch(run.run_id, differences.blanks(stored, self._study), tags=tags)
        ended = differences.end_time(stored)
        self._client.set_terminated(run.run_id, content.RUN_STATUS[status], ended)
        run.running, run.fingerprint = False, fingerprint

    def _supersede(self, run: Run, why: str) -> None:
        """The run is not deleted, since a registered model or another study may use its files."""
        run_id, name = run.info.run_id, f"{run.info.run_name} ({content.SUPERSEDED})"
        self._client.log_batch(run_id, differences.blanks(run, self._study))
        if run.info.status == "RUNNING":
            self._client.set_terminated(run_id, "KILLED", differences.end_time(run))
        tags = {STATUS: content.SUPERSEDED, "superseded_because": why, "mlflow.runName": name}
        self._client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])
