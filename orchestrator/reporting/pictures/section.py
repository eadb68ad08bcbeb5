"""All the pictures of one report."""

from dataclasses import dataclass, field

from orchestrator.analysis.findings import Findings
from orchestrator.reporting.exhibits import Picture, Table
from orchestrator.reporting.pictures import labels, objects
from orchestrator.reporting.pictures.heat import HeatMaps
from orchestrator.reporting.pictures.sources import Sources
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import optional
from orchestrator.workspace import Workspace

MOST_COUNTED = 8
MOST_DRAWN = 4
"""Variants. A picture and its PDF add up to 0.6 MB to the page."""


@dataclass
class Pictures:
    """Each part is empty where the study has nothing to make it from."""

    rivals: int = 0
    most: int = MOST_DRAWN
    """How many variants there are besides the baseline, and how many are drawn."""
    counts: Table | None = None
    crops: list[Picture] = field(default_factory=list)
    heat_maps: list[Picture] = field(default_factory=list)
    disputed: labels.Disputed | None = None
    disputes: Table | None = None
    labels: list[Picture] = field(default_factory=list)
    examples: list[Picture] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)


def draw_pictures(findings: Findings, workspace: Workspace) -> Pictures:
    made, notes = Pictures(), findings.study.notes
    with optional("The example detections", notes):
        made.examples = _examples(findings, workspace)
    with optional("The pictures of objects and labels", notes):
        if (sources := Sources(findings, workspace)).parts:
            _add_from_validation(made, sources)
    return made


def _add_from_validation(made: Pictures, sources: Sources) -> None:
    study, rivals = sources.findings.study, sources.rivals()
    made.rivals, made.problems = len(rivals), sources.problems
    heat = HeatMaps(sources)
    for standing in rivals[:MOST_DRAWN]:
        with optional(f"The heat maps of {standing.name}", study.notes):
            made.heat_maps += filter(None, [heat.picture(standing)])
    if compared := [c for each in rivals[:MOST_COUNTED] if (c := objects.compare(sources, each))]:
        total = sum(int((~part.truth.crowd).sum()) for part in sources.parts)
        made.counts = objects.counts_table(compared, total)
        drawn = (objects.crops_picture(sources, each) for each in compared[:MOST_DRAWN])
        made.crops = list(filter(None, drawn))
    if listed := labels.disputed(sources):
        made.disputed, made.disputes = listed, labels.disputes_table(sources, listed)
        drawn = (labels.disputes_picture(sources, listed, kind) for kind in labels.TITLES)
        made.labels = list(filter(None, drawn))


def _examples(findings: Findings, workspace: Workspace) -> list[Picture]:
    """Those of the baseline's and the champion's median seeds."""
    examples = []
    for standing in findings.leaders(2 if findings.best and findings.best.comparison else 1):
        if findings.best and standing.finished:
            trial = findings.median_trial(standing)
            path = TrialFiles.of(workspace, trial.identity).examples
            role = "Champion" if standing is findings.best else "Baseline"
            if path.is_file():
                named = role if standing.name == role.lower() else f"{role}: {standing.name}"
                title = f"{named}, {trial.which}"
                examples.append(Picture(f"examples-{role}", title, path, wide=False))
    return examples
