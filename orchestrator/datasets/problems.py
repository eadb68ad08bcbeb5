"""What the audit found, by file and line."""

from collections.abc import Sequence
from typing import NamedTuple

from nets.errors import InputError

ERRORS_SHOWN = 10


class Problem(NamedTuple):
    """A flaw that was repaired or can be lived with. Anything worse is an `InputError`."""

    kind: str
    file: str
    line: int | None
    message: str


def place(file: str, line: int | None) -> str:
    return f"{file}, line {line}" if line else file


def raise_all(errors: Sequence[object]) -> None:
    """Report many files' errors together, so that they can be fixed in one pass."""
    if errors:
        lines = [str(error) for error in errors[:ERRORS_SHOWN]]
        if len(errors) > ERRORS_SHOWN:
            lines.append(f"... and {len(errors) - ERRORS_SHOWN} more.")
        raise InputError("\n".join(lines))
