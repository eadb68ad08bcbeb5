"""A study's findings in short, for MLflow: the answer on its page, and why a model was chosen."""

from collections.abc import Callable, Mapping
from functools import partial
from math import isfinite

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.reporting import page, tables, wording
from orchestrator.reporting.across import Across
from orchestrator.reporting.advice import Advice, advice
from orchestrator.reporting.answer import answer
from orchestrator.reporting.exhibition import Exhibition
from orchestrator.reporting.tables import Cell, Columns
from orchestrator.reporting.templating import template
from orchestrator.study.record import Study, Trial, optional
from orchestrator.tracking.answer import Answer
from orchestrator.tracking.promotion import Reason
from orchestrator.words import plural


def digest(study: Study, datasets: Mapping[str, Study]) -> Answer:
    """`datasets` has each dataset's own study, if `study` is one of several."""
    if datasets:
        return _across(study, Across({name: Findings(own) for name, own in datasets.items()}))
    findings = Findings(study)
    ranked = findings.ranked if study.baseline else findings.standings
    names = [standing.name for standing in ranked]
    headline, *details = answer(findings)
    columns = {name: list(map(str, cells)) for name, cells in _columns(findings, ranked).items()}
    return Answer(
        question=study.question,
        headline=headline,
        opening=_stand_in(study, lambda: page.opening(findings)),
        columns={"Variant": names} | columns,
        champion=names.index(findings.best.name) if findings.best else None,
        baseline=names.index(study.baseline) if study.baseline in names else None,
        paragraphs=[
            " ".join(details),
            *wording.caveats(findings),
            _next_step(advice(findings)),
            wording.search_text(findings),
            " ".join(wording.legend(findings)),
        ],
        unfinished=findings.unfinished,
    )


def _columns(findings: Findings, rows: list[Standing]) -> Columns:
    study, scale = findings.study, findings.scale
    if not study.baseline:
        return tables.score_columns(findings, rows)
    columns = tables.seeds_column(rows)
    columns[findings.label] = [tables.score_cell(row, study.metric, scale) for row in rows]
    if findings.views:
        columns[findings.views] = [Cell(scale.text(row.mean(findings.deciding))) for row in rows]
    if findings.comparisons:
        found = tables.difference_columns(findings, [row.comparison for row in rows])
        # MLflow cuts long headings short, and the legend explains these.
        columns |= zip(("Δ", "Interval", "Verdict"), found.values(), strict=True)
    for guard in findings.guards:
        columns |= tables.guard_columns(findings, guard, rows)
    return columns


def _across(whole: Study, across: Across) -> Answer:
    names = across.variants
    rivals = sorted(names[1:], key=across.mean_place)
    order = [names.index(name) for name in [*names[:1], *rivals]]
    table, trials = across.table(), [t for f in across.findings.values() for t in f.study.counted]
    values = {"whole": whole, "across": across, "trials": trials, "own": across.findings}
    opening = partial(Exhibition().render, "notebook.html.j2", values, opening="across.html.j2")
    headline, *details = across.answer()
    return Answer(
        question=whole.question,
        headline=headline,
        opening=_stand_in(whole, opening),
        columns={name: [str(cells[at]) for at in order] for name, cells in table.columns.items()},
        baseline=0 if names else None,
        paragraphs=[
            " ".join(details),
            *across.caveats(),
            _next_step(across.advice()),
            table.caption if names else "",
        ],
        unfinished=any(findings.unfinished for findings in across.findings.values()),
    )


def _next_step(step: Advice) -> str:
    return " ".join([*step.sentences, step.command])


def _stand_in(study: Study, opening: Callable[[], str]) -> str:
    html, notes = "", list[str]()
    with optional("The report's opening", notes):
        html = opening()
    return template("stand_in.html.j2").render(study=study, opening=html, notes=notes)


def reason(study: Study, identity: str) -> Reason:
    """Where the trial stands among its variant's seeds, and the variant in the study."""
    findings = Findings(study)
    for standing in findings.standings:
        for trial in standing.finished:
            if trial.identity == identity and study.baseline:
                sentences = [*_place(findings, standing, trial), _against(findings, standing)]
                return Reason(" ".join(filter(None, sentences)), _facts(findings, standing))
    return Reason("It is not among the trials that the study compares now.")


def _place(findings: Findings, standing: Standing, trial: Trial) -> list[str]:
    metric, label = findings.deciding, findings.deciding_label
    name, count, best = standing.name, len(standing.finished), findings.best
    unit = "trial" if findings.study.folds else "seed"
    if count == 1:
        which = f"the only {unit} of {name}"
    else:
        median = "the median" if trial is findings.median_trial(standing) else "one"
        which = f"{median} of the {plural(count, unit)} of {name}"
    score = findings.scale.text(trial.metrics[metric])
    sentences = [f"It is {which}, and its {label} is {score}."]
    if len(ranked := [each.name for each in findings.ranked]) > 1:
        place = f"number {ranked.index(name) + 1} of {len(ranked)} variants"
        mean = findings.scale.text(standing.mean(metric))
        ending = f"but {best.name} is the" if best and best is not standing else "and the"
        sentences.append(f"With a mean of {mean}, {name} is {place}, {ending} study's champion.")
    return sentences


def _against(findings: Findings, standing: Standing) -> str:
    """The baseline is set against the best of the other variants."""
    rivals = (each for each in findings.ranked if each.comparison)
    other = standing if standing.comparison else next(rivals, standing)
    if not (found := other.comparison) or not isfinite(found.difference):
        return ""
    gap = findings.scale.amount(found.difference, "+")
    if isfinite(found.low):
        gap += f", 95% interval {findings.scale.interval(found.low, found.high)}"
    verdict = tables.verdict_cell(found).text
    if other is standing:
        return f"Against the baseline ({findings.study.baseline}): {gap}, verdict {verdict}."
    return f"It is the baseline. Its best rival, {other.name}, has {gap}, verdict {verdict}."


def _facts(findings: Findings, standing: Standing) -> dict[str, str]:
    found = standing.comparison
    facts = {"baseline": findings.study.baseline, "verdict": tables.verdict_cell(found).text}
    numbers = {name: getattr(found, name) for name in ("difference", "low", "high") if found}
    return facts | {name: repr(float(x)) for name, x in numbers.items() if isfinite(x)}
