"""The page that a study's link opens: the answer, with links to the rest.

It is a file of the parent run. MLflow puts a run's description out of sight in a narrow window.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from mlflow import MlflowClient

from orchestrator.study.record import RERUN, Study
from orchestrator.tracking import markup
from orchestrator.tracking.answer import Answer
from orchestrator.tracking.artifacts import upload
from orchestrator.tracking.content import ANSWER, CURVES, PARENTS, REPORT, VIEW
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
        self._put(parent_id, ANSWER, answer.markdown(links))
        latest = markup.run_page(self._experiment, parent_id, ANSWER)
        preface = (
            f"*This answer is that of [a later sweep]({latest}). The files beside it are older.*"
        )
        for run_id in earlier_ids:
            self._put(run_id, ANSWER, answer.markdown(links, preface))

    def has_report(self, parent_id: str) -> bool:
        return any(file.path == REPORT for file in self._client.list_artifacts(parent_id))

    def stand_in_for_report(self, answer: Answer, parent_id: str) -> None:
        self._put(parent_id, REPORT, answer.opening)

    def put_report(self, folder: Path, parent_id: str) -> None:
        """Whoever reruns the study in its `rerun` folder puts data and secrets there. So that
        folder is sent from the sweep's own copy."""
        for path in sorted(folder.glob("[!.]*")):
            if path.name != RERUN:
                place = path.name if path.is_dir() else ""
                upload(self._client, self._workspace, parent_id, path, place)
        if (code := self._workspace.study_copy(self._study.part_of or self._study.name)).is_dir():
            upload(self._client, self._workspace, parent_id, code, RERUN)

    def _put(self, run_id: str, name: str, text: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, name)).write_text(text, encoding="utf-8")
            upload(self._client, self._workspace, run_id, path)

    def _links(self, parent_id: str) -> dict[str, str]:
        client, study, experiment_id = self._client, self._study, self._experiment
        # MLflow ignores a link to another file of the run on show. With a `?` it opens a new tab.
        links = {"Report": "?" + markup.run_page(experiment_id, parent_id, REPORT)}
        for dataset, name in study.datasets.items():
            if experiment := client.get_experiment_by_name(name):
                own = experiment.experiment_id
                for run in client.search_runs([own], PARENTS, max_results=1):  # The newest.
                    page = markup.run_page(own, run.info.run_id, ANSWER)
                    links[f"On {markup.text(dataset)}"] = page
        if not study.datasets:
            links["Trials"] = markup.view_page(experiment_id, VIEW)
            links["Mean curves"] = (
                f"{markup.view_page(experiment_id, CURVES)}&compareRunsMode=CHART"
            )
        if study.registers and client.search_registered_models(f"name = {study.name!r}"):
            links["Registered model"] = f"#/models/{study.name}"
        return links
