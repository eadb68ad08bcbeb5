"""A study of several datasets: its one report, and what `orchestrator.load` gives for it."""

import json
import shutil
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.console import Console
from rich.text import Text

from nets.files import write_texts
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.hindsight import views_of
from orchestrator.reporting import comparisons, files, summary
from orchestrator.reporting.across import Across
from orchestrator.reporting.exhibition import Exhibition
from orchestrator.reporting.paper.section import Paper
from orchestrator.reporting.result import StudyResult
from orchestrator.study.record import Study, Trial
from orchestrator.workspace import Workspace

OWN_REPORTS = "datasets"
"""The folder with a copy of each dataset's report, so that the whole can be moved as one."""


class DatasetsResult(StudyResult):
    """Its tables start with a `dataset` column. `datasets` has each one's own result, by name."""

    def __init__(self, study: Study, workspace: Workspace, **view: Any) -> None:
        """`view` is what `view_of` takes."""
        super().__init__(study, workspace)
        stored = [Study.load(workspace, own) for own in study.datasets.values()]
        parts = views_of(stored, **view)
        self.datasets = {
            name: StudyResult(part, workspace)
            for name, part in zip(study.datasets, parts, strict=True)
        }
        # The longest name tells of every change.
        for part in sorted(parts, key=lambda each: len(each.report_name) - len(each.name)):
            if part.view:
                report = study.name + part.report_name.removeprefix(part.name)
                study.view = part.view.model_copy(update={"report": report})
        self._across = Across({name: Findings(r.record) for name, r in self.datasets.items()})

    @cached_property
    def results(self) -> pa.Table:
        return _stacked({name: own.results for name, own in self.datasets.items()})

    @cached_property
    def comparisons(self) -> pa.Table:
        return _stacked({name: own.comparisons for name, own in self.datasets.items()})

    @property
    def champions(self) -> dict[str, str | None]:
        """By dataset."""
        return self._across.champions

    @property
    def champion(self) -> str | None:
        """The variant that is every dataset's champion, if one is."""
        first, *others = set(self.champions.values())
        return None if others or self._across.searched else first

    @property
    def trials(self) -> list[Trial]:
        return [trial for own in self.datasets.values() for trial in own.trials]

    @property
    def cause(self) -> list[str]:
        """Each dataset's own report has the rest."""
        told = [f"On {name}, {own.cause[0]}" for name, own in self.datasets.items() if own.cause]
        return told[:2]

    @cached_property
    def summary(self) -> dict[str, Any]:
        across, own = self._across, {name: each.summary for name, each in self.datasets.items()}
        first = next(iter(own.values()))
        return {
            **{key: first[key] for key in ("format", "question", "metric", "better", "baseline")},
            "rerun": first["rerun"],
            "view": self.record.view and self.record.view.model_dump(),
            "name": self.name,
            "answer": " ".join(across.answer()),
            "cause": " ".join(self.cause) or None,
            **across.advice().as_json(),
            "notes": list(across.caveats()),
            "outcomes": {variant: across.outcomes(variant) for variant in across.variants[1:]},
            "champions": {name: each["champion"] for name, each in own.items()},
            "trials": dict(Counter(trial.status for trial in self.trials)),
            **{key: sum(each[key] for each in own.values()) for key in ("reused", "seconds")},
            **{
                key: [{"dataset": name} | row for name in own for row in own[name][key]]
                for key in ("variants", "comparisons", "steps", "causes", "errors", "breakdowns")
            },
            "datasets": own,
        }

    def write_report(self) -> Path:
        for own in self.datasets.values():
            own.write_report()
        return self.write_overview()

    def write_overview(self) -> Path:
        """As `write_report`, once each dataset's report is written."""
        folder, findings = self.workspace.report(self.record.report_name), self._across.findings
        files.write_results(self.results, folder)
        shutil.rmtree(folder / OWN_REPORTS, ignore_errors=True)
        for name, own in self.datasets.items():
            written = self.workspace.report(own.record.report_name)
            shutil.copytree(written, folder / OWN_REPORTS / name)
        paper = Paper(self.record, findings)
        paper.copy_code(folder, self.workspace)
        exhibition = Exhibition(folder, self._across.first.study.notes)
        texts = {
            files.PAGE: self._page("datasets.html.j2", exhibition, paper=paper),
            "summary.json": json.dumps(self.summary, indent=2),
        }
        exhibition.save()
        paper.save(folder)
        write_texts(texts, folder)
        return folder

    def print_summary(self, console: Console) -> None:
        across = self._across
        title = ": ".join(filter(None, [self.name, self.record.question]))
        console.print(Text(title, "bold"))
        for name, findings in across.findings.items():
            console.print(Text(f"\n{name}", "bold"))
            shown = findings.leaders(summary.MOST_ROWS)
            console.print(summary.variants_table(findings, shown, console.width))
        console.print(
            Text("The 95% intervals are widened for comparing on several datasets.", "dim")
        )
        for line in across.caveats():
            console.print(Text(line, "yellow"))
        console.print()
        summary.print_answer(across.answer(), across.advice(), console, self.cause)

    def _page(self, name: str, exhibition: Exhibition, **more: Any) -> str:
        own = self._across.findings
        scores = {each: comparisons.scores(own[each], f"scores-{each}") for each in own}
        values = {
            "cause": self.cause,
            "whole": self.record,
            "across": self._across,
            "trials": self.trials,
            "own": own,
        } | more
        return exhibition.render(
            name, values, scores=scores, folder=OWN_REPORTS, opening="across.html.j2"
        )

    def _repr_html_(self) -> str:
        return self._page("notebook.html.j2", Exhibition())


def _stacked(tables: dict[str, pa.Table]) -> pa.Table:
    """A column that only some have, such as a class's score, is null in the others' rows."""
    named = []
    for name, table in tables.items():
        names = [f"factor/{each}" if each == "dataset" else each for each in table.column_names]
        column = pa.array([name] * len(table), pa.string())
        named.append(table.rename_columns(names).add_column(0, "dataset", column))
    metadata = next(iter(tables.values())).schema.metadata
    return pa.concat_tables(named, promote_options="permissive").replace_schema_metadata(metadata)
