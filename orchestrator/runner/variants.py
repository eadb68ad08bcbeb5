"""The configurations that are checked before anything trains."""

import json
from contextlib import suppress

from pydantic import JsonValue

from nets.errors import InputError
from orchestrator.trainers.contract import Configuration, Trainer


def grid(trainer: Trainer) -> list[Configuration]:
    """The variants that are fixed in advance, the baseline first."""
    found: dict[str, Configuration] = {}
    for name, levels in trainer.plan.grid().items():
        configuration = trainer.describe(name, levels)
        if (twin := found.setdefault(configuration.key, configuration)) is not configuration:
            raise InputError(
                f"{trainer.plan.origin}: variants '{twin.record.name}' and '{name}' resolve to the "
                "same trial. Change or remove one of them."
            )
    return list(found.values())


def extremes(trainer: Trainer) -> list[Configuration]:
    """A search's extreme points. A mistyped choice or bound is refused here.

    Values that are impossible only together are not a mistake: the search skips them.
    """
    plan, found = trainer.plan, []
    untried = [(name, value) for name, values in plan.options().items() for value in values]
    for levels in plan.extremes():
        with suppress(InputError):
            found.append(trainer.describe(json.dumps(levels), levels))
            used = {*plan.factors, *plan.variables(levels), *filter(plan.is_key, levels)}
            untried = [(n, value) for n, value in untried if n not in used or levels[n] != value]
    return found + [_using(trainer, name, value) for name, value in untried]


def _using(trainer: Trainer, name: str, value: JsonValue) -> Configuration:
    errors = []
    for levels in trainer.plan.nearest(name, value):
        try:
            return trainer.describe(f"{name}={value}", levels)
        except InputError as error:
            errors.append(error)
    raise errors[0]
