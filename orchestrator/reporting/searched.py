"""What the page shows of a search."""

from math import isfinite, nan

from orchestrator.analysis.findings import Findings
from orchestrator.reporting import wording
from orchestrator.reporting.costs import Quantity, cost, frontier
from orchestrator.reporting.exhibits import Chart, Exhibit, Intervals, Row, Series, Table

BEST_LISTED = 10
Dot = tuple[float, float, str]


def search_exhibits(findings: Findings) -> list[Exhibit | None]:
    search = findings.study.search
    if search is None:
        return []
    fronts = (_front(findings, name) for name in search.objectives[1:])
    best = _best(findings, search.objectives[1:])
    return [_progress(findings), *fronts, _importance(search.importance), best]


def _dots(label: str, dots: list[Dot], style: int | None) -> list[Series]:
    if not dots:
        return []
    x, y, titles = zip(*dots, strict=True)
    return [Series(label, x, y, kind="dots", style=style, titles=titles)]


def _progress(findings: Findings) -> Chart | None:
    study, factor = findings.study, findings.scale.factor
    finished: list[Dot] = []
    stopped: list[Dot] = []
    for number, trial in enumerate((t for t in study.trials if t.stage == "search"), start=1):
        seen = [r[study.metric] for r in trial.history if isfinite(r.get(study.metric, nan))]
        if findings.scored(trial):
            finished.append((number, factor * trial.metrics[study.metric], trial.variant))
        elif seen:
            stopped.append((number, factor * seen[-1], f"{trial.variant} ({trial.status})"))
    series = [
        frontier("best so far", [dot[:2] for dot in finished], study.better),
        *_dots("finished", finished, 2),
        *_dots("stopped early, at its last score", stopped, None),
    ]
    chart = Chart("search", "Scores in the order tried", "Trial", findings.label, series)
    return chart if finished else None


def _objective(findings: Findings, name: str) -> Quantity:
    """A metric of the search's trials, or else a cost of their variants."""
    metric, factor = findings.study.declared(name), findings.scale_of(name).factor
    values = {t.variant: factor * t.metrics[name] for t in findings.searched if name in t.metrics}
    return Quantity(metric.label, values, metric.better) if values else cost(findings, name)


def _front(findings: Findings, name: str) -> Chart | None:
    """The score against another of the search's objectives, if the trials differ in it."""
    study, (heading, values, better) = findings.study, _objective(findings, name)
    dots = [
        (values[trial.variant], findings.scale.factor * trial.metrics[study.metric], trial.variant)
        for trial in findings.searched
        if isfinite(values.get(trial.variant, nan))
    ]
    if len({dot[0] for dot in dots}) < 2:
        return None
    finalists = {standing.name for standing in findings.standings}
    series = [
        frontier("best trade-offs", [dot[:2] for dot in dots], study.better, better),
        *_dots("finished", [dot for dot in dots if dot[2] not in finalists], 2),
        *_dots("finalist", [dot for dot in dots if dot[2] in finalists], 1),
    ]
    title, caption = f"{findings.label} against {heading}", "Each dot is one trial, on one seed."
    return Chart(f"search-{name}", title, heading, findings.label, series, caption)


def _importance(shares: dict[str, float]) -> Intervals | None:
    rows = [
        Row(key, 100 * shares[key], nan, nan) for key in sorted(shares, key=lambda k: -shares[k])
    ]
    caption = "How much each parameter sets the best trials apart from the others that were tried."
    title, label = "Parameter importance", "Share (%)"
    plot = Intervals("importance", title, label, rows, caption, 0, 0, "Parameter", bars=True)
    return plot if rows else None


def _best(findings: Findings, objectives: list[str]) -> Table | None:
    study, text, trials = findings.study, findings.scale.text, findings.searched[:BEST_LISTED]
    names, levels = [trial.variant for trial in trials], {v.name: v.levels for v in study.variants}
    retrained = {standing.name: standing.mean(study.metric) for standing in findings.standings}
    columns = {
        "Variant": names,
        findings.label: [text(trial.metrics[study.metric]) for trial in trials],
        "On fresh seeds": [text(retrained.get(name)) for name in names],
    }
    for metric in (each for each in study.metrics if each.name in objectives):
        scale = findings.scale_of(metric.name)
        columns[metric.label] = [scale.text(trial.metrics.get(metric.name)) for trial in trials]
    for key in dict.fromkeys(key for name in names for key in levels[name]):
        heading = f"{key} (setting)" if key in columns else key
        columns[heading] = [wording.level_text(levels[name].get(key)) for name in names]
    best = findings.best.name if findings.best else None
    caption = "The first score comes from one seed, and the best of many is partly luck."
    marked = names.index(best) if best in names else None
    return Table("search-best", "Best configurations", columns, caption, marked) if trials else None
