"""What was done, in the words of an article's methods section."""

from collections.abc import Iterator, Sequence
from math import isfinite

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.hindsight import afterthought
from orchestrator.analysis.resampling import REPLICATES
from orchestrator.analysis.steps import additions, in_order
from orchestrator.reporting.paper import naming
from orchestrator.study.record import Split, Study
from orchestrator.trainers.description import changes, describe
from orchestrator.words import duration, listing, plural, series

MOST_VARIANTS, MOST_CHANGES = 12, 8
SPELLINGS = {"torch": "PyTorch", "numpy": "NumPy", "ultralytics": "Ultralytics"}


def methods(*parts: Findings) -> list[str]:
    """Paragraphs, for a study or for all of its datasets."""
    first = parts[0]
    if not first.study.baseline:
        return []
    paragraphs = [
        [*_training(first.study), *(line for each in parts for line in _data(each.study))],
        [*_search(parts), *_variants(first, alike=len(parts) == 1 or not first.study.search)],
        [*_seeds(parts), *_statistics(parts), *_computing(parts)],
    ]
    return [" ".join(filter(None, sentences)) for sentences in paragraphs if any(sentences)]


def change_texts(findings: Findings) -> dict[str, str]:
    """By variant: how it differs from the baseline, where its trainer can tell."""
    study, base = findings.study, naming.baseline_of(findings.study)
    others = [each.variant for each in in_order(findings) if base and each.variant is not base]
    found = {each.name: _phrase(changes(study, base, each)) for each in others if base}
    return {name: text for name, text in found.items() if text}


def _phrase(phrases: list[str]) -> str:
    return series(filter(None, phrases), MOST_CHANGES)


def _training(study: Study) -> Iterator[str]:
    if baseline := naming.baseline_of(study):
        yield from describe(study, baseline).training()


def _data(study: Study) -> Iterator[str]:
    counts = {"val": study.validation_images, "test": study.test_images}
    # Earlier releases recorded only these two numbers.
    splits = study.splits or {key: Split(images=n, boxes=0) for key, n in counts.items() if n}
    if not splits or (study.folds and "train" not in splits):
        return

    def told(noun: str, *keys: str) -> list[str]:
        own = [splits[key] for key in keys if key in splits]
        images, boxes = sum(each.images for each in own), sum(each.boxes for each in own)
        return [plural(images, noun) + f" ({plural(boxes, 'object')})" * bool(boxes)] * bool(own)

    if study.folds:
        (pool,) = told("image", "train", "val")
        sizes = [f"{pool} in {study.folds} folds for cross-validation"]
    else:
        held_out = (
            "validation image" if study.declared(study.metric).validation else "held-out image"
        )
        sizes = told("training image", "train") + told(held_out, "val")
    sizes += told("test image", "test")
    count, name = study.class_count, naming.dataset_name(study)
    classes = f", in {count:,} class{'es' * (count > 1)}" if count else ""
    verb = "has" if "train" in splits else "holds out"
    yield f"The dataset{f' ({name})' if name else ''} {verb} {series(sizes)}{classes}."
    if dropped := sum(each.dropped for each in splits.values()):
        yield (
            f"That is after removing {plural(dropped, 'training image')} for copying or "
            "overlapping a held-out one."
        )


def _search(parts: Sequence[Findings]) -> Iterator[str]:
    study = parts[0].study
    if study.search:
        count = sum(trial.stage == "search" for each in parts for trial in each.study.trials)
        keys = dict.fromkeys(key for variant in study.variants for key in variant.levels)
        varied = series(keys, 12) or "the settings"
        yield (
            f"A search tried {plural(count, 'configuration')} of {varied}."
            " Its finalists and the baseline were then trained on fresh seeds, and only those "
            "runs are reported."
        )


def _variants(findings: Findings, *, alike: bool) -> Iterator[str]:
    """`alike` says that every dataset has the same ones."""
    study, rows = findings.study, [each.variant for each in in_order(findings)]
    if len(rows) < 2 or not alike:
        return
    if len(study.factors) > 1:
        told = []
        for variant in rows:
            if len(added := additions(study, variant)) == 1:
                ((factor, level),) = added
                if text := _phrase(changes(study, rows[0], variant)):
                    told.append(f"for {factor}, “{level}” has {text}")
        yield f"We compared {len(rows):,} combinations of the factors {series(study.factors, 12)}."
        if told:
            yield f"Compared with each factor's first level: {listing(told, MOST_VARIANTS, '; ')}."
    elif texts := change_texts(findings):
        told = [f"“{name}” has {text}" for name, text in texts.items()]
        yield f"Compared with the baseline, {listing(told, MOST_VARIANTS, '; ')}."
    else:
        others = (f"“{each.name}”" for each in rows if each.name != study.baseline)
        yield f"We compared {series(others, MOST_VARIANTS)} with the baseline “{study.baseline}”."


