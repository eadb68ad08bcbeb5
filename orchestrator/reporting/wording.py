"""The findings in words, shared by the terminal, the page and the tables."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from math import isfinite

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.measures import ABSENT, Scale
from orchestrator.analysis.seeds import next_round
from orchestrator.analysis.sequential import MOST_SEEDS
from orchestrator.analysis.verdicts import Comparison
from orchestrator.words import listing, plural


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def seeds_text(standing: Standing) -> str:
    folds = len({trial.fold for trial in standing.trials}) or 1
    done, planned = standing.seeds, standing.counts.total() // folds
    return str(done) if done == planned else f"{done}/{planned}"


def needed_count(comparison: Comparison) -> str:
    return f"{comparison.seeds_needed}{'+' if comparison.seeds_needed == MOST_SEEDS else ''}"


def needs_text(comparison: Comparison | None, scale: Scale) -> str:
    if not (comparison and comparison.seeds_needed and comparison.resolves):
        return ""
    gap = float(f"{scale.factor * comparison.resolves:.2g}")
    return f"{needed_count(comparison)} ({gap:g})"


def level_text(level: object) -> str:
    if isinstance(level, float):
        return f"{level:.3g}"
    return ABSENT if level is None else level if isinstance(level, str) else json.dumps(level)


def answer(findings: Findings) -> list[str]:
    """Sentences that answer the study's question; the first can stand alone."""
    study, best, scale = findings.study, findings.best, findings.scale
    if not study.baseline:
        done = sum(map(findings.scored, study.trials))
        return [f"{done:,} of {plural(len(study.trials), 'trial')} finished."]
    baseline = "baseline" if study.baseline == "baseline" else f"baseline ({study.baseline})"
    if best is None:
        if findings.searched:
            return ["No answer yet: the search's finalists have not been retrained on fresh seeds."]
        return ["No answer: no trial has finished with a score."]
    score = f"{scale.text(best.mean(study.metric))} {findings.label}"
    if findings.views:
        score += f", and {scale.text(best.mean(findings.deciding))} in the {findings.views} mean"
    found = best.comparison
    if not findings.comparisons:
        lines = [f"{best.name} scores {score}, over {plural(best.seeds, 'seed')}."]
    elif found is None:
        lines = [f"The {baseline} stays the champion, with {score}."]
    else:
        gap = scale.amount(found.difference, "+")
        if isfinite(found.low):
            gap += f", 95% interval {scale.interval(found.low, found.high)}"
        if found.verdict == "better":
            caveat = ", on the seeds that survived" if found.survivors else ""
            lines = [f"{best.name} is better than the {baseline}{caveat}."]
        else:
            lines = [f"{best.name} leads, but is not clearly better than the {baseline}."]
        lines.append(f"It scores {score}" + (f" ({gap})." if isfinite(found.difference) else "."))
        if found.equivalent:
            lines.append(f"The gap is within the margin of {scale.amount(findings.grid.margin)}.")
        elif found.seeds_needed:
            lines.append(
                f"About {needed_count(found)} seeds would resolve {scale.amount(found.resolves)}."
            )
        if study.search:
            levels = (f"{key}={level_text(value)}" for key, value in best.variant.levels.items())
            lines.append(f"It has {', '.join(levels)}.")
    if len(findings.comparisons) > 1 or (findings.comparisons and found is None):
        verdicts = Counter(comparison.verdict for comparison in findings.comparisons)
        counts: dict[str, int] = {name: verdicts[name] for name in ("better", "worse", "unclear")}
        lines.append(f"Against the baseline: {tally(counts)}.")
        if counts["better"] > 1:
            lines.append("The better variants were not tested against each other.")
    if best.lost:
        lines.append(
            f"{best.name} lost {plural(best.lost, 'trial')}, so its score rests on the survivors."
        )
    lines += _passed_over(findings, best)
    test = f"test/{study.metric}"
    tested = {side.name: side.mean(test) for side in best.sides(test)}
    if scores := [f"{name} {scale.text(mean)}" for name, mean in tested.items() if isfinite(mean)]:
        lines.append(f"On the test split, which chose nothing: {', '.join(scores)}.")
    return lines


