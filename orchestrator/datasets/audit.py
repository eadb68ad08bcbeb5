"""What the audit says about each split, and how it looks in a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.datasets.parts import Part, grouped
from orchestrator.datasets.problems import place

COCO_SIZES = {"small": 0, "medium": 32**2, "large": 96**2}
PROBLEMS_PER_KIND = 5


def describe(part: Part) -> dict[str, Any]:
    truth = part.truth
    areas = (truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1)
    per_class = np.bincount(truth.labels, minlength=len(truth.classes))
    per_size, _ = np.histogram(areas, [*COCO_SIZES.values(), np.inf])
    sides = np.percentile(np.sqrt(areas), [0, 50, 100]).round(1).tolist() if len(areas) else []
    return {
        "images": len(part),
        "boxes": len(areas),
        "background": len(part) - len(np.unique(truth.image)),
        "crowd": int(truth.crowd.sum()),
        "classes": dict(zip(truth.classes, per_class.tolist(), strict=True)),
        "sizes": dict(zip(COCO_SIZES, per_size.tolist(), strict=True)),
        "side_px": dict(zip(("min", "median", "max"), sides, strict=False)),
        "digest": part.digest,
    }


def describe_folds(sizes: Sequence[int]) -> str:
    each = " to ".join(map(str, dict.fromkeys([min(sizes), max(sizes)])))
    return f"Dealt {sum(sizes)} images into {len(sizes)} folds of {each}"


def absent_classes(splits: Mapping[str, Part], where: str = "") -> list[str]:
    """Notes on classes that can be learnt but not scored, or the reverse."""
    if not {"train", "val"} <= splits.keys():
        return []
    notes = []
    for lacking, other in (("train", "val"), ("val", "train")):
        truth = splits[lacking].truth
        if len(labels := np.setdiff1d(splits[other].truth.labels, truth.labels)):
            names = ", ".join(truth.classes[label] for label in labels)
            notes.append(f"Classes with boxes in {other} but none in {lacking}{where}: {names}.")
    return notes


def print_audit(audit: dict[str, Any], console: Console, every_problem: bool = False) -> None:
    def say(text: str) -> None:
        console.print(Text(text), soft_wrap=True)

    given = " + ".join(f"{count} {split}" for split, count in audit["splits_given"].items())
    say(f"{audit['source']} ({audit['format']})")
    say(
        f"Images: {audit['images']} ({given or 'no split'}). Boxes: {audit['boxes']}. "
        f"Classes: {len(audit['classes'])}."
    )
    console.print(_counts(audit))
    by_kind = grouped(audit["problems"], lambda problem: problem["kind"])
    for kind, problems in sorted(by_kind.items()):
        say(f"{kind} ({len(problems)})")
        shown = problems if every_problem else problems[:PROBLEMS_PER_KIND]
        for problem in shown:
            line = f"  {place(problem['file'], problem['line'])}: {problem['message']}"
            say(line.replace(f" {audit['source']}/", " "))
        if len(shown) < len(problems):
            say("  ... --all lists the rest")
    if not by_kind:
        say("No problems found.")
    for note in audit["notes"]:
        say(note)


def _counts(audit: dict[str, Any]) -> Table:
    parts = audit["splits"] | audit["sets"]
    if folds := {f"fold {number}": fold["val"] for number, fold in enumerate(audit["folds"])}:
        parts = folds | {name: part for name, part in parts.items() if name not in ("train", "val")}
    table = Table("", box=box.SIMPLE_HEAD)
    for name in parts:
        table.add_column(Text(name), justify="right")

    def row(title: str, values: list[object]) -> None:
        table.add_row(Text(title), *map(str, values))

    for title, key in (("images", "images"), ("without boxes", "background"), ("boxes", "boxes")):
        row(title, [part[key] for part in parts.values()])
    if any(part["crowd"] for part in parts.values()):
        row("crowd or difficult", [part["crowd"] for part in parts.values()])
    for size in COCO_SIZES:
        row(f"  {size}", [part["sizes"][size] for part in parts.values()])
    row("median side, px", [part["side_px"].get("median", "") for part in parts.values()])
    table.add_section()
    for name in audit["classes"]:
        row(name, [part["classes"][name] for part in parts.values()])
    return table