def _seeds(parts: Sequence[Findings]) -> Iterator[str]:
    study, standings = parts[0].study, [s for each in parts for s in each.standings]
    counts = [len({trial.seed for trial in each.trials}) for each in standings] or [0]
    used = f"{min(counts)} to " * (min(counts) < max(counts)) + plural(max(counts), "seed")
    yield f"Each variant was trained with {used}{' on every fold' * bool(study.folds)}."
    if study.max_seeds:
        limit = f"a limit of {study.hours:g} hours" if study.hours else f"{study.max_seeds} seeds"
        comparison = "its planned comparison" if study.in_hindsight else "its comparison"
        yield (
            f"After the first {parts[0].grid.looks[0]}, seeds were added one at a time until "
            f"{comparison} with the baseline was settled or not worth pursuing, up to {limit}."
        )
    if lost := sum(each.lost for each in standings):
        yield f"{plural(lost, 'run')} ended without a score, and only the others are compared."
    if any(each.unfinished for each in parts):
        yield "The study is not finished."


def _statistics(parts: Sequence[Findings]) -> Iterator[str]:
    findings, study = parts[0], parts[0].study
    metric, compared = study.declared(study.metric), [c for f in parts for c in f.comparisons]
    where = " on the held-out fold" if study.folds else " on the validation split"
    views = f", averaged over {len(study.views) + 1} shifted or mirrored views of the images"
    lower = ", where lower is better" * (study.better == "lower")
    if not compared:
        return
    yield (
        f"Variants were compared by {findings.label}{where * metric.validation}"
        f"{views * bool(findings.views)}{lower}."
    )
    if not any(each.judged for each in compared):
        yield "The models learned too little to be compared, so no difference is established."
    elif any(isfinite(each.low) for each in compared):
        yield from _intervals(parts)
        yield (
            "A variant counts as better or worse if its interval excludes zero, and as equivalent "
            f"if the interval lies within ±{findings.amount(findings.grid.margin)}."
        )
    else:
        yield "The runs are too few or too alike for intervals, so no difference is established."
    for guard in (guard.metric for guard in findings.guards):
        yield (
            f"To be chosen, a variant also had to stay within {1 - (guard.keep or 0):.0%} of the "
            f"baseline's {guard.label}, and not be clearly worse on it."
        )
    yield afterthought(study)
    if any(f"test/{study.metric}" in t.metrics for each in parts for t in each.study.trials):
        yield "Test scores were withheld until the best variant had been chosen."


def _intervals(parts: Sequence[Findings]) -> Iterator[str]:
    findings, compared = parts[0], [c for each in parts for c in each.comparisons]
    shared = ", with variances moderated across comparisons" * (len(findings.comparisons) > 1)
    yield f"Differences from the baseline are paired by seed, and have 95% t intervals{shared}."
    scopes = [f"the {len(compared)} comparisons"] * (len(compared) > 1)
    scopes += ["every number of seeds at which the study could stop"] * (
        len(findings.grid.looks) > 1
    )
    if scopes:
        yield f"The intervals hold simultaneously over {' and '.join(scopes)}."
    if findings.study.folds:
        yield "They allow for the training images that folds share, as Nadeau and Bengio propose."
    elif any(each.image_half_width is not None for each in compared):
        yield (
            f"They also cover the choice of validation images, by {REPLICATES} balanced "
            "reweightings of those images."
        )
    else:
        yield "They cover the choice of seeds, and not that of the data."


def software(study: Study) -> str:
    """Empty for results that were read from a file."""
    names = [f"{SPELLINGS.get(name, name)} {version}" for name, version in study.libraries.items()]
    names.append(f"detector-orchestrator {study.code_version}")
    return series(names, len(names)) if study.trainer else ""


def _computing(parts: Sequence[Findings]) -> Iterator[str]:
    study, trials = parts[0].study, [t for each in parts for t in each.study.counted]
    if tools := software(study):
        # What precedes the colon is the machine's address.
        machine = study.hardware.rpartition(": ")[2]
        devices = list(dict.fromkeys(trial.device for trial in trials if trial.device))
        if any(device not in machine for device in devices):  # Some were trained earlier.
            machine = series(devices)
        seconds = sum(trial.seconds for trial in trials)
        took = f", and took {duration(seconds)} in all" * (seconds >= 1)
        yield f"The runs used {tools}{f' on {machine}' if machine else ''}{took}."
