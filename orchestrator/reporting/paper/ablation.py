"""A study's tables as articles print them. Their notes say how to read them, and give no advice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import isfinite, nan

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.hindsight import afterthought, known_direction
from orchestrator.analysis.measures import ABSENT
from orchestrator.analysis.steps import Step, in_order
from orchestrator.analysis.verdicts import Comparison
from orchestrator.reporting import tables, wording
from orchestrator.reporting.paper import naming
from orchestrator.reporting.paper.sheets import BEST, TICK, Column, Sheet
from orchestrator.reporting.tables import Cell
from orchestrator.study.record import Metric
from orchestrator.words import plural, series

EVALUATED = {
    **{"precision": "P", "recall": "R", "map50": "mAP50", "map50_95": "mAP50:95", "map75": "AP75"},
    **{"map_small": "APs", "map_medium": "APm", "map_large": "APl"},
}
"""Those of our evaluator's metrics that articles print, with their headings."""
OPTIONAL = ("precision", "recall")
MOST_SPREADS = 4
"""With more columns of scores, only the study's metric has its spread."""
TEST = "test/"

Difference = Comparison | Step


def ablation(findings: Findings) -> Sheet:
    study, rows = findings.study, in_order(findings)
    values = [*_seeds(list(map(wording.seeds_text, rows))), *_scores(findings, rows)]
    if findings.views:
        steady = _score(findings, rows, study.declared(study.metric), findings.deciding)
        values.append(replace(steady, heading=findings.views, spare=True))
    if findings.comparisons:
        values += _differences(findings, [standing.comparison for standing in rows])
    tested = bool(study.view and study.view.tested)
    if tested:
        own = _score(findings, rows, study.declared(study.metric), TEST + study.metric, spread=True)
        values.append(replace(own, heading=f"Test {findings.label}"))
    costs = tables.cost_columns(rows)
    if tables.COSTS["latency_ms"][0] in costs:
        costs.pop(tables.COSTS["fps"][0], None)
    values += [Column(heading, cells) for heading, cells in costs.items()]
    keys, legend = _keys(findings, rows)
    scores = "Validation scores" if study.declared(study.metric).validation else "Scores"
    notes = [_how_scored(findings, rows, scores), legend, *_metric_notes(findings, values)]
    notes += _difference_notes(findings, findings.comparisons, "the baseline" + _which(findings))
    notes.append("The test split had no part in any choice." * tested)
    if study.latency_method and any("latency_ms" in each.variant.cost for each in rows):
        notes.append(f"Latency: {study.latency_method.rstrip('.')}.")
    if len({standing.variant.initialisation for standing in rows}) > 1:
        notes.append(wording.initialisation(findings))
    notes += _warnings(findings)
    caption = naming.caption(study)
    return Sheet(study.report_name, caption, _names(rows), keys, values, [*filter(None, notes)])


def on_test_split(findings: Findings) -> Sheet | None:
    """Each variant on its verdict's seeds, and the baseline on the seeds of those verdicts."""
    study, key = findings.study, TEST + findings.study.metric
    tested = [each for each in in_order(findings) if study.baseline and each.values(key)]
    if not tested:
        return None
    sides = {each.name: each.sides(key) for each in tested if each is not findings.baseline}
    seeds = {trial.seed for _, baseline in sides.values() for trial in baseline.finished}
    paired = {name: own for name, (own, _) in sides.items() if own.finished}
    paired[study.baseline] = findings.baseline.on(seeds) if seeds else findings.baseline
    # A variant with nothing to be paired with still shows its own scores.
    rows = [paired.get(each.name, each) for each in tested]
    values = [*_seeds([str(row.seeds) for row in rows]), *_scores(findings, rows, TEST)]
    keys, legend = _keys(findings, rows)
    notes = [_how_scored(findings, rows, "Test scores"), legend, *_metric_notes(findings, values)]
    if seeds:
        gaps = (findings.scale.text(r.difference(key), "+") if r.baseline else "" for r in rows)
        values.append(Column(f"Δ {findings.label}", [Cell(gap) for gap in gaps]))
        notes.append(f"Δ is the difference from the baseline{_which(findings)}, paired by seed.")
    notes += ["The test split had no part in any choice.", *_warnings(findings)]
    caption = f"{naming.caption(study)} On the test split."
    label = f"{study.report_name}-test"
    return Sheet(label, caption, _names(rows), keys, values, [*filter(None, notes)])


