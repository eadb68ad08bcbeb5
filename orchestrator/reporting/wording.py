"""The findings in words, shared by the terminal, the page and the tables."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.measures import ABSENT
from orchestrator.analysis.sequential import MOST_SEEDS
from orchestrator.analysis.verdicts import Comparison
from orchestrator.words import listing, plural, series


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def seeds_text(standing: Standing) -> str:
    folds = len({trial.fold for trial in standing.trials}) or 1
    done, planned = standing.seeds, standing.counts.total() // folds
    return str(done) if done == planned else f"{done}/{planned}"


def needs_text(comparison: Comparison | None) -> str:
    """What would settle it: so many seeds in all, or more images."""
    if comparison is None or comparison.dropped:
        return ""
    if seeds := comparison.seeds_needed:
        return f"{'over' if seeds == MOST_SEEDS else 'about'} {seeds:,} seeds"
    return "more images" if comparison.needs_images and comparison.image_half_width else ""


def margin_text(findings: Findings) -> str:
    default = "default " if findings.study.margin is None else ""
    return f"the {default}margin of {findings.amount(findings.grid.margin)}"


def level_text(level: object) -> str:
    if isinstance(level, float):
        return f"{level:.3g}"
    return ABSENT if level is None else level if isinstance(level, str) else json.dumps(level)


def caveats(findings: Findings) -> list[str]:
    """What a reader must know before trusting the table."""
    study = findings.study
    lines = list(dict.fromkeys(study.notes))
    if findings.unfinished:
        left = f"{plural(findings.waiting, 'trial')} to go" if findings.waiting else "seeds to add"
        lines.append(f"The study is not finished ({left}), so all of this is provisional.")
    if study.out_of_time and study.seeds:
        seeds = plural(findings.baseline.seeds, "seed")
        lines.append(
            f"The time limit of {study.hours:g} h allowed {seeds} of each undecided variant."
        )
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
    """How to read a table of both scores and differences."""
    return [*score_legend(findings), *difference_legend(findings)]


def score_legend(findings: Findings) -> list[str]:
    study = findings.study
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
            f"The {findings.views} score is the mean over {len(study.views) + 1} versions of the "
            "images, shifted by a pixel or two, or mirrored. It varies less between seeds."
        )
    return lines


def difference_legend(findings: Findings) -> list[str]:
    if not (comparisons := findings.comparisons):
        return []
    lines = _intervals(findings)
    lines.append(f"A difference within {margin_text(findings)} is too small to matter.")
    if any(each.equivalent and each.verdict != "unclear" for each in comparisons):
        lines.append("≈ marks a difference that is clear, but within the margin.")
    if any(comparison.survivors for comparison in comparisons):
        lines.append("* marks a verdict that leaves out seeds on which a trial gave no score.")
    for metric in (guard.metric for guard in findings.guards):
        lines.append(
            f"To be the champion, a variant must keep its {metric.label}: it may be at most "
            f"{1 - (metric.keep or 0):.0%} behind the baseline, and not clearly worse."
        )
    return lines


def _intervals(findings: Findings) -> list[str]:
    study, comparisons = findings.study, findings.comparisons
    causes = ["the seeds"]
    if study.folds:
        causes.append("the training images that folds share")
    elif any(each.image_half_width for each in comparisons):
        causes.append("the choice of validation images")
    repeats = []
    if len(comparisons) * study.dataset_count > 1:
        datasets = f" on each of {study.dataset_count} datasets" * (study.dataset_count > 1)
        repeats.append(f"making {plural(len(comparisons), 'comparison')}{datasets}")
    if len(findings.grid.looks) > 1:
        repeats.append("checking the result as seeds were added")
    widened = f", and is widened for {' and for '.join(repeats)}" * bool(repeats)
    return [
        f"Δ is the difference in {findings.deciding_label} from the baseline, on the seeds that "
        "both have.",
        f"Its 95% interval allows for {series(causes)}{widened}.",
    ]


def search_text(findings: Findings) -> str:
    study = findings.study
    if study.search is None:
        return ""
    counts: Counter[str] = Counter(t.status for t in study.trials if t.stage == "search")
    epochs = study.search.epochs_spent
    spent = f" in {plural(epochs, 'epoch')}" if epochs else ""
    spent += ", and stopped to leave time for the finalists" if study.search.cut_short else ""
    return (
        f"The search ran {plural(counts.total(), 'trial')} ({tally(counts) or 'none yet'}){spent}. "
        "The best of many scores is partly luck, so the verdicts use only new runs of the best "
        "configurations, the finalists, on fresh seeds."
    )
