"""The cause of a verdict, in words."""

from collections.abc import Sequence

from orchestrator.analysis.causes import LOOSE, Cause
from orchestrator.analysis.explanation import Aspect, Difference, Explanation
from orchestrator.analysis.measures import Scale
from orchestrator.analysis.profiles import split_metric

POINTS = Scale(decimals=1)
MOST_NAMED = 4
ERRORS = {
    "classification": ("classification errors", "the right box with the wrong class"),
    "localisation": ("localisation errors", "the right class in a box that is off its object"),
    "both": ("boxes wrong in class and place", "the wrong class in a box that is off its object"),
    "duplicate": ("duplicate boxes", "a second box on an object that was already found"),
    "background": ("false boxes on the background", "a box where there is no object"),
    "missed": ("missed objects", "an object that no box comes near"),
}
"""Each kind's name in a sentence, and its meaning."""


def place_name(aspect: Aspect) -> str:
    wordings = {
        "size": "{} objects",
        "found": "the share of {} objects found",
        "class": "the class {}",
        "slice": "the slice {}",
        "iou": "AP at IoU {}",
    }
    if aspect.group == "error":
        return ERRORS[aspect.name][0]
    return wordings[aspect.group].format(aspect.name)


def cause_sentences(explanation: Explanation, causes: Sequence[Cause]) -> list[str]:
    """At most two: the first cause in full, and then either its place or the other causes."""
    if not causes:
        return []
    first, *others = causes
    own = _in_full(explanation, first)
    if not others:
        return own
    brief = [f"{each.variant} is {_verdict(each)} {_through(each)}" for each in others]
    if len(brief) > MOST_NAMED:
        brief[MOST_NAMED - 1 :] = [f"the report names {len(brief) - MOST_NAMED + 1} more causes"]
    return [own[0], f"{'; '.join(brief)}."]


def _verdict(cause: Cause) -> str:
    return "better" if cause.better else "worse"


def _missed_size(cause: Cause) -> Difference | None:
    return cause.objects if any(each.aspect.name == "missed" for each in cause.errors) else None


def _through(cause: Cause) -> str:
    if not cause.errors and cause.place:
        return f"above all on {place_name(cause.place.aspect)}"
    fewer, names = "fewer " * cause.better, []
    for each in cause.errors:
        if each.aspect == LOOSE:
            names.append("tighter localisation" if cause.better else "looser localisation")
        elif each.aspect.name == "missed" and (size := _missed_size(cause)):
            names.append(f"{fewer}missed {size.aspect.name} objects")
        else:
            names.append(fewer + place_name(each.aspect))
    return f"mainly through {' and '.join(names)}"


def _in_full(explanation: Explanation, cause: Cause) -> list[str]:
    study = explanation.findings.study
    whole = study.declared(split_metric(study)).label
    claim = f"{cause.variant} is {_verdict(cause)} {_through(cause)}"
    if not cause.errors and (place := cause.place):
        return [f"{claim}, where it scores {_against(place, _label(explanation, place))}."]
    costs = [
        f"loosely fitting boxes cost it {_against(each, f'points of {whole}')}"
        if each.aspect == LOOSE
        else f"{place_name(each.aspect) if len(cause.errors) > 1 else 'such errors'} cost it "
        + _against(each, "points of mAP50")
        for each in cause.errors
    ]
    sentences = [f"{claim}: {'; '.join(costs)}."]
    if size := _missed_size(cause):
        own, base = (f"{share:.0%}" for share in (size.value, size.value - size.difference))
        sentences.append(
            f"It finds {own} of the {size.aspect.name} objects, against {base} for the baseline."
        )
    elif place := cause.place:
        sentences.append(
            f"The {'gain' if cause.better else 'loss'} is largest on {place_name(place.aspect)}, "
            f"where it scores {_against(place, _label(explanation, place))}."
        )
    return sentences


def _label(explanation: Explanation, found: Difference) -> str:
    metric = "map50_95" if found.aspect.group == "size" else explanation.metric
    return explanation.findings.study.declared(metric).label


def _against(found: Difference, unit: str) -> str:
    own, baseline = POINTS.text(found.value), POINTS.text(found.value - found.difference)
    return f"{own} {unit}, against {baseline} for the baseline"
