"""The files of a trial's run."""

import csv
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import DETAILS, Study
from orchestrator.tracking.artifacts import upload
from orchestrator.tracking.content import FILES, REUSED_FROM, headline_metrics, key_name
from orchestrator.workspace import Workspace

SCORES = "scores.csv"


class Uploads:
    def __init__(self, client: MlflowClient, workspace: Workspace, run: Run, identity: str) -> None:
        self._client, self._workspace, self._run = client, workspace, run
        self._files = TrialFiles.of(workspace, identity)

    def figures(self) -> None:
        """MLflow's Compare page shows files side by side only if they are in no folder."""
        if self._files.figures.is_dir():
            self._put(self._files.figures, "figures")
            self._put(self._files.figures)

    def model(self) -> str:
        """Returns the `FILES` tag, which is empty if the trial's files are not there yet."""
        files, tags = self._files, self._run.data.tags
        if FILES in tags or REUSED_FROM in tags:
            return tags.get(FILES, "figures")
        if not any(map(Path.is_file, files.model)):
            return "log" if files.log.is_file() else ""
        for file in filter(Path.is_file, (files.code, *files.model)):
            self._put(file)
        return "weights"

    def program_output(self) -> None:
        if (files := self._files).log.is_file():
            for path in filter(Path.exists, (files.log, files.code, files.artifacts)):
                self._put(path)

    def scores(self, metrics: Mapping[str, float], study: Study) -> None:
        """A row for each class, slice and split. Without those, the run's page says it all."""
        rows: dict[str, dict[str, float]] = defaultdict(dict, {"all": {}})
        for key, value in metrics.items():
            of, _, name = key.rpartition("/") if key.startswith(DETAILS) else ("all", "", key)
            rows[of][name] = value
        if len(rows) == 1:
            return
        names = [name for row in rows.values() for name in row]
        names = list(dict.fromkeys([*(n for n in headline_metrics(study) if n in names), *names]))
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, SCORES)).open("w", encoding="utf-8", newline="") as file:
                table = csv.writer(file)
                table.writerow(["of", *map(key_name, names)])
                for of, row in rows.items():
                    table.writerow([of, *(f"{row[n]:.4g}" if n in row else "" for n in names)])
            self._put(path)

    def _put(self, path: Path, folder: str = "") -> None:
        upload(self._client, self._workspace, self._run.info.run_id, path, folder)
