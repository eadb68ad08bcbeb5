"""The objects that each variant gains and loses: their counts, and crops side by side."""

from dataclasses import dataclass
from math import isfinite

from PIL import Image as Pillow

from nets.evaluation import panels
from nets.evaluation.examples import marks
from nets.evaluation.outcomes import Outcomes
from nets.evaluation.panels import FALSE, HIT, MISSED
from orchestrator.analysis.findings import Standing
from orchestrator.analysis.objects import Changed, Changes, changes
from orchestrator.reporting.exhibits import Picture, Table
from orchestrator.reporting.pictures.crops import Crop, crop_row
from orchestrator.reporting.pictures.sources import Sources
from orchestrator.words import plural

MOST_SEEDS = 10
SHOWN = 4
"""Objects in each direction."""
COLUMNS = 4


@dataclass(frozen=True)
class Compared:
    name: str
    sides: list[list[list[Outcomes]]]
    """The baseline's models and the variant's, by fold and seed."""
    changes: Changes


def compare(sources: Sources, standing: Standing) -> Compared | None:
    """On the seeds whose trials have all left their detections."""
    by_seed = list(zip(*sources.pairs(standing), strict=True))[:MOST_SEEDS]
    models = [[[sources.model(trial) for trial in pair] for pair in seed] for seed in by_seed]
    whole = [
        [[model.confident for model in pair if model] for pair in seed]
        for seed in models
        if all(map(all, seed))
    ]
    if not whole:
        return None
    folds = list(zip(*whole, strict=True))
    sides = [[[pair[side] for pair in fold] for fold in folds] for side in (0, 1)]
    return Compared(standing.name, sides, changes(*sides))


def counts_table(compared: list[Compared], objects: int) -> Table:
    found = [each.changes for each in compared]
    return Table(
        name="objects-gained-and-lost",
        title="",
        columns={
            "Variant": [each.name for each in compared],
            "Gained": [f"{len(each.gained):,}" for each in found],
            "Lost": [f"{len(each.lost):,}" for each in found],
            "By chance, each way": [_chance(each) for each in found],
            "False boxes": [f"{each.false_boxes[1]:,.0f}" for each in found],
            "Baseline's false boxes": [f"{each.false_boxes[0]:,.0f}" for each in found],
            "Seeds": [str(each.seeds) for each in found],
        },
        caption=f"Out of {plural(objects, 'labelled object')}. “By chance” is what two variants "
        "that do not differ would gain, and lose, on average. The counts vary widely, so they are "
        "no verdict. False boxes are per seed: a lower threshold finds more objects at that price.",
    )


def _chance(found: Changes) -> str:
    return f"{found.chance:,.1f}" if isfinite(found.chance) else "needs 2 seeds"


def crops_picture(sources: Sources, compared: Compared) -> Picture | None:
    found = compared.changes
    if not found.gained and not found.lost:
        return None
    groups = [
        (
            f"{word} by {compared.name}: {plural(len(objects), 'object')}",
            [_pair(sources, compared, each) for each in objects[:SHOWN]],
        )
        for word, objects in (("Gained", found.gained), ("Lost", found.lost))
    ]

    def draw() -> Pillow.Image:
        strips = []
        for heading, pairs in groups:
            strips.append(panels.captions([heading], bold=True))
            for start in range(0, len(pairs), COLUMNS // 2):
                cells = [cell for pair in pairs[start : start + COLUMNS // 2] for cell in pair]
                crops, tallies = zip(*cells, strict=True)
                if not start:
                    names = ["baseline", compared.name] * (len(cells) // 2)
                    strips.append(panels.captions(names, COLUMNS))
                strips += [
                    crop_row(sources, crops, COLUMNS),
                    panels.captions(tallies, COLUMNS),
                    panels.file_names([crop.name for crop in crops[::2]], COLUMNS // 2),
                ]
            strips.append(panels.space())
        return panels.stack([*strips, panels.legend([HIT, MISSED, FALSE])])

    if not (path := sources.drawn("crops", [compared.name, groups], draw)):
        return None
    chance = "With one seed, any of them may be chance."
    if isfinite(found.chance):
        chance = f"Chance alone gives about {_chance(found)} each way."
    return Picture(
        name=f"objects-{compared.name}",
        title=f"{compared.name}: {len(found.gained):,} gained, {len(found.lost):,} lost",
        image=path,
        caption=f"The clearest cases, with the number of seeds that find each. {chance}",
        wide=False,
    )


def _pair(sources: Sources, compared: Compared, changed: Changed) -> list[tuple[Crop, str]]:
    """The baseline's crop and the variant's, each with its caption."""
    truth = sources.parts[changed.fold].truth
    image, box = int(truth.image[changed.row]), tuple(truth.boxes[changed.row].tolist())
    cells = []
    for side, count in zip(compared.sides, changed.found, strict=True):
        own = marks(side[changed.fold][changed.example], image, about=changed.row)
        crop = Crop.of(sources, changed.fold, image, box, own)
        cells.append((crop, f"found {count} of {compared.changes.seeds}"))
    return cells
