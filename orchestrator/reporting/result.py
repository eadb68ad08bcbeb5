"""What `orchestrator.run` and `orchestrator.load` return."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.console import Console

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.resampling import add_replicates
from orchestrator.analysis.verdicts import comparisons_table
from orchestrator.reporting import files, page
from orchestrator.reporting.summary import print_summary
from orchestrator.reporting.why import Why
from orchestrator.study.record import Study, Trial
from orchestrator.workspace import Workspace


class StudyResult:
    """A study, finished or not, as it was when it was loaded.

    A notebook shows it as its report's opening. `record` is the `Study` that the rest is made of.
    """

    def __init__(self, study: Study, workspace: Workspace) -> None:
        self.record, self.workspace = study, workspace
        add_replicates(study, study.trials, workspace)  # Earlier releases stored none.

    @property
    def name(self) -> str:
        return self.record.name

    @cached_property
    def results(self) -> pa.Table:
        """A row for each trial, as in `results.parquet`."""
        return files.results_table(self.record)

    @cached_property
    def comparisons(self) -> pa.Table:
        """A row for each variant but the baseline, as `orchestrator.analysis.compare` gives."""
        return comparisons_table(self._findings.comparisons)

    @property
    def champion(self) -> str | None:
        """The best variant's name. None without a baseline, or until a trial has a score."""
        return self._findings.best.name if self._findings.best else None

    @property
    def report(self) -> Path:
        """The path of the page, which is first written if it is missing or out of date."""
        path = self.workspace.report(self.record.report_name) / files.PAGE
        records = map(self.workspace.study_file, [self.name, *self.record.datasets.values()])
        changed = max((file.stat().st_mtime for file in records if file.exists()), default=0)
        if not path.exists() or changed > path.stat().st_mtime:
            self.write_report()
        return path

    @property
    def trials(self) -> list[Trial]:
        return self.record.counted

    def write_report(self) -> Path:
        """Write the report's files anew, and return their folder."""
        return files.write_report(self.record, self.workspace)

    def print_summary(self, console: Console) -> None:
        print_summary(self.record, console, self.cause)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return files.summary_file(self.record, files.image_half_widths(self._findings), self._why)

    @property
    def cause(self) -> list[str]:
        """Up to two sentences on why variants differ, where the evidence is clear."""
        return self._why.sentences

    @cached_property
    def _why(self) -> Why:
        return Why(self._findings, self.workspace)

    @cached_property
    def _findings(self) -> Findings:
        return Findings(self.record)

    def __repr__(self) -> str:
        trials = len(self.trials)
        return f"StudyResult(name={self.name!r}, trials={trials}, champion={self.champion!r})"

    def _repr_html_(self) -> str:
        return page.opening(self._findings, self.cause)
