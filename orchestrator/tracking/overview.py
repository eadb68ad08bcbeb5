"""The page that a study's link opens: its parent run, with the answer and links to the rest."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from mlflow import MlflowClient

from orchestrator.study.record import Study
from orchestrator.tracking import markup
from orchestrator.tracking.answer import Answer, description
from orchestrator.tracking.artifacts import upload
from orchestrator.tracking.content import CURVES, DESCRIPTION, PARENTS, REPORT, VIEW
from orchestrator.workspace import Workspace


class Overview:
    def __init__(
        self, client: MlflowClient, workspace: Workspace, study: Study, experiment_id: str
    ) -> None:
        self._client, self._workspace = client, workspace
        self._study, self._experiment = study, experiment_id

    def show(self, answer: Answer, parent_id: str, earlier_ids: Sequence[str]) -> None:
        """Earlier parents get it too, since a link to one of them may still be in use."""
        links = self._links(parent_id)
        self._describe(parent_id, answer, links)
        latest = markup.run_page(self._experiment, parent_id)
        for run_id in earlier_ids:
            own = markup.run_page(self._experiment, run_id, REPORT)
            preface = (
                f"*The study has gone on since this sweep and [its report]({own}). "
                f"This is the answer of [the latest sweep]({latest}).*"
            )
            self._describe(run_id, answer, links, preface)

    def has_report(self, parent_id: str) -> bool:
        return any(file.path == REPORT for file in self._client.list_artifacts(parent_id))

    def stand_in_for_report(self, answer: Answer, parent_id: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, REPORT)).write_text(answer.page, encoding="utf-8")
            upload(self._client, self._workspace, parent_id, path)

    def _describe(
        self, run_id: str, answer: Answer, links: dict[str, str], preface: str = ""
    ) -> None:
        old = self._client.get_run(run_id).data.tags.get(DESCRIPTION, "")
        if (new := description(answer, links, old, preface)) != old:
            self._client.set_tag(run_id, DESCRIPTION, new)

    def _links(self, parent_id: str) -> dict[str, str]:
        client, study, experiment_id = self._client, self._study, self._experiment
        links = {"Report": markup.run_page(experiment_id, parent_id, REPORT)}
        for dataset, name in study.datasets.items():
            if experiment := client.get_experiment_by_name(name):
                own = experiment.experiment_id
                for run in client.search_runs([own], PARENTS, max_results=1):  # The newest.
                    links[f"On {markup.text(dataset)}"] = markup.run_page(own, run.info.run_id)
        if not study.datasets:
            links["Trials"] = markup.view_page(experiment_id, VIEW)
            links["Mean curves"] = (
                f"{markup.view_page(experiment_id, CURVES)}&compareRunsMode=CHART"
            )
        if study.registers and client.search_registered_models(f"name = {study.name!r}"):
            links["Registered model"] = f"#/models/{study.name}"
        return links
