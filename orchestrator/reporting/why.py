"""Why a variant differs: the section of the page, its sentences and its part of `summary.json`."""

from collections.abc import Sequence
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from nets.evaluation.curves import RECALLS
from orchestrator.analysis.causes import Cause, causes
from orchestrator.analysis.explanation import Aspect, Difference, Explanation, explain
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.measures import Scale
from orchestrator.datasets.parts import grouped
from orchestrator.reporting import figures
from orchestrator.reporting.cause import ERRORS, cause_sentences, place_name
from orchestrator.reporting.comparisons import listed
from orchestrator.reporting.exhibits import Chart, Intervals, Row, Series, Table
from orchestrator.reporting.tables import Cell
from orchestrator.study.record import optional
from orchestrator.words import series
from orchestrator.workspace import Workspace

POINTS = Scale()
MOST_PLOTTED = 3
"""Variants that get plots of their own. The tables have the others."""
MOST_TOLD = 12
MOST_CELLS = 3000
MOST_CLASSES = 12
"""In a plot: those that differ most."""
SIZES = {"small": "under 32²", "medium": "32² to 96²", "large": "over 96²"}


class Why:
    """Whatever cannot be worked out is empty, and the study gets a note."""

    def __init__(self, findings: Findings, workspace: Workspace) -> None:
        self.findings = findings
        self.differences: list[Difference] = []
        self.causes: list[Cause] = []
        self._explanation = Explanation(findings, {})
        with optional("The analysis of why variants differ", findings.study.notes):
            self._explanation = explanation = explain(findings, workspace)
            self.differences, self.causes = explanation.differences, causes(explanation)
        self.sentences = cause_sentences(self._explanation, self.causes)
        """One or two, for the top of the report. None unless the evidence is clear."""

    def as_json(self) -> dict[str, Any]:
        """In points, which are hundredths."""

        def row(found: Difference, **naming: str) -> dict[str, Any]:
            numbers = found.value, found.difference, found.low, found.high
            points = zip(("points", "difference", "low", "high"), numbers, strict=True)
            return {"variant": found.variant, **naming} | {k: 100 * value for k, value in points}

        values = {
            "cause": " ".join(self.sentences) or None,
            "causes": [
                {
                    "variant": each.variant,
                    "kinds": [error.aspect.name for error in each.errors],
                    "place": each.place and each.place.aspect._asdict(),
                    "statement": self._statement(each),
                }
                for each in self.causes
            ],
            "errors": [row(each, kind=each.aspect.name) for each in self._of("error")],
            "breakdowns": [
                row(each, **each.aspect._asdict())
                for each in self.differences
                if each.aspect.group != "error"
            ],
        }
        return to_jsonable_python(values, inf_nan_mode="null")

    def _of(self, *groups: str) -> list[Difference]:
        return [each for each in self.differences if each.aspect.group in groups]

    def _statement(self, cause: Cause) -> str:
        return " ".join(cause_sentences(self._explanation, [cause]))

    @cached_property
    def _rivals(self) -> list[str]:
        """Those with a cause, then those in which something stands out, then the best."""
        own = grouped(self.differences, lambda each: each.variant)
        ranked = [s.name for s in self.findings.ranked if s.comparison and s.name in own]
        notable = [name for name in ranked if any(each.clear for each in own[name])]
        return list(
            dict.fromkeys([*(each.variant for each in self.causes), *notable] or ranked[:1])
        )

    def remarks(self) -> list[str]:
        """What stands out in each variant, or that nothing does."""
        if not self.findings.comparisons:
            return []
        lines = {cause.variant: [self._statement(cause)] for cause in self.causes}
        clear = [each for each in self.differences if each.clear]
        clear.sort(key=lambda each: -abs(each.difference))
        for name, own in grouped(clear, lambda each: each.variant).items():
            if name not in lines:
                parts = (
                    f"{place_name(d.aspect)} ({POINTS.amount(d.difference, '+')})" for d in own
                )
                lines[name] = [f"{name} differs clearly in {series(parts)}."]
        told = [" ".join(each) for each in lines.values()]
        rivals = [each for each in self.differences if each.variant != self.findings.study.baseline]
        if len(told) > MOST_TOLD:
            return [*told[:MOST_TOLD], f"summary.json has {len(told) - MOST_TOLD:,} more variants."]
        if not any(isfinite(each.low) for each in rivals):
            return ["There are too few seeds to tell any of these differences from chance."]
        if not told:
            return ["Nothing stands out: every difference below could be chance."]
        rest = dict.fromkeys(each.variant for each in rivals if each.variant not in lines)
        plain = f"No one kind of error, size or class stands out in {series(rest)}."
        return [*told, plain] if rest else told

    def sections(self) -> dict[str, list[Intervals | Table | Chart]]:
        """By title. One with nothing to show is left out."""
        errors, rest = self._of("error"), self._of("size", "found", "slice", "iou")
        made = {each.aspect for each in errors if each.value} or {each.aspect for each in errors}
        errors = [each for each in errors if each.aspect in made]
        found: dict[str, Sequence[Intervals | Table | Chart | None]] = {
            "Kinds of error": [self._errors_plot(errors), self._errors_table(errors)],
            "By size, class, slice and IoU": [
                *map(self._breakdown_plot, self._rivals[:MOST_PLOTTED]),
                *(
                    self._table(f"by-{group}", f"Every variant: {self._heading(own[0])}", own)
                    for group, own in grouped(self._of("class") + rest, _group).items()
                ),
            ],
            "Precision and recall": self._curves(),
        }
        return {title: own for title, each in found.items() if (own := list(filter(None, each)))}

    def _errors_plot(self, errors: list[Difference]) -> Intervals | None:
        rows = [
            _row(each, name)
            for name in self._rivals[:MOST_PLOTTED]
            for each in errors
            if each.variant == name
        ]
        caption = (
            "How many more points of mAP50 the variant loses to each kind of error than the "
            "baseline does. Left of zero is better. The 95% intervals are widened for looking at "
            "every kind in every variant at once, so they can be wide even where a cause is named."
        )
        label = "Δ points of mAP50 lost"
        plot = Intervals("errors", "", label, rows, caption, heading="Kind of error")
        return plot if rows else None

    def _errors_table(self, errors: list[Difference]) -> Table | None:
        kinds = dict.fromkeys(each.aspect for each in errors)
        caption = "What mAP50 would gain if all errors of one kind were mended. " + " ".join(
            f"{_name(kind)}: {ERRORS[kind.name][1]}." for kind in kinds
        )
        return self._table("by-error", "Every variant: points of mAP50 lost", errors, caption)

    def _breakdown_plot(self, variant: str) -> Intervals | None:
        own = [d for d in self.differences if d.variant == variant and d.aspect.group != "error"]
        classes = sorted(
            (each for each in own if each.aspect.group == "class"),
            key=lambda each: (not each.clear, -abs(each.difference)),
        )
        # The only class's score is the whole score.
        left_out = classes[MOST_CLASSES:] if len(classes) > 1 else classes
        rows = [_row(each, self._heading(each)) for each in own if each not in left_out]
        findings, measured = self.findings, [self._explanation.measured(d.aspect) for d in own]
        caption = [
            "Right of zero is better. The 95% intervals are widened for looking at every row in "
            "every variant at once.",
            f"Sizes are areas in pixels: {', '.join(f'{k} is {v}' for k, v in SIZES.items())}.",
            "Objects found are those with a box at the model's best confidence threshold."
            * any(each.aspect.group == "found" for each in own),
            f"Scores are {findings.views} means." * (bool(findings.views) and any(measured)),
            "For rows without stored predictions, the intervals cover the choice of seeds but not "
            "of images." * (not all(measured) and not findings.study.folds),
            f"The {MOST_CLASSES} classes that differ most are shown."
            * (len(classes) > MOST_CLASSES),
        ]
        title, text = f"{variant} against the baseline", " ".join(filter(None, caption))
        label, name = "Δ (points)", f"breakdown-{variant}"
        return Intervals(name, title, label, rows, text, heading="Part") if rows else None

    def _heading(self, found: Difference) -> str:
        declared = self.findings.study.declared
        label = declared(self._explanation.metric).label
        return {
            "size": f"{declared('map50_95').label} by object size",
            "found": "% of objects found, by size",
            "class": f"{label} by class",
            "slice": f"{label} by slice or set",
            "iou": "mAP by IoU threshold",
        }[found.aspect.group]

    def _table(
        self, name: str, title: str, differences: Sequence[Difference], caption: str = ""
    ) -> Table | None:
        """The longer side runs down the page."""
        cells = {(each.variant, each.aspect): each for each in differences}
        aspects = list(dict.fromkeys(each.aspect for each in differences))
        if not aspects or (len(aspects) == 1 and aspects[0].group == "class"):
            return None
        having = {variant for variant, _ in cells}
        standings = [each for each in listed(self.findings) if each.name in having]
        shown = [s.name for s in figures.extremes(standings, max(MOST_CELLS // len(aspects), 4))]
        notes = [
            caption,
            "Small figures are differences from the baseline, with their 95% intervals. Only clear "
            "ones are coloured." * bool(self.findings.comparisons),
            "summary.json has the variants that are left out." * (len(shown) < len(standings)),
        ]

        def cell(variant: str, aspect: Aspect) -> Cell:
            if (found := cells.get((variant, aspect))) is None:
                return Cell(POINTS.text(None))
            gap = POINTS.text(found.difference, "+") + (
                f" {POINTS.interval(found.low, found.high)}" * isfinite(found.low)
            )
            compared = variant != self.findings.study.baseline and isfinite(found.difference)
            return Cell(POINTS.text(found.value), gap * compared, _verdict(found))

        if len(aspects) > max(len(shown), len(ERRORS)):
            columns = {variant: [cell(variant, each) for each in aspects] for variant in shown}
            heading, names = aspects[0].group.capitalize(), list(map(_name, aspects))
        else:
            columns = {_name(each): [cell(variant, each) for variant in shown] for each in aspects}
            heading, names = "Variant", shown
        first = f"{heading} name" if heading in columns else heading
        columns = {first: list(map(Cell, names))} | columns
        return Table(name, title, columns, " ".join(filter(None, notes)))

    def _curves(self) -> list[Chart]:
        findings, style, lines = self.findings, figures.styles(self.findings), []
        rivals = [each for each in figures.rivals(findings) if each.finished]
        for standing in findings.standings[:1] + figures.extremes(rivals, figures.PER_CHART):
            if len(curves := 100 * self._explanation.precisions(standing)):
                y, low, high = (each(curves, 0).tolist() for each in (np.mean, np.min, np.max))
                name, x = figures.legend_name(standing), (100 * RECALLS).tolist()
                lines.append(Series(name, x, y, low, high, style=style[standing.name]))
        caption = (
            "As a model's threshold is lowered it finds more objects (recall), and fewer of its "
            "boxes are right (precision). Further up and right is better. Lines are means over "
            "classes and seeds, and bands run from the lowest seed to the highest."
            + " The best and the worst variants are shown."
            * (len(rivals) > figures.PER_CHART)
        )
        labels, whole = ("Recall at IoU 0.5 (%)", "Precision (%)"), (0, 100)
        return [Chart("precision-recall", "", *labels, lines, caption, whole, whole)] * bool(lines)


def _group(found: Difference) -> str:
    return found.aspect.group


def _name(aspect: Aspect) -> str:
    """A user's own names stay as they are."""
    if aspect.group in ("class", "slice"):
        return aspect.name
    if aspect.name == "both":
        return "Class and place"
    return f"IoU {aspect.name}" if aspect.group == "iou" else aspect.name.capitalize()


def _verdict(found: Difference) -> str:
    rose, is_error = found.difference > 0, found.aspect.group == "error"
    return "" if not found.clear else "worse" if rose == is_error else "better"


def _row(found: Difference, group: str) -> Row:
    scores = {"Baseline": found.value - found.difference, "Variant": found.value}
    gap, low, high = (100 * value for value in (found.difference, found.low, found.high))
    cells = {heading: POINTS.text(value) for heading, value in scores.items()}
    return Row(_name(found.aspect), gap, low, high, _verdict(found), group, cells)
