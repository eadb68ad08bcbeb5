"""What a trial runs: an argument list with placeholders."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w./-]*\})\}|(?<!\$)\{([^\W\d][\w./-]*)\}")
"""`{name}`, or `{{name}}` for that text itself. `${name}` is a shell's, and stays."""


@dataclass(frozen=True, kw_only=True)
class Program:
    """Its placeholders are `{seed}`, `{out}`, `{settings}`, `{data}` and the names in `values`.

    A trainer may also use `{python}`, `{runner}`, `{scratch}` for a folder that is deleted
    afterwards, and `{libraries}` for the released packages that the code imports, with commas.
    """

    arguments: Sequence[str]
    values: Mapping[str, JsonValue] = field(default_factory=dict)
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    """What the file `{settings}` holds."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to set. Their values may have placeholders."""
    runner: Path | None = None
    """A script or package of ours that imports nothing else of ours. It is not in the identity."""
    version: str = ""
    """Stands for the runner in the identity. Change it when the runner computes something else."""
    imports: Sequence[str] = ()
    """Modules that it imports, besides those that its arguments lead to."""
    folders: Sequence[Path] = ()
    """Where to look for modules last."""
    audited: Sequence[str] = ()
    """Releases that users often edit where they are installed, which makes them their own."""
    ignored: Sequence[Path] = ()
    """Folders whose files never count."""
    guess: bool = True
    """Whether a text in one of its files is taken for the name of another that it reads."""
    epochs: int = 0
    """0 if it is unknown."""
    advice: str = ""
    """For a user whose program reported no metrics."""

    def uses(self, name: str) -> bool:
        return name in placeholders([*self.arguments, *self.environment.values()])


def placeholders(templates: Iterable[str]) -> list[str]:
    return [name for each in templates for _, name in _PLACEHOLDER.findall(each) if name]


def fill(template: str, values: Mapping[str, JsonValue]) -> str:
    """In one pass, so that braces in a value stay as they are."""
    return _PLACEHOLDER.sub(lambda found: found[1] or as_text(values[found[2]]), template)


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
