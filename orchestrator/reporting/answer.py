"""The answer to a study's question, shared by the terminal, the page and the tables."""

from collections.abc import Iterator
from math import isfinite

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.floor import LEAST_MAP50
from orchestrator.analysis.held_out import held_out
from orchestrator.analysis.verdicts import Comparison
from orchestrator.reporting.bounds import gains, largest_gain, statement
from orchestrator.reporting.wording import level_text, margin_text
from orchestrator.words import listing, plural, series

MOST_NAMED = 4
ON_TEST = "On the test split, which was not used to pick the best variant,"


def answer(findings: Findings) -> list[str]:
    """Sentences, of which the first can stand alone."""
    study, best = findings.study, findings.best
    if not study.baseline:
        done = sum(map(findings.scored, study.counted))
        return [f"{done:,} of {plural(len(study.counted), 'trial')} finished."]
    if best is None:
        return [_no_answer(findings)]
    if findings.too_low is not None:
        return [
            "No answer: the models learned too little to be compared.",
            f"The best variant scores {100 * findings.too_low:.1f} mAP50, and verdicts need "
            f"at least {100 * LEAST_MAP50:g}.",
        ]
    if not findings.comparisons:
        lines = [f"{best.name} scores {_score(findings, best)}, over {plural(best.seeds, 'seed')}."]
    else:
        lines = [*_champion(findings, best), *_others(findings, best), *_ties(findings, best)]
    if best.lost:
        lines.append(
            f"{plural(best.lost, 'trial')} of {best.name} ended without a score, so its mean is "
            "that of the others and may flatter it."
        )
    return [*lines, *_passed_over(findings, best), *_held_out(findings, best)]


def _no_answer(findings: Findings) -> str:
    study = findings.study
    if study.out_of_time and not study.seeds:
        what = "the search's finalists" if study.search else "every variant"
        return f"No answer yet: not even one seed of {what} fitted into {study.hours:g} h."
    if findings.searched:
        return "No answer yet: the search's finalists have not been retrained on fresh seeds."
    return "No answer: no trial has finished with a score."


def _score(findings: Findings, standing: Standing) -> str:
    return f"{findings.scale.text(standing.mean(findings.study.metric))} {findings.label}"


def _gap(findings: Findings, best: Standing, found: Comparison) -> str:
    """To follow its score."""
    scale = findings.scale
    if not isfinite(found.difference):
        return "."
    gap = f"{scale.amount(found.difference, '+')} against the baseline"
    gap += f" (95% interval {scale.interval(found.low, found.high)})" * isfinite(found.low)
    if not findings.views:
        return f", which is {gap}."
    views, score = len(findings.study.views) + 1, scale.text(best.mean(findings.deciding))
    return (
        f". Verdicts use a steadier score, the mean over {views} shifted or mirrored views of "
        f"the images. On that it has {score}, which is {gap}."
    )


def _champion(findings: Findings, best: Standing) -> Iterator[str]:
    study, found = findings.study, best.comparison
    baseline = "baseline" if study.baseline == "baseline" else f"baseline ({study.baseline})"
    if found is None:
        yield f"The {baseline} stays the champion, with {_score(findings, best)}."
        return
    if found.verdict == "better":
        caveat = ", on the seeds that finished" if found.survivors else ""
        small = f", but by less than {margin_text(findings)}" if found.equivalent else ""
        yield f"{best.name} is better than the {baseline}{caveat}{small}."
    elif found.equivalent:
        yield (
            f"{best.name} leads, but makes no difference that matters: against the {baseline} it "
            f"is within {margin_text(findings)}."
        )
    else:
        bounded = largest_gain(findings, found) is not None
        bound = f": it {statement(findings, found)} here" if bounded else ""
        yield f"{best.name} leads, but is not clearly better than the {baseline}{bound}."
    yield f"{best.name} scores {_score(findings, best)}{_gap(findings, best, found)}"
    if study.search:
        levels = (f"{key}={level_text(value)}" for key, value in best.variant.levels.items())
        yield f"Its settings are {', '.join(levels)}."


