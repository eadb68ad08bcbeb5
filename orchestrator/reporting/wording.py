"""The findings in words, shared by the terminal, the page and the tables."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from math import isfinite

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.intervals import MOST_SEEDS
from orchestrator.analysis.measures import ABSENT
from orchestrator.analysis.seeds import next_round
from orchestrator.analysis.verdicts import Comparison
from orchestrator.words import listing, plural

LABELS = {
    "precision": "P",
    "recall": "R",
    "f1": "F1",
    "map50": "mAP50",
    "map50_95": "mAP50:95",
    "map75": "mAP75",
    "map_small": "mAP small",
    "map_medium": "mAP medium",
    "map_large": "mAP large",
    "yolov7_map50": "YOLOv7 mAP50",
    "yolov7_map50_95": "YOLOv7 mAP50:95",
}


def label(metric: str) -> str:
    return LABELS.get(metric, metric)


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def seeds_text(standing: Standing) -> str:
    done, planned = len(standing.finished), standing.counts.total()
    return str(done) if done == planned else f"{done}/{planned}"


def verdict_text(comparison: Comparison | None) -> str:
    if comparison is None:
        return "baseline"
    marks = (" ≈" if comparison.equivalent else "") + ("*" if comparison.survivors else "")
    return comparison.verdict + marks


def needed_count(comparison: Comparison) -> str:
    return f"{comparison.seeds_needed}{'+' if comparison.seeds_needed == MOST_SEEDS else ''}"


def level_text(level: object) -> str:
    if isinstance(level, float):
        return f"{level:.3g}"
    return ABSENT if level is None else level if isinstance(level, str) else json.dumps(level)


def answer(findings: Findings) -> list[str]:
    """Sentences that answer the study's question; the first can stand alone."""
    study, best, scale = findings.study, findings.best, findings.scale
    metric = label(study.metric)
    baseline = "baseline" if study.baseline == "baseline" else f"baseline ({study.baseline})"
    if best is None:
        if findings.searched:
            return ["No answer yet: the search's finalists have not been retrained on fresh seeds."]
        return ["No answer: no trial has finished with a score."]
    score = f"{scale.text(best.mean(study.metric))} {metric}"
    found = best.comparison
    if not findings.comparisons:
        lines = [f"{best.name} scores {score}, over {plural(len(best.finished), 'seed')}."]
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
            lines.append(f"The gap is within the margin of {scale.amount(study.margin)}.")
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
    passed = findings.ranked[: [s.name for s in findings.ranked].index(best.name)]
    if passed:
        names = listing(f"{s.name} ({s.lost} of {len(s.trials)} lost)" for s in passed)
        lines.append(f"Ahead on surviving seeds only, so passed over: {names}.")
    test = f"test/{study.metric}"
    tested = {side.name: side.mean(test) for side in best.sides(test)}
    if scores := [f"{name} {scale.text(mean)}" for name, mean in tested.items() if isfinite(mean)]:
        lines.append(f"On the test split, which chose nothing: {', '.join(scores)}.")
    return lines


def caveats(findings: Findings) -> list[str]:
    """What a reader must know before trusting the table."""
    study = findings.study
    lines = list(study.notes)
    if findings.waiting or next_round(study):
        left = f"{plural(findings.waiting, 'trial')} to go" if findings.waiting else "seeds to add"
        lines.append(f"The study is not finished ({left}), so all of this is provisional.")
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
    if len(groups) == 1:
        return f"Initialisation: {next(iter(groups))}."
    parts = (f"{how} ({listing(names)})" for how, names in groups.items())
    return f"Initialisation: {listing(parts, 8, '; ')}."


def legend(findings: Findings) -> list[str]:
    """How to read the table."""
    study, comparisons = findings.study, findings.comparisons
    percent = findings.scale.factor == 100
    lines = [f"Validation scores{' in percent' * percent}, mean ± standard deviation over seeds."]
    if study.better == "lower" or not percent:
        lines.append(f"{study.better.capitalize()} {label(study.metric)} is better.")
    if comparisons:
        scope = plural(len(comparisons), "comparison")
        if len(looks := findings.grid.looks) > 1:
            scope += f" and looks at {', '.join(map(str, looks))} seeds"
        lines.append(
            f"Δ is the difference in {label(study.metric)} from the baseline on the seeds that "
            f"both have; its 95% intervals hold together over {scope}."
        )
    if any(comparison.equivalent for comparison in comparisons):
        lines.append(f"≈ equivalent: within the margin of {findings.scale.amount(study.margin)}.")
    if any(comparison.survivors for comparison in comparisons):
        lines.append("* on surviving seeds only: the variant or the baseline lost trials.")
    return lines


def search_text(findings: Findings) -> str:
    study = findings.study
    if study.search is None:
        return ""
    counts: Counter[str] = Counter(t.status for t in study.trials if t.stage == "search")
    return (
        f"The search ran {plural(counts.total(), 'trial')} ({tally(counts) or 'none yet'}) in "
        f"{plural(study.search.epochs_spent, 'epoch')}. Its scores chose the finalists, so only "
        "their fresh seeds enter the verdicts."
    )