def stepwise(findings: Findings, steps: Sequence[Step]) -> Sheet:
    study, short = findings.study, naming.short_names(findings.study)
    names = Column("Variant", [Cell(short[step.variant]) for step in steps], "l")
    before = Column("Against", [Cell(short[step.before]) for step in steps], "l")
    notes = _difference_notes(findings, steps, "the variant that it builds on")
    caption = f"What each step adds, in {findings.deciding_label}{naming.on_data(study)}."
    values, label = _differences(findings, steps), f"{study.report_name}-steps"
    return Sheet(label, caption, names, [names, before], values, [*notes, *_warnings(findings)])


def across(name: str, parts: Mapping[str, Findings]) -> Sheet:
    """For each dataset, the score that is compared and its difference."""
    first = next(iter(parts.values()))
    rows, values = in_order(first), []
    for dataset, findings in parts.items():
        own, metric = in_order(findings), findings.study.declared(findings.study.metric)
        score = _score(findings, own, metric, findings.deciding, spread=True)
        values.append(replace(score, heading=f"{dataset} {findings.deciding_label}"))
        if findings.comparisons:
            gap, interval = _differences(findings, [standing.comparison for standing in own])
            values += [Column(f"{dataset} Δ", gap.cells), replace(interval, optional=True, part=0)]
    everything = [standing for each in parts.values() for standing in each.standings]
    compared = [comparison for each in parts.values() for comparison in each.comparisons]
    keys, legend = _keys(first, rows)
    notes = [_how_scored(first, everything, "Scores"), legend, *_metric_notes(first, values)]
    notes += _difference_notes(first, compared, "the baseline" + _which(first))
    notes += dict.fromkeys(note for each in parts.values() for note in _warnings(each))
    caption = naming.caption(first.study, f" on {series(parts)}", (p.study for p in parts.values()))
    return Sheet(name, caption, _names(rows), keys, values, [*filter(None, notes)])


def _names(rows: Sequence[Standing]) -> Column:
    return Column("Variant", [Cell(standing.name) for standing in rows], "l")


def _keys(findings: Findings, rows: Sequence[Standing]) -> tuple[list[Column], str]:
    """The columns that say what each row is, and what their ticks mean."""
    study, variants = findings.study, [standing.variant for standing in rows]
    if study.search:
        keys = [_names(rows)]
        for key in dict.fromkeys(key for variant in variants for key in variant.levels):
            values = (each.levels.get(key, each.settings.get(key)) for each in variants)
            keys.append(Column(key, [Cell(wording.level_text(value)) for value in values], "c"))
        return keys, ""
    keys, meanings = [], []
    for factor, levels in study.factors.items():
        own = [str(variant.levels.get(factor)) for variant in variants]
        first, alone = levels[0], len(study.factors) == 1
        if len(levels) == 2 and (naming.is_off(first) or not alone):
            keys.append(Column(factor, [Cell(TICK * (each != first)) for each in own], "c"))
            if not (alone or naming.is_on(levels[1]) or levels[1].lower() == factor.lower()):
                instead = "" if naming.is_off(first) else f" in place of {first}"
                meanings.append(f"{levels[1]}{instead} ({factor})")
        elif len(levels) > 1:
            keys.append(Column(factor, [Cell(each) for each in own], "l"))
    told_apart = len({tuple(row) for row in zip(*(c.cells for c in keys), strict=True)})
    # One tick alone would leave the first row blank. Imported results need not be fully crossed.
    if not keys or (len(keys) == 1 and keys[0].align == "c") or told_apart < len(rows):
        keys.insert(0, _names(rows))
    return keys, f"A tick stands for {series(meanings, len(meanings))}." if meanings else ""


def _seeds(counts: Sequence[str]) -> list[Column]:
    """Only where the notes cannot give one number for all."""
    differ = len(set(counts)) > 1 or not all(map(str.isdigit, counts))
    return [Column("Seeds", [Cell(count) for count in counts])] if differ else []


def _scores(findings: Findings, rows: Sequence[Standing], prefix: str = "") -> list[Column]:
    study = findings.study
    evaluated = {metric.name: metric for metric in study.metrics if metric.validation}
    metrics = [evaluated[name] for name in EVALUATED if name in evaluated]
    metrics += [m for m in tables.shown_metrics(findings) if m.name not in evaluated]
    metrics += [own] if (own := study.declared(study.metric)) not in metrics else []
    metrics = [m for m in metrics if any(each.values(prefix + m.name) for each in rows)]
    columns = []
    for metric in metrics:
        ranks, is_ours = metric.name == study.metric, metric.name in evaluated
        spread = ranks or len(metrics) <= MOST_SPREADS
        column = _score(findings, rows, metric, prefix + metric.name, spread=spread)
        heading = EVALUATED.get(metric.name, metric.label) if is_ours else column.heading
        optional = is_ours and metric.name in OPTIONAL and not ranks
        columns.append(replace(column, heading=heading, optional=optional))
    return columns


