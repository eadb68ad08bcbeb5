"""The paper's part of a report: what the page shows of it, and its files."""

import filecmp
import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nets.files import write_texts
from nets.usercode.snapshot import is_inside
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.measures import named_direction
from orchestrator.analysis.steps import Step, steps
from orchestrator.confidential import masked
from orchestrator.reporting import tables
from orchestrator.reporting.exhibits import Intervals, Row, Table
from orchestrator.reporting.formats import delete_stale
from orchestrator.reporting.paper import ablation, latex, naming
from orchestrator.reporting.paper.methods import change_texts, methods, software
from orchestrator.reporting.paper.sheets import Sheet, markdown, markdown_text
from orchestrator.reporting.tables import Cell
from orchestrator.study.record import RERUN, Rerun, Study, optional
from orchestrator.workspace import Workspace

SUFFIXES = (".tex", ".md")


class Paper:
    """Of one study, or of the `parts` of a study of several datasets, by their names."""

    def __init__(self, study: Study, parts: Mapping[str, Findings]) -> None:
        self.study, self._parts = study, parts
        self.first = first = next(iter(parts.values()))
        self.trials = [trial for each in parts.values() for trial in each.study.trials]
        self.statuses = Counter(trial.status for trial in self.trials if trial.stage != "spare")
        self._steps = {name: steps(each) for name, each in parts.items()}
        self._tables, self._tests = list[Sheet](), list[Sheet]()
        if study.datasets and not first.study.search:
            self._tables.append(ablation.across(study.report_name, parts))
        for name, each in parts.items():
            self._tables.append(ablation.ablation(each))
            if self._steps[name]:
                self._tables.append(ablation.stepwise(each, self._steps[name]))
            self._tests += filter(None, [ablation.on_test_split(each)])
        self.methods: list[str] = []
        with optional("The methods text", first.study.notes):
            self.methods = methods(*parts.values())
        self._files = {
            "table": _texts(self._tables, latex.floats, markdown),
            "table-test": _texts(self._tests, latex.floats, markdown),
            "methods": _texts(
                self.methods, latex.paragraph, lambda text: markdown_text(text) + "\n"
            ),
        }
        self.rerun: Rerun | None = None
        """Set once its files are in the report's folder."""
        self.software, self.command = software(first.study), masked(study.command)

    def texts(self, stem: str) -> dict[str, str]:
        return {stem + suffix: text for suffix, text in self._files[stem].items()}

    def table(self) -> Table:
        return _on_the_page("ablation", self._tables[0], self.texts("table"))

    def test_table(self) -> Table | None:
        if self.study.datasets or not self._tests:
            return None
        return _on_the_page("test", self._tests[0], self.texts("table-test"))

    @property
    def withheld(self) -> bool:
        """Some variants have test scores that are not shown."""
        return any(trial.withheld.keys() - trial.metrics.keys() for trial in self.trials)

    @property
    def test_command(self) -> str:
        """It keeps this view's other options."""
        study = self.first.study
        words = ["python", "-m", "orchestrator.report", study.part_of or study.name]
        options = dict.fromkeys(study.view.planned if study.view else ())
        if "metric" in options and named_direction(study.metric) != study.better:
            options["better"] = None
        for option in options:
            words += [f"--{option}", str(getattr(study, option))]
        return shlex.join([*words, "--test"])

    def steps(self) -> Intervals | None:
        findings, scale = self.first, self.first.scale
        short = naming.short_names(findings.study)

        def row(dataset: str, step: Step) -> Row:
            label = f"{short[step.variant]} against {short[step.before]}"
            values = (scale.factor * each for each in (step.difference, step.low, step.high))
            difference, low, high = values
            cells = {"Verdict": tables.verdict_cell(step)}
            return Row(label, difference, low, high, step.verdict, dataset, cells)

        rows = [row(name, step) for name, own in self._steps.items() for step in own]
        caption = (
            "Each variant against the one that it builds on, on the seeds that both have. A step "
            "from the baseline is the comparison above. The other steps' 95% intervals hold "
            "together among themselves."
        )
        unit = f"Δ {findings.deciding_label}" + ", in points" * bool(scale.unit)
        margin = scale.factor * findings.grid.margin
        plot = Intervals("steps", "", unit, rows, caption, margin, scale.decimals, "Step")
        return plot if rows else None

    def variants(self) -> Table | None:
        texts = change_texts(self.first) if self.methods else {}
        words = [Cell(text, style="words") for text in texts.values()]
        columns = {"Variant": [Cell(name) for name in texts], "Against the baseline, it has": words}
        return Table("variants", "", columns) if texts else None

    def save(self, folder: Path) -> None:
        """Write its files, and delete those of an earlier report that it no longer has."""
        for stem in self._files:
            write_texts(self.texts(stem), folder)
            for suffix in {*SUFFIXES} - self._files[stem].keys():
                (folder / f"{stem}{suffix}").unlink(missing_ok=True)

    def copy_code(self, folder: Path, workspace: Workspace) -> None:
        """Call it before the page is made, which then tells of any failure."""
        study = self.first.study
        if study.rerun:
            with optional("The copy of the study's code", study.notes):
                source = workspace.study_copy(study.part_of or study.name)
                _mirror(source, folder / RERUN, study.rerun.files)
                self.rerun = study.rerun


def _texts(parts: Sequence[Any], *forms: Callable[[Any], str]) -> dict[str, str]:
    """By suffix. `forms` write a part for each of the `SUFFIXES`."""
    texts = ("\n".join(map(form, parts)) for form in forms)
    return dict(zip(SUFFIXES, texts, strict=True)) if parts else {}


def _on_the_page(name: str, sheet: Sheet, files: dict[str, str]) -> Table:
    """With the columns of the LaTeX table. The page's tables start with their rows' names."""
    is_named = sheet.keys[0].cells == sheet.names.cells
    columns: dict[str, list[Cell]] = {}
    for column in [sheet.names] * (not is_named) + latex.printed_columns(sheet):
        heading = column.heading
        while heading in columns:
            heading += "\N{ZERO WIDTH SPACE}"
        # A mark follows its number. Only a spread goes on a line of its own.
        columns[heading] = [
            cell if cell.detail.startswith("±") else Cell(cell.text + cell.detail, style=cell.style)
            for cell in column.cells
        ]
    return Table(name, "", columns, " ".join([sheet.caption, *sheet.notes]), files=files)


def _mirror(source: Path, target: Path, names: list[str]) -> None:
    """Whatever else is in `target` stays, such as the workspace of a rerun."""
    delete_stale(target, names)
    for name in filter(is_inside, names):
        if not ((path := target / name).is_file() and filecmp.cmp(source / name, path, False)):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, path)