def _others(findings: Findings, best: Standing) -> Iterator[str]:
    """Each against the baseline, the best first."""
    others = [s.comparison for s in findings.ranked if s.comparison and s is not best]
    distinct = [each for each in others if not each.equivalent]
    if names := [each.variant for each in distinct if each.verdict == "better"]:
        also = "also " if best.comparison and best.comparison.verdict == "better" else ""
        yield f"{_are(names)} {also}better than the baseline."
    unclear = [each for each in distinct if each.verdict == "unclear"]
    limits = {each.variant: largest_gain(findings, each) for each in unclear}
    bounds = sorted(
        ((most, name) for name, most in limits.items() if most is not None), reverse=True
    )
    if bounds:
        (most, name), *rest = bounds
        parts = [f"{name} {gains(findings, most, 'at most')} here"]
        parts += [f"{name} at most {findings.scale.text(most)}" for most, name in rest]
        more = len(parts) - MOST_NAMED
        yield ", ".join(parts[:MOST_NAMED]) + (
            f", and {plural(more, 'other')} less than that." if more > 0 else "."
        )
    if names := [c.variant for c in unclear if limits[c.variant] is None and isfinite(c.low)]:
        yield f"There are too few seeds to say how much {series(names)} could gain."
    if names := [each.variant for each in others if each.equivalent]:
        yield (
            f"{series(names)} make{'s' * (len(names) == 1)} no difference that matters: "
            f"{'it is' if len(names) == 1 else 'each is'} within {margin_text(findings)}."
        )
    if names := [each.variant for each in distinct if each.verdict == "worse"]:
        yield f"{_are(names)} worse than the baseline."


def _are(names: list[str]) -> str:
    return f"{series(names)} {'is' if len(names) == 1 else 'are'}"


def _ties(findings: Findings, best: Standing) -> Iterator[str]:
    """With one comparison, its verdict says as much. Variants passed over are no rivals."""
    ahead = {standing.name for standing in _ahead(findings, best)}
    rivals = sum(bool(standing.finished) for standing in findings.standings) - len(ahead) - 1
    if rivals < 2 or not any(isfinite(each.low) for each in findings.comparisons):
        return
    if len(tied := [name for name in findings.contenders if name not in ahead]) == rivals:
        which = "remaining" if ahead else "other"
        yield f"{best.name} is not clearly ahead of any {which} variant."
    elif tied:
        names = ["the baseline" if name == findings.study.baseline else name for name in tied]
        yield f"{best.name} is not clearly ahead of {series(names)}."
    else:
        yield f"{best.name} is clearly the best{' of those not passed over' * bool(ahead)}."


def _ahead(findings: Findings, best: Standing) -> list[Standing]:
    return findings.ranked[: [s.name for s in findings.ranked].index(best.name)]


def _passed_over(findings: Findings, best: Standing) -> Iterator[str]:
    """Why variants with a better score are not the champion."""
    ahead = _ahead(findings, best)
    if survivors := [standing for standing in ahead if not findings.breaks_guard(standing)]:
        names = listing(f"{s.name} ({s.lost} of {len(s.trials)} lost)" for s in survivors)
        yield f"Trials without a score may flatter a mean, so these were passed over: {names}."
    for guard in findings.guards:
        if names := listing(s.name for s in ahead if s.name in guard.broken_by):
            yield (
                f"Ahead on {findings.label} but behind on {guard.metric.label}, "
                f"so passed over: {names}."
            )


def _held_out(findings: Findings, best: Standing) -> Iterator[str]:
    scale, test, found = findings.scale, f"test/{findings.study.metric}", held_out(findings)
    if not (found and found.source == "test split") and isfinite(score := best.mean(test)):
        yield f"{ON_TEST} {best.name} scores {scale.text(score)}."
    if not found:
        return
    gain = gains(findings, findings.grid.rule.sign * found.difference)
    if found.source == "test split":
        own, base = (scale.text(side.mean(test)) for side in best.sides(test))
        over = "" if found.covers_images else " over seeds"
        interval = f", 95% interval{over} {scale.interval(found.low, found.high)}"
        yield (
            f"{ON_TEST} {best.name} {gain} "
            f"({own} against {base}{interval if isfinite(found.low) else ''})."
        )
    elif found.same_choice:
        lacking = "The baseline shows" if isfinite(best.mean(test)) else "There is"
        yield (
            f"{best.name} is still the choice when any one seed is left out. "
            f"{lacking} no test score to confirm the gain."
        )
    else:
        yield (
            "Which variant leads depends on the seeds. When the leader is picked on all seeds but "
            f"one, and measured on that one, it {gain} on average."
        )
