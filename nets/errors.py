"""The one exception that means "the user can fix this", and what they may have meant."""

import math
import re
from collections.abc import Iterable
from itertools import count

LONG_NAME = 9
"""A name of this many characters may have two slips, and a shorter name one."""


class InputError(Exception):
    """Bad input. The message names the file, the place in it and the fix."""


def suggest(wrong: object, valid: Iterable[str]) -> str:
    """A sentence naming the valid name that was probably meant, or else all of them."""
    names = list(valid)
    near = nearest(str(wrong), names)
    return f"Did you mean '{near}'?" if near else f"Choose from: {', '.join(sorted(names))}."


def nearest(wrong: str, valid: Iterable[str], *, guess: bool = True) -> str | None:
    """The valid name that `wrong` is plausibly a slip for.

    Letter case and separators do not count, nor does the group that two dotted names share.
    Without `guess`, neither does a wrong letter or a short form, which may well be another word.
    """
    group, word = _split(wrong)
    names = {name: _split(name) for name in valid}
    for name, parts in names.items():
        if "".join(parts) == group + word:
            return name
    slips = {name: _slips(group, parts[0], guess) for name, parts in names.items()}
    if elsewhere := [name for name, parts in names.items() if parts[1] == word]:
        return min(elsewhere, key=slips.__getitem__)
    closest = min(slips.values(), default=math.inf)  # If no group is near, all are searched.
    words = {name: parts[1] for name, parts in names.items() if slips[name] == closest}
    slips = {name: _slips(word, other, guess) for name, other in words.items()}
    if (fewest := min(slips.values(), default=math.inf)) < math.inf:
        found = [name for name in words if slips[name] == fewest]
        return found[0] if len(found) <= 2 else None  # As near to many, it is one more of a family.
    # A short or long form, such as `val` and `validation`, if no other name starts that way.
    stems = [word, *(other for other in words.values() if word.startswith(other))]
    starts = tuple(stem for stem in stems if guess and len(stem) > 2)
    found = [name for name, other in words.items() if other.startswith(starts)]
    return found[0] if len(found) == 1 else None


def _split(name: str) -> tuple[str, str]:
    """A dotted name's group and last word, without case or separators. `0.5` is one word."""
    *group, word = re.split(r"\.(?=[^\W\d])", name.casefold())
    return re.sub(r"[-_\s]", "", "".join(group)), re.sub(r"[-_\s]", "", word)


def _slips(typed: str, name: str, guess: bool) -> float:
    """Letters missing, added, swapped or wrong. Infinite if they are too many for the length."""
    longest = max(len(typed), len(name))
    # Acronyms and numbers with one other character, such as `ema` or `p7`, are other names.
    return _edits(typed, name, (longest > 2) + (longest >= LONG_NAME), guess and longest > 3)


def _edits(first: str, second: str, most: int, substitute: bool) -> float:
    if first == second:
        return 0
    if not most or abs(len(first) - len(second)) > most:
        return math.inf
    start = next(n for n in count() if first[n : n + 1] != second[n : n + 1])
    a, b = first[start:], second[start:]
    rests = [(a[1:], b), (a, b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    if substitute and not (a[:1] + b[:1]).isdigit():
        rests.append((a[1:], b[1:]))
    return 1 + min(_edits(*rest, most - 1, substitute) for rest in rests)


def suggest_kind(name: str, known: Iterable[str]) -> str:
    """As `suggest`. `mine.C2f` is a slip for the user's own `mine:C2f`, and not for a built-in."""
    module, _, last = name.rpartition(".")
    if module in ("", "nn", "torch.nn"):
        return suggest(name, known)
    return f"Did you mean '{module}:{last}'?"