def _passed_over(findings: Findings, best: Standing) -> Iterator[str]:
    """Why variants with a better score are not the champion."""
    ahead = findings.ranked[: [s.name for s in findings.ranked].index(best.name)]
    if survivors := [standing for standing in ahead if not findings.breaks_guard(standing)]:
        names = listing(f"{s.name} ({s.lost} of {len(s.trials)} lost)" for s in survivors)
        yield f"Ahead on surviving seeds only, so passed over: {names}."
    for guard in findings.guards:
        if names := listing(s.name for s in ahead if s.name in guard.broken_by):
            yield (
                f"Ahead on {findings.label} but behind on {guard.metric.label}, "
                f"so passed over: {names}."
            )


def caveats(findings: Findings) -> list[str]:
    """What a reader must know before trusting the table."""
    study = findings.study
    lines = list(dict.fromkeys(study.notes))
    if findings.waiting or next_round(study):
        left = f"{plural(findings.waiting, 'trial')} to go" if findings.waiting else "seeds to add"
        lines.append(f"The study is not finished ({left}), so all of this is provisional.")
    if study.views and not findings.views:
        lines.append(
            "Verdicts use the standard score, since a trial whose weights were deleted cannot be "
            "scored on other views. Delete its whole folder to train it again."
        )
    gaps = {
        s.name: tally({k: n for k, n in s.counts.items() if k != "finished"})
        for s in sorted(findings.standings, key=lambda standing: -standing.lost)
    }
    if incomplete := [f"{name} ({gap})" for name, gap in gaps.items() if gap]:
        lines.append(f"Trials without a score: {listing(incomplete, 6)}.")
    noted = defaultdict(list)
    for comparison in findings.comparisons:
        if comparison.note:
            noted[comparison.note].append(comparison.variant)
    return lines + [f"{listing(names)}: {note}." for note, names in noted.items()]


def initialisation(findings: Findings) -> str:
    groups = defaultdict(list)
    for standing in findings.standings:
        groups[standing.variant.initialisation.rstrip(".")].append(standing.name)
    if not any(groups):
        return ""
    if len(groups) == 1:
        return f"Initialisation: {next(iter(groups))}."
    parts = (f"{how} ({listing(names)})" for how, names in groups.items())
    return f"Initialisation: {listing(parts, 8, '; ')}."


def legend(findings: Findings) -> list[str]:
    """How to read the table."""
    study, comparisons = findings.study, findings.comparisons
    percent = findings.scale.factor == 100
    scores = "Validation scores" if study.declared(study.metric).validation else "Scores"
    over = f"seeds and {study.folds} folds" if study.folds else "seeds"
    lines = [f"{scores}{' in percent' * percent}, mean ± standard deviation over {over}."]
    if not study.baseline:
        return lines if any(len(s.finished) > 1 for s in findings.standings) or percent else []
    if study.better == "lower" or not percent:
        lines.append(f"{study.better.capitalize()} {findings.label} is better.")
    if findings.views:
        lines.append(
            f"The {findings.views} score is the mean over views of the images that are shifted by "
            "a pixel or two, or mirrored. It varies less between seeds."
        )
    if comparisons:
        scope = plural(len(comparisons), "comparison")
        if len(looks := findings.grid.looks) > 1:
            scope += f" and looks at {looks[0]} to {looks[-1]} seeds"
        scope += f" on each of {study.dataset_count} datasets" * (study.dataset_count > 1)
        scope += ", and allow for the training images that folds share" * bool(study.folds)
        lines.append(
            f"Δ is the difference in {findings.deciding_label} from the baseline on the seeds "
            f"that both have; its 95% intervals hold together over {scope}."
        )
    if any(comparison.equivalent for comparison in comparisons):
        lines.append(
            f"≈ equivalent: within the margin of {findings.scale.amount(findings.grid.margin)}."
        )
    if any(comparison.survivors for comparison in comparisons):
        lines.append("* on surviving seeds only: the variant or the baseline lost trials.")
    for metric in (guard.metric for guard in findings.guards):
        lines.append(
            f"The champion must keep {metric.label}: be no more than {1 - (metric.keep or 0):.0%} "
            "behind the baseline on it, and not clearly worse."
        )
    return lines


def search_text(findings: Findings) -> str:
    study = findings.study
    if study.search is None:
        return ""
    counts: Counter[str] = Counter(t.status for t in study.trials if t.stage == "search")
    epochs = study.search.epochs_spent
    spent = f" in {plural(epochs, 'epoch')}" if epochs else ""
    return (
        f"The search ran {plural(counts.total(), 'trial')} ({tally(counts) or 'none yet'}){spent}. "
        "Its scores chose the finalists, so only their fresh seeds enter the verdicts."
    )
