"""A search's dimensions, and the `$name` variables through which factor levels use them."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import JsonValue

from nets.errors import InputError, suggest
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import Layer
from orchestrator.study.schema import Dimension
from orchestrator.study.settings import OpenSettings

_VARIABLE = re.compile(r"\$\w[\w.-]*")


def check_dimensions(file: StudyFile, space: Mapping[str, Dimension]) -> set[str]:
    """Every variable is both defined and used, and every `when` can be met. Returns them."""
    factors, used, schemas = file.factors, set[str](), file.schemas.values()
    # Outside a search, a `$` in a setting of the user's own is only text.
    is_text = not space and any(issubclass(schema, OpenSettings) for schema in schemas)
    for factor, levels in ({} if is_text else factors).items():
        for position, (level, keys) in enumerate(levels.items()):
            origin = f"{file.origin}, factors.{factor}.{level}"
            for name in (names := variables_in(keys)):
                if name not in space:
                    fix = suggest(name, space) if space else ""
                    raise InputError(f"{origin}: define ${name} in search.space. {fix}".strip())
                if position == 0:
                    raise InputError(
                        f"{origin}: the first level is the baseline, so it cannot use "
                        f"${name}. Put a level with fixed values first."
                    )
            used |= names
    choices: dict[str, Any] = {factor: list(levels) for factor, levels in factors.items()}
    for name, dimension in space.items():
        where = f"{file.origin}, search.space.{name}"
        if name in factors:
            raise InputError(f"{where}: a factor has this name too. Rename one of the two.")
        if "." not in name and name not in used and not any(s.accepts(name) for s in schemas):
            raise InputError(
                f"{where}: neither a key nor a variable that a level uses as ${name}. "
                + file.schema.suggest(name)
            )
        for other, values in dimension.when.items():
            if not choices.get(other):
                raise InputError(
                    f"{where}.when: '{other}' is not a factor or an earlier list of choices. "
                    + suggest(other, choices)
                )
            if wrong := [value for value in values if value not in choices[other]]:
                fix = suggest(wrong[0], map(str, choices[other]))
                if other in factors and not isinstance(wrong[0], str):
                    fix = "A level's name is text: put it in quotes."
                raise InputError(f"{where}.when: '{other}' is never {wrong[0]!r}. {fix}")
        if dimension.when and name in used:
            raise InputError(f"{where}: a variable is sampled when it is used. Remove 'when'.")
        choices[name] = dimension.choices
    return used


def typed(settings: Layer, name: str, dimension: Dimension) -> Dimension:
    """`{low: 0, high: 1}` is all of that range, and not its two ends, for a key that is real.

    A key of the user's own is real if its value in `settings` is.
    """
    field = settings.schema.known_keys().get(name)
    kind = field.annotation if field else type(settings.keys.get(name))
    if float not in (kind, *get_args(kind)) or dimension.low is None or dimension.high is None:
        return dimension
    return dimension.model_copy(update={"low": float(dimension.low), "high": float(dimension.high)})


def variables_in(value: Any) -> set[str]:
    if isinstance(value, str):
        return {value[1:]} if _VARIABLE.fullmatch(value) else set()
    items = (
        value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else []
    )
    return set().union(*map(variables_in, items))


def substitute(value: Any, variables: Mapping[str, JsonValue]) -> Any:
    if isinstance(value, Mapping):
        return {key: substitute(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, variables) for item in value]
    is_variable = isinstance(value, str) and value.startswith("$")
    return variables.get(value[1:], value) if is_variable else value
