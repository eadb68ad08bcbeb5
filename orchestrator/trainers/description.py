"""How a trainer puts a variant into words, for a paper's methods.

A description is made from the stored record alone, without PyTorch or the user's code.
"""

import json
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

from orchestrator.confidential import masked
from orchestrator.study.record import Study, Variant
from orchestrator.trainers import KINDS


class Description:
    """That of a trainer which says no more than its settings."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.settings: dict[str, Any] = dict(variant.settings)
        self.start = variant.initialisation.partition(": ")[0]
        """Such as "from scratch", without the account of what was loaded."""

    def subject(self) -> str:
        """What is trained, in a few words, such as "YOLOv7-tiny at width 0.25"."""
        return ""

    def training(self) -> Iterable[str]:
        """Sentences on the model and its schedule."""
        return ()

    def parts(self) -> list[str]:
        """What it has and another variant may simply lack, such as an attention module."""
        return []

    def choice(self, key: str, value: Any) -> str:
        """A setting as a noun phrase. It may be empty."""
        if key == "data.fraction":
            return f"{100 * value:g}% of the training images"
        if key == "data.equal_updates":
            return "as many updates as on all the images" if value else ""
        return masked(f"{key} = {value_text(value)}")

    def unset(self, key: str) -> str:
        """What it means that another variant has this setting, and this one does not."""
        return "all the training images" if key == "data.fraction" else ""

    def differing(self, before: "Description") -> list[str]:
        """The keys that `changes` names."""
        theirs = before.settings
        return [k for k, value in self.settings.items() if k not in theirs or theirs[k] != value]

    def changes(self, before: "Description") -> list[str]:
        """Noun phrases for what sets it apart from another variant of its trainer."""
        own, theirs = self.parts(), before.parts()
        phrases = [part for part in own if part not in theirs]
        phrases += [self.choice(key, self.settings[key]) for key in self.differing(before)]
        phrases += [self.unset(key) for key in before.settings if key not in self.settings]
        phrases += [_without(part) for part in theirs if part not in own]
        return list(dict.fromkeys(filter(None, phrases)))


def _without(part: str) -> str:
    return f"none of the {part}" if part[0].isdigit() else f"no {part.removeprefix('a ')}"


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe(study: Study, variant: Variant) -> Description:
    kind = KINDS.get(variant.trainer or study.trainer)
    return (resolve_name(kind.description) if kind and variant.settings else Description)(variant)


def changes(study: Study, before: Variant, variant: Variant) -> list[str]:
    """What `variant` has and `before` does not, as noun phrases."""
    own, theirs = describe(study, variant), describe(study, before)
    return own.changes(theirs) if type(own) is type(theirs) else [own.subject()]
