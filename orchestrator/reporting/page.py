"""The self-contained HTML report."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from nets.diagram.svg import Gallery
from orchestrator.analysis.findings import Findings
from orchestrator.reporting import comparisons, figures
from orchestrator.reporting.costs import cost_exhibits
from orchestrator.reporting.exhibition import Exhibition
from orchestrator.reporting.exhibits import Picture
from orchestrator.reporting.fractions import fraction_exhibits
from orchestrator.reporting.paper.naming import subject
from orchestrator.reporting.paper.section import Paper
from orchestrator.reporting.pictures.section import draw_pictures
from orchestrator.reporting.searched import search_exhibits
from orchestrator.reporting.why import Why
from orchestrator.study.record import optional
from orchestrator.workspace import Workspace

SAVED_MODELS = 8
PICTURES = (".jpg", ".jpeg", ".png")


def opening(findings: Findings, cause: Sequence[str] = ()) -> str:
    """The question, the answer and the tables, to be set into another page such as a notebook."""
    return Exhibition().render("notebook.html.j2", opening_values(findings), cause=cause)


def opening_values(findings: Findings) -> dict[str, Any]:
    return {
        "findings": findings,
        "study": findings.study,
        "scale": findings.scale,
        "metric": findings.label,
        "best": findings.best,
        "subject": subject(findings.study),
        "differences": comparisons.differences(findings),
        "scores": comparisons.scores(findings),
    }


def page(
    findings: Findings, workspace: Workspace, exhibition: Exhibition, paper: Paper, why: Why
) -> str:
    """`exhibition` collects the files of what the page shows."""
    study, leaders = findings.study, findings.leaders(SAVED_MODELS)
    pictures = []
    with optional("The pictures", study.notes):
        pictures = _pictures(workspace.report(study.name))
    score = "Accuracy" if findings.scale.unit else findings.label
    return exhibition.render(
        "report.html.j2",
        opening_values(findings),
        outline=outline,
        search=search_exhibits(findings),
        sections={
            f"{score} against training images": fraction_exhibits(findings),
            "Effects of the factors": [comparisons.effects(findings)],
            "What each comparison shows": [comparisons.settling(findings)],
            "Learning curves": figures.learning_curves(findings),
            "Cost": cost_exhibits(findings),
            "Pictures": pictures,
            "Trials without a score": [comparisons.unscored(findings)],
        },
        paper=paper,
        drawn=draw_pictures(findings, workspace),
        reasons=why,
        cause=why.sentences,
        models=Gallery({s.name: s.variant.blocks for s in (*leaders, *findings.standings)}),
        saved_models=SAVED_MODELS,
    )


class Part(NamedTuple):
    id: str
    title: str
    html: Markup
    sections: list[tuple[str, Markup]]
    """The id and the title of each `h3`."""


def outline(parts: Mapping[str, Markup]) -> list[Part]:
    """The parts that have something in them, with an anchor at each section."""
    found = []
    for title, html in parts.items():
        name, (first, *rest) = title.lower().replace(" ", "-"), html.split(Markup("<h3>"))
        ids = [f"{name}-{number}" for number in range(1, len(rest) + 1)]
        titles = [each.partition(Markup("</h3>"))[0] for each in rest]
        anchored = (Markup('<h3 id="{}">{}').format(*pair) for pair in zip(ids, rest, strict=True))
        if html.strip():
            sections = list(zip(ids, titles, strict=True))
            found.append(Part(name, title, first + Markup().join(anchored), sections))
    return found


def _pictures(folder: Path) -> list[Picture]:
    """Those that were put in the report's folder."""
    return [
        Picture(path.stem, re.sub("[-_]", " ", path.stem).capitalize(), path)
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix.lower() in PICTURES and path.is_file()
    ]
