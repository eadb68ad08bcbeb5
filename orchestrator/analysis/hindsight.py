"""A stored study under another baseline, metric or margin, or with more of its test scores."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import JsonValue

from nets.errors import InputError, suggest
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.measures import checked_margin, direction, named_direction
from orchestrator.analysis.spellings import find_variant
from orchestrator.study.identity import digest
from orchestrator.study.record import OVER_VIEWS, Direction, Metric, Study, View
from orchestrator.words import series

MOST_LETTERS = 40
"""Of a variant's or a metric's name, in a folder's."""


def view_of(
    stored: Study,
    *,
    baseline: str | None = None,
    metric: str | None = None,
    better: Direction | None = None,
    margin: float | None = None,
    test: bool | str | Sequence[str] = False,
) -> Study:
    """A copy with these changes, or `stored` itself if they change nothing.

    `test` names the variants whose test scores to show. True stands for all.
    """
    if (baseline, metric, better, margin, test) == (None, None, None, None, False):
        return stored
    if not stored.baseline:
        raise InputError(f"'{stored.name}' compares no variants. Leave out the options.")
    findings, study = Findings(stored), stored.model_copy(deep=True)
    names = [standing.name for standing in findings.standings]
    where = f"the study '{stored.name}'"
    if baseline is not None:
        study.baseline = baseline if baseline in names else find_variant(baseline, names, where)
    if metric is not None or better is not None:
        _rank_by(study, _find_metric(study, metric or study.metric), better)
    if margin is not None:
        percent = bool(findings.scale_of(study.metric).unit)
        study.margin = checked_margin(margin, study.metric, percent=percent)
    keys = ("baseline", "metric", "better", "margin")
    planned = {key: old for key in keys if (old := getattr(stored, key)) != getattr(study, key)}
    if study.metric != stored.metric:  # Its direction and margin go with it.
        planned.pop("better", None)
        if margin is None:
            planned.pop("margin", None)
        else:
            planned["margin"] = stored.margin
    given = [test] if isinstance(test, str) else names if test is True else test or []
    tested = [each if each in names else find_variant(each, names, where) for each in given]
    if not (planned or tested):
        return stored
    if tested:
        _reveal(study, findings, {*tested, study.baseline})
    words = [f"{key}-{_in_a_name(getattr(study, key))}" for key in planned]
    if better and "better" not in planned and "metric" in planned:
        words.append(better)
    if tested:
        words.append("test" if test is True else f"test-{_in_a_name('+'.join(tested))}")
    # No study's name has a dot, so this is no study's folder.
    study.view = View(report=".".join([study.name, *words]), planned=planned, tested=tested)
    if planned:
        study.notes = [afterthought(study), *study.notes]
        if findings.unfinished and not findings.waiting:
            study.notes.append("The study still has seeds to add, so all of this is provisional.")
    return study


def views_of(parts: Sequence[Study], **changes: Any) -> list[Study]:
    """Of a study's datasets, of which only some may have a test split."""
    having = [each for each in parts if _has_test_scores(each)] or parts
    untested = changes | {"test": False}
    return [view_of(each, **(changes if each in having else untested)) for each in parts]


def _has_test_scores(study: Study) -> bool:
    names = (name for trial in study.trials for name in trial.metrics | trial.withheld)
    return bool(study.test_images) or any(name.startswith("test/") for name in names)


def afterthought(study: Study) -> str:
    """What a reader of a view must know. Empty for a study as it was planned."""
    if not (study.view and (planned := study.view.planned)):
        return ""
    nouns = ["direction" if key == "better" else key for key in planned]
    before = [_planned(study, key, value) for key, value in planned.items()]
    return (
        f"The {series(nouns)} {'was' if len(nouns) == 1 else 'were'} chosen after the results were "
        f"known, in place of {series(before)}. The intervals do not allow for that choice."
    )


def _planned(study: Study, key: str, value: JsonValue) -> str:
    if key == "margin":
        return "the default margin" if value is None else f"a margin of {value:g}"
    return study.declared(str(value)).label if key == "metric" else str(value)


def _in_a_name(value: object) -> str:
    """Two values never give the same text."""
    plain = re.sub(r"[^\w.+-]+", "-", text := str(value), flags=re.ASCII)[:MOST_LETTERS]
    return plain if plain == text else f"{plain.strip('-')}-{digest(text)[:6]}"


def _find_metric(study: Study, given: str) -> str:
    """By its name or its label, in any letter case."""
    if given.lower().startswith("test/"):
        raise InputError(
            f"--metric {given} would let the test split choose the winner. Name a validation "
            "metric, and add --test to see the test scores beside it."
        )
    scored = dict.fromkeys(name for t in study.trials if t.stage == "compare" for name in t.metrics)
    names = [name for name in scored if not name.startswith(("test/", "best_epoch/", OVER_VIEWS))]
    if given in (study.metric, *names):
        return given
    for name in names:
        if given.casefold() in (name.casefold(), study.declared(name).label.casefold()):
            return name
    fix = suggest(given, names) if names else "No trial has finished yet."
    raise InputError(f"the study '{study.name}' has no metric '{given}'. {fix}")


def _rank_by(study: Study, name: str, better: Direction | None) -> None:
    """`name` may be a class's or a set's score, such as `class/ship/map50`."""
    part = re.fullmatch(r"(?:class|set)/(.*)/([^/]+)", name)
    known = {metric.name: metric for metric in study.metrics}
    metric = known.get(whole := part[2] if part else name) or Metric(name=whole, label=whole)
    way = known_direction(study, metric)
    if better and way and better != way and metric.percent is not False:
        raise InputError(f"--better {better}: {way} is better for '{name}'. Remove it.")
    study.better = direction(name, better or way, "--better {}")
    label = f"{metric.label} ({part[1]})" if part else metric.label
    own = metric.model_copy(update={"name": name, "label": label, "better": study.better})
    study.metrics = list((known | {name: own}).values())
    if name != study.metric:
        study.metric, study.margin = name, None
    if not any(OVER_VIEWS + name in trial.metrics for trial in study.trials):
        study.views = []


def known_direction(study: Study, metric: Metric) -> Direction | None:
    """A metric that a program gave unasked has one only if its name tells."""
    if metric.name == study.metric:
        return study.better
    is_declared = metric in study.metrics and metric.percent is not False
    return metric.better if is_declared else named_direction(metric.name)


def _reveal(study: Study, stored: Findings, variants: Collection[str]) -> None:
    if stored.unfinished:
        raise InputError(
            f"--test: '{study.name}' is not finished, and test scores must not steer it. Finish "
            f"it first: {study.command}"
        )
    trials = [t for t in study.trials if t.stage == "compare" and t.variant in variants]
    for trial in trials:
        trial.metrics |= trial.withheld
    scored = [t for t in trials if t.status == "finished"]
    tested = [any(name.startswith("test/") for name in trial.metrics) for trial in scored]
    if study.rerun is None and not all(tested) and _has_test_scores(study):
        raise InputError(
            f"--test: the record of '{study.name}' does not hold them yet. Run its sweep again, "
            f"which trains nothing: {study.command}"
        )
    if not any(tested):
        raise InputError(
            f"--test: '{study.name}' has no test scores. It needs a dataset with a test split, or "
            "a program that gives predictions-test.json or metrics named test/NAME."
        )
