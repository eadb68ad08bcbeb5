"""What an article calls a study's model, its data and its variants."""

from collections.abc import Iterable
from pathlib import PurePath

from orchestrator.analysis.steps import additions
from orchestrator.study.record import Study, Variant
from orchestrator.trainers.description import describe
from orchestrator.words import series

PLAIN_NAMES = {"data", "dataset", "annotations", "labels", "images", "instances"}
"""A file or folder that is called so does not name its dataset."""


def is_off(level: str) -> bool:
    return level.casefold() in ("no", "none", "off", "false", "without", "base", "baseline", "0")


def is_on(level: str) -> bool:
    return level.casefold() in ("yes", "on", "true", "with", "1")


def baseline_of(study: Study) -> Variant | None:
    return next((variant for variant in study.variants if variant.name == study.baseline), None)


def subject(study: Study) -> str:
    """What the baseline really is, such as "YOLOv7-tiny at width 0.25 on 160-pixel images"."""
    return describe(study, variant).subject() if (variant := baseline_of(study)) else ""


def dataset_name(study: Study) -> str:
    """Never a path, which means nothing to a reader. Empty without a dataset."""
    if study.part_of:
        return study.name.removeprefix(f"{study.part_of}-")
    if study.dataset == "simulated":
        return "simulated SAR scenes"
    path = PurePath(study.dataset if study.trainer else "")
    is_file = path.suffix.lower() in (".yaml", ".yml", ".json", ".xml", ".csv")
    names = reversed(path.parent.parts if is_file else path.parts)
    return next((name for name in names if name.lower() not in {*PLAIN_NAMES, "/"}), "")


def on_data(study: Study) -> str:
    return f" on {name}" if (name := dataset_name(study)) else ""


def caption(study: Study, where: str = "", others: Iterable[Study] = ()) -> str:
    """It names the baseline, unless that differs in the `others` that the table also shows."""
    factors = [name for name, levels in study.factors.items() if len(levels) > 1]
    topic = f"Ablation of {series(factors, 6)}" if factors else "Results"
    topic = "The search's finalists" if study.search else topic
    name = subject(study)
    shared = name and all(subject(each) == name for each in others)
    model = f" The baseline is {name}." if shared else ""
    return f"{topic}{where or on_data(study)}.{model}"


def short_names(study: Study) -> dict[str, str]:
    """With crossed factors, a variant is called after what it adds, as in "simam + siou"."""

    def short(variant: Variant) -> str:
        added = additions(study, variant)
        parts = [
            factor if is_on(level) else level if levels.count(level) == 1 else f"{factor} {level}"
            for factor, level in added
        ]
        return " + ".join(parts) or ("baseline" if variant.name == study.baseline else "none")

    levels = [level for own in study.factors.values() for level in own[1:]]
    crossed = len(study.factors) > 1
    return {each.name: short(each) if crossed else each.name for each in study.variants}
