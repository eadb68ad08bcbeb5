"""The one exception that means "the user can fix this"."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message names the file, the place in it and the fix."""


def suggest(wrong: object, valid: Iterable[str]) -> str:
    """A sentence naming the nearest valid name, or all of them when none is near."""
    names = sorted(valid)
    near = get_close_matches(str(wrong).lower(), names, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(names)}."
