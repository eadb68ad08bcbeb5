"""The keys of the trainers that run a program."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, JsonValue, WithJsonSchema, model_validator

from nets.config import Section
from nets.errors import suggest
from orchestrator.study.settings import OpenSettings
from orchestrator.trainers.programs.program import as_text, placeholders

SUPPLIED = ("seed", "out", "settings", "data")
"""The placeholders that are no settings."""
_EPOCHS = re.compile(r"(.*\.)?((max|num|n|total|num_train)[_-])?epochs")


def _one_or_more(value: object) -> object:
    return (
        (value,) if isinstance(value, str) else tuple(value) if isinstance(value, list) else value
    )


def _arguments(run: object) -> object:
    if isinstance(run, str):
        raise ValueError('write it as a list, such as [python, train.py, --seed, "{seed}"]')
    return tuple(map(_argument, run)) if isinstance(run, list) else run


def _argument(value: Any) -> object:
    """Without quotes, YAML reads `{seed}` as a map, and `3` as a number."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return as_text(value) if isinstance(value, int | float) else value


class ProgramOptions(Section):
    python: str | None = None
    """The interpreter that runs the program. By default, the one that runs the sweep."""
    code: Annotated[tuple[str, ...] | None, BeforeValidator(_one_or_more)] = None
    """The files, folders and patterns whose edits retrain, in place of those that are found."""


class ProgramSettings(OpenSettings):
    trainer: ProgramOptions = ProgramOptions()

    @classmethod
    def idle_keys(cls, variants: Sequence[Self]) -> dict[str, str]:
        return {}

    def values(self) -> dict[str, JsonValue]:
        """The user's settings, and under dotted names the entries of those that are maps."""
        found, pending = {}, list(self.given.items())
        while pending:
            name, value = pending.pop(0)
            found[name] = value
            if isinstance(value, dict):
                pending += [(f"{name}.{key}", entry) for key, entry in value.items()]
        return found

    def length(self) -> int:
        """Its epochs, if a setting is plainly that, or else 0."""
        found = [value for name, value in self.values().items() if _EPOCHS.fullmatch(name)]
        return max(found[0], 0) if len(found) == 1 and type(found[0]) is int else 0


class CommandOptions(ProgramOptions):
    run: Annotated[
        tuple[str, ...], BeforeValidator(_arguments), WithJsonSchema({"type": "array"})
    ] = ()
    """The program and its arguments, with placeholders. No shell reads them."""


class CommandSettings(ProgramSettings):
    trainer: CommandOptions = CommandOptions()

    @classmethod
    def wants_data(cls, keys: Mapping[str, Any]) -> bool:
        run = keys.get("trainer.run")
        texts = [str(_argument(each)) for each in run] if isinstance(run, list) else []
        return super().wants_data(keys) or "data" in placeholders(texts)

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        if not self.trainer.run:
            raise ValueError("trainer.run is missing. Give the program and its arguments as a list")
        used, values = placeholders(self.trainer.run), self.values()
        for name in (name for name in SUPPLIED if name in values):
            raise ValueError(f"the setting '{name}' hides the placeholder {{{name}}}. Rename it")
        for name in (name for name in used if name not in values and name not in SUPPLIED):
            raise ValueError(
                f"trainer.run: {{{name}}} has no value. Give it one under settings, or write "
                f"{{{{{name}}}}} for the text itself. {suggest(name, [*values, *SUPPLIED])}"
            )
        if "seed" not in used:
            raise ValueError(
                "trainer.run: the seed reaches no placeholder, so all seeds would be the same run. "
                'Pass "{seed}" to the program'
            )
        if "out" not in used:
            raise ValueError('trainer.run: pass "{out}", where the program writes metrics.jsonl')
        return self

    def reaching(self) -> dict[str, JsonValue]:
        """The values that the program is given."""
        used = placeholders(self.trainer.run)
        return {k: v for k, v in self.values().items() if k in used or "settings" in used}

    @classmethod
    def idle_keys(cls, variants: Sequence[Self]) -> dict[str, str]:
        """Without a placeholder, a setting may still say how many epochs the program trains."""
        reaching = {name for each in variants for name in each.reaching()}
        names = {name for each in variants for name in each.values()}
        idle = {
            name
            for name in names
            if not any(f"{name}.".startswith(f"{r}.") or r.startswith(f"{name}.") for r in reaching)
        }
        fixed = {n for n in idle if len({as_text(each.values().get(n)) for each in variants}) == 1}
        advice = 'It reaches no placeholder: put "{{{}}}" in trainer.run, or remove it'
        return {n: advice.format(n) for n in idle if not (n in fixed and _EPOCHS.fullmatch(n))}


class FunctionOptions(ProgramOptions):
    call: str = ""
    """The function that trains, as `package.module:name`."""


class FunctionSettings(ProgramSettings):
    trainer: FunctionOptions = FunctionOptions()

    @model_validator(mode="after")
    def _check_call(self) -> Self:
        if not re.fullmatch(r"[\w.-]+(?<!\.py):[\w.]+", self.trainer.call):
            raise ValueError(
                f"trainer.call: '{self.trainer.call}' names no function. Write module:name, such "
                "as train:main for main() in train.py"
            )
        return self