def _score(
    findings: Findings, rows: Sequence[Standing], metric: Metric, key: str, *, spread: bool = False
) -> Column:
    """The best mean is bold, with any that prints the same."""
    scale, better = findings.scale_of(metric.name), known_direction(findings.study, metric)
    cells = [tables.score_cell(standing, key, scale) for standing in rows]
    means = [mean for standing in rows if isfinite(mean := standing.mean(key))]
    ranked = better and findings.study.baseline and len({*map(scale.text, means)}) > 1
    best = scale.text((max if better == "higher" else min)(means, default=nan)) if ranked else ""
    cells = [Cell(c.text, c.detail * spread, BEST * (c.text == best)) for c in cells]
    arrow = {"higher": " ↑", "lower": " ↓", None: ""}[better] * (not metric.validation)
    return Column(metric.label + arrow, cells)


def _differences(findings: Findings, rows: Sequence[Difference | None]) -> list[Column]:
    """None stands for the baseline."""
    scale = findings.scale
    gaps = [Cell(scale.text(row.difference, "+"), _marks(row)) if row else Cell("") for row in rows]
    intervals = [Cell(scale.interval(row.low, row.high) if row else "") for row in rows]
    heading = f"Δ {findings.views}".rstrip()
    return [Column(heading, gaps, part=1), Column("95% interval", intervals, part=1)]


def _marks(row: Difference) -> str:
    return "†" * (row.verdict != "unclear") + "≈" * row.equivalent + "*" * row.survivors


def _which(findings: Findings) -> str:
    study = findings.study
    if not study.baseline or in_order(findings)[0] is findings.baseline:
        return " (the first row)"
    return f" ({naming.short_names(study)[study.baseline]})"


def _how_scored(findings: Findings, rows: Sequence[Standing], scores: str) -> str:
    study, counts = findings.study, {standing.seeds for standing in rows}
    over = plural(counts.pop(), "seed") if len(counts) == 1 else "seeds"
    over += f" and {study.folds} folds" * bool(study.folds)
    spread = " ± standard deviation" * any(len(standing.finished) > 1 for standing in rows)
    bold = " The best of each column is bold." * bool(findings.comparisons)
    how = f"mean{spread} over {over}" if spread else "of one run each"
    return f"{scores}{' in percent' * bool(findings.scale.unit)}, {how}.{bold}"


def _metric_notes(findings: Findings, columns: Sequence[Column]) -> Iterator[str]:
    study, headings = findings.study, " ".join(column.heading for column in columns).split()
    if {"APs", "APm", "APl"}.intersection(headings):
        yield "AP by size is mAP50:95 on COCO's small, medium and large objects."
    for metric in study.metrics:
        if metric.note and any(c.heading.rstrip(" ↑↓") == metric.label for c in columns):
            yield metric.note
    if findings.views and findings.views in headings:
        yield (
            f"{findings.views} is {findings.label} averaged over {len(study.views) + 1} views of "
            "the images: as they are, shifted by up to two pixels, or mirrored."
        )


def _difference_notes(findings: Findings, rows: Sequence[Difference], other: str) -> list[str]:
    if not rows:
        return []
    unit = ", in points" * bool(findings.scale.unit)
    notes = [
        f"Δ is the difference in {findings.deciding_label} from {other}{unit}, over the seeds that "
        "both have."
    ]
    notes += ["Intervals are simultaneous."] * (len(rows) > 1 and isinstance(rows[0], Comparison))
    meanings = {
        "†": "the interval excludes zero",
        "≈": f"the interval lies within ±{findings.scale.text(findings.grid.margin)}",
        "*": "on surviving seeds only, since some runs failed",
        ABSENT: "too few differing runs for an interval",
    }
    used = "".join(_marks(row) + ABSENT * (not isfinite(row.low)) for row in rows)
    return notes + [f"{mark}: {meaning}." for mark, meaning in meanings.items() if mark in used]


def _warnings(findings: Findings) -> list[str]:
    provisional = "Provisional: the study is not finished." * findings.unfinished
    return [*filter(None, [afterthought(findings.study), provisional])]
