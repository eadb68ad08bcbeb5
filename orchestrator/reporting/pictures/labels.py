"""The labels that every model disputes: crops of the likeliest errors, and the whole list."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np
from PIL import Image as Pillow

from nets.evaluation import panels
from nets.evaluation.outcomes import NONE
from nets.evaluation.panels import FALSE, MISSED, Mark
from orchestrator.analysis.disputes import LIKELY, Dispute, Kind, capable, disputes
from orchestrator.reporting.exhibits import Picture, Table
from orchestrator.reporting.pictures.crops import Crop, crop_row
from orchestrator.reporting.pictures.sources import Sources

MOST_MODELS = 24
"""For each fold. More would add little, since all must agree."""
COLUMNS, SHOWN = 3, 6
LABEL, DETECTED = MISSED._replace(name="the label"), FALSE._replace(name="the models' box")
TITLES: dict[Kind, tuple[str, str]] = {
    "no label": ("Label missing?", "Every model finds an object where there is no label."),
    "no object": (
        "No object?",
        "No model notices anything here, though similar objects are found.",
    ),
    "other class": ("Wrong class?", "Every model gives these another class than their label."),
    "other box": ("Box misplaced?", "Every model puts the box in one other place."),
}
CORNERS = ("x1", "y1", "x2", "y2")


@dataclass(frozen=True)
class Disputed:
    models: int
    """That have a say on each image, at the least."""
    found: list[tuple[int, Dispute]]
    """Each with its fold, the most suspect first."""

    @property
    def likely(self) -> Counter[Kind]:
        return Counter(each.kind for _, each in self.found if each.suspicion >= LIKELY)


def disputed(sources: Sources) -> Disputed | None:
    """None unless each fold has two models that can judge."""
    in_turns = zip_longest(*(standing.finished for standing in sources.findings.ranked))
    trials = [trial for turn in in_turns for trial in turn if trial]
    counts, found = [], []
    for fold in range(len(sources.parts)):
        own = (sources.model(trial) for trial in trials if (trial.fold or 0) == fold)
        if len(models := capable(list(islice(filter(None, own), MOST_MODELS)))) < 2:
            return None
        counts.append(len(models))
        found += [(fold, each) for each in disputes(models)]
    found.sort(key=lambda each: -each[1].suspicion)
    return Disputed(min(counts), found) if counts else None


def disputes_table(sources: Sources, listed: Disputed) -> Table:
    rows = []
    for fold, each in listed.found:
        truth = sources.parts[fold].truth
        row = {"image": truth.names[each.image], "dispute": each.kind}
        row["suspicion"] = f"{each.suspicion:.3f}"
        if each.row != NONE:
            row["label_class"] = truth.classes[truth.labels[each.row]]
            row |= _corners("label", tuple(truth.boxes[each.row]))
        if each.box:
            row |= {"models_class": truth.classes[each.label], "models_score": f"{each.score:.3f}"}
            row |= _corners("models", each.box)
        rows.append(row)
    names = ["image", "dispute", "suspicion"]
    names += [f"{whose}_{part}" for whose in ("label", "models") for part in ("class", *CORNERS)]
    columns = {name: [row.get(name, "") for row in rows] for name in [*names, "models_score"]}
    return Table("disputed-labels", "", columns)


def _corners(whose: str, box: tuple[float, ...]) -> dict[str, str]:
    return {f"{whose}_{name}": f"{value:.1f}" for name, value in zip(CORNERS, box, strict=True)}


def disputes_picture(sources: Sources, listed: Disputed, kind: Kind) -> Picture | None:
    count, (title, caption) = listed.likely[kind], TITLES[kind]
    own = [(fold, each) for fold, each in listed.found if each.kind == kind][: min(count, SHOWN)]
    crops = [_crop(sources, fold, each) for fold, each in own]

    def draw() -> Pillow.Image:
        strips = []
        for start in range(0, len(crops), COLUMNS):
            shown = crops[start : start + COLUMNS]
            names = [crop.name for crop in shown]
            strips += [crop_row(sources, shown, COLUMNS), panels.file_names(names, COLUMNS)]
        return panels.stack([*strips, panels.legend([mark.line for mark in crops[0].marks])])

    if not crops or not (path := sources.drawn("labels", crops, draw)):
        return None
    return Picture(
        name=f"labels-{kind.replace(' ', '-')}",
        title=f"{title} {count:,} to check",
        image=path,
        caption=caption + f" The likeliest {SHOWN} are shown." * (count > SHOWN),
        wide=False,
    )


def _crop(sources: Sources, fold: int, dispute: Dispute) -> Crop:
    truth, marks = sources.parts[fold].truth, []
    if dispute.box:
        tag = f"{truth.classes[dispute.label]} {dispute.score:.2f}"
        marks.append(Mark(dispute.box, DETECTED, tag))
    if dispute.row != NONE:
        box = tuple(truth.boxes[dispute.row].tolist())
        marks.append(Mark(box, LABEL, truth.classes[truth.labels[dispute.row]]))
    corners = np.reshape([mark.box for mark in marks], (-1, 2))
    return Crop.of(sources, fold, dispute.image, (*corners.min(0), *corners.max(0)), marks)
