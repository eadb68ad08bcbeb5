"""Counts, lists and durations in plain English."""

from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], most: int = 4, joint: str = ", ") -> str:
    items = list(names)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return joint.join(items[:most]) + rest


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
