"""The audit for a terminal."""

from collections import Counter
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.datasets.problems import place

PROBLEMS_PER_KIND = 5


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
    shown: Counter[str] = Counter()
    for problem in sorted(audit["problems"], key=lambda problem: problem["kind"]):
        kind = problem["kind"]
        shown[kind] += 1
        if shown[kind] == 1:
            say(f"{kind} ({audit['problem_counts'][kind]})")
        if every_problem or shown[kind] <= PROBLEMS_PER_KIND:
            line = f"  {place(problem['file'], problem['line'])}: {problem['message']}"
            say(line.replace(f" {audit['source']}/", " "))
        elif shown[kind] == PROBLEMS_PER_KIND + 1:
            say("  ... --all lists the rest")
    if not shown:
        say("No problems found.")
    for note in audit["notes"]:
        say(note)


def _counts(audit: dict[str, Any]) -> Table:
    parts = audit["splits"] | audit["sets"]
    table = Table("", box=box.SIMPLE_HEAD)
    for name in parts:
        table.add_column(Text(name), justify="right")

    def row(title: str, values: list[object]) -> None:
        table.add_row(Text(title), *map(str, values))

    for title, key in (("images", "images"), ("without boxes", "background"), ("boxes", "boxes")):
        row(title, [part[key] for part in parts.values()])
    if any(part["crowd"] for part in parts.values()):
        row("crowd or difficult", [part["crowd"] for part in parts.values()])
    for size in ("small", "medium", "large"):
        row(f"  {size}", [part["sizes"][size] for part in parts.values()])
    row("median side, px", [part["side_px"].get("median", "") for part in parts.values()])
    table.add_section()
    for name in audit["classes"]:
        row(name, [part["classes"][name] for part in parts.values()])
    return table
