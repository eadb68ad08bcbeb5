"""What a reader can do next: which variant to use, and how to settle what is open."""

from dataclasses import asdict, dataclass
from math import ceil, floor, log10
from typing import Any

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.settling import FOLDS, Settling, open_comparisons, settling, together
from orchestrator.reporting.bounds import largest_gain
from orchestrator.reporting.commands import with_options
from orchestrator.study.record import Study
from orchestrator.words import duration, plural, series

OVERHEAD_HOURS = 0.02
"""Starting and concluding a sweep."""
MUCH_MORE = 5
"""Times the trials so far, from which a reader is told that settling may not be worth it."""


@dataclass(frozen=True)
class Advice:
    sentences: list[str]
    command: str = ""
    """It does what the last sentence proposes."""
    settling: Settling | None = None

    def as_json(self) -> dict[str, Any]:
        way = asdict(self.settling) if self.settling else None
        return {
            "advice": " ".join(self.sentences),
            "command": self.command or None,
            "settling": way,
        }


def advice(*parts: Findings) -> Advice:
    """For a study, or for all of its datasets, which one command runs together."""
    findings, studies = parts[0], [each.study for each in parts]
    if not findings.study.baseline:
        return Advice([])
    too_low = all(each.too_low is not None for each in parts)
    # In hindsight, the study's command would add seeds for another question.
    if findings.study.in_hindsight and not too_low:
        return Advice(
            ["To test this choice, put it in the study's file and sweep with more seeds."]
        )
    again = with_options(findings.study.command, {})
    if any(each.unfinished for each in parts):
        return Advice([f"Finish the study before you act on it{':' if again else '.'}"], again)
    if any(study.out_of_time and not study.seeds for study in studies):
        fix = "The work so far is kept. Give it more hours, or run it again to go on"
        return Advice([fix + (":" if again else ".")], again)
    if too_low:
        return Advice(["Train for more epochs, or start from trained weights."])
    sentences = [*_choice(findings), *_limits(findings)] if len(parts) == 1 else []
    if not (way := together([way for each in parts if (way := settling(each))])):
        return Advice(sentences)
    study = next((each for each in studies if each.out_of_time), findings.study)
    command = with_options(study.command, _options(study, way))
    done = sum(len(standing.trials) for each in parts for standing in each.standings)
    sentences += _sooner(findings, way) if len(parts) == 1 else []
    return Advice([*sentences, _cost(way, study, command, done)], command, way)


def _choice(findings: Findings) -> list[str]:
    if not (findings.best and findings.comparisons):
        return []
    margin = findings.grid.margin
    usable = [s for s in findings.ranked if s.comparison and not findings.breaks_guard(s)]
    for standing in usable:
        found = standing.comparison
        if found and found.verdict == "better" and (standing is findings.best or not standing.lost):
            price = ", if it costs nothing else" if found.equivalent else ""
            return [f"Use {standing.name}{price}."]
    gains = [largest_gain(findings, s.comparison) for s in usable if s.comparison and s.finished]
    if None in gains or not gains:
        return []
    if (most := max(gain or 0 for gain in gains)) < margin:
        return ["Keep the baseline."]
    return [f"Keep the baseline, unless a gain of up to {findings.amount(most)} would matter."]


def _limits(findings: Findings) -> list[str]:
    """The open comparisons that seeds are unlikely to settle."""
    open_, way, lines = open_comparisons(findings), settling(findings), []
    if limited := [each for each in open_ if each.needs_images and each.image_half_width]:
        least = findings.amount(max(each.image_half_width or 0 for each in limited))
        images = "images" if findings.study.folds else "validation images"
        lines.append(
            f"More seeds are unlikely to settle {series(each.variant for each in limited)}: "
            f"with other {images}, the difference could move by up to {least}."
        )
        if findings.study.folds:
            lines.append("More images would help.")
        elif not (way and way.by == "folds"):
            lines.append("Cross-validation would help: set data.folds.")
    helped = way.variants if way else []
    if far := [each.variant for each in open_ if each.seeds_needed and each.variant not in helped]:
        lines.append(f"A clear verdict on {series(far)} would take more seeds than can be run.")
    return lines


def _sooner(findings: Findings, way: Settling) -> list[str]:
    """The leader matters most, and may need only a part of what all the open variants do."""
    found = findings.best.comparison if findings.best else None
    if not (found and found.variant in way.variants and way.by == "more seeds"):
        return []
    if 2 * (seeds := found.seeds_needed or way.seeds) > way.seeds:
        return []
    return [f"The leader, {found.variant}, would probably be settled by {seeds} seeds."]


def _options(study: Study, way: Settling) -> dict[str, int | float | None]:
    """`seeds` stays, so that the new run's intervals allow for the looks taken so far."""
    options: dict[str, int | float | None] = {"hours": None}
    if study.search and study.search.cut_short:  # The finalists must stay the same.
        options["trials"] = sum(trial.stage == "search" for trial in study.trials)
    if way.by == "folds":
        return options | {"data.folds": FOLDS}
    if way.by == "first seeds":
        return options | {"seeds": way.seeds, "max_seeds": None}
    if not (study.out_of_time and way.hours):
        return options | {"max_seeds": way.seeds}
    options["hours"] = _rounded_up(1.1 * way.hours + OVERHEAD_HOURS)
    return options | ({"max_seeds": way.seeds} if 0 < (study.max_seeds or 0) < way.seeds else {})


def _rounded_up(value: float) -> float:
    """To two digits."""
    digits = 1 - floor(log10(value))
    return float(ceil(value * 10**digits) / 10**digits)


def _cost(way: Settling, study: Study, command: str, done: int) -> str:
    """`done` is how many trials have been compared so far."""
    cost = plural(way.trials, "trial" if way.by == "folds" else "more trial")
    if way.hours is not None:
        where = "on this hardware" if study.at_once else "of training"
        cost += f", about {duration(max(3600 * way.hours, 1))} {where}"
    run = f"{'call' if command.startswith('orchestrator.run') else 'run'} this:"
    if way.by == "folds":
        how = f"To try it, {run}" if command else f"Set data.folds to {FOLDS}."
        first = f"The first {plural(way.seeds, 'seed')} take {cost}."
        return f"Cross-validation would help, since it scores on every image. {first} {how}"
    how = f"To go on, {run}" if command else "Train them all before you look again."
    if way.by == "first seeds":
        return f"With {way.seeds} seeds, the differences would get intervals. That is {cost}. {how}"
    goal = f"A clear verdict on {series(way.variants)} would take about {way.seeds} seeds in all"
    if (times := way.trials / done) < MUCH_MORE:
        return f"{goal}. That is {cost}. {how}"
    return (
        f"{goal}. That is {cost}, or {times:.0f} times the trials so far. Do it only "
        f"if your decision depends on it. {how}"
    )
