"""Pydantic's errors, as one sentence about the key that the user wrote."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from nets.errors import suggest

Model = TypeVar("Model", bound=BaseModel)
LONGEST_SHOWN = 100
_KINDS = {
    "bool_type": "true or false",
    "int_type": "a whole number, without quotes",
    "float_type": "a number, such as 0.01 or 1e-3, without quotes",
    "string_type": "text, in quotes if it looks like a number",
    "list_type": "a list, written [a, b]",
    "tuple_type": "a list, written [a, b]",
    "dict_type": "a map, written {key: value}",
    "model_type": "a map, written {key: value}",
}


def strictly(model: type[Model], values: Any) -> Model:
    # As JSON, strict mode takes lists for tuples, but neither `true` nor "3" for a number.
    return model.model_validate_json(json.dumps(values, default=str), strict=True)


def explain(model: type[BaseModel], values: Any, faults: Sequence[ErrorDetails]) -> tuple[str, str]:
    """The dotted path of the first fault in `values`, and what to do about it."""
    located = [(_path(values, fault), fault) for fault in faults]
    first = located[0][0]
    # A union fails once per member. The deepest fault is in the member that the user meant.
    path = max((path for path, _ in located if path[: len(first)] == first), key=len)
    for other, fault in located:
        # A mistyped key also leaves the right one missing.
        if fault["type"] == "extra_forbidden" and other[:-1] == path[:-1]:
            names = _owner(model, other).model_fields
            return ".".join(other), f"unknown key. {suggest(other[-1], names)}"
    return ".".join(path), _rule([fault for other, fault in located if other == path])


def _path(values: Any, fault: ErrorDetails) -> list[str]:
    """Pydantic's location, less the labels that it adds for union members."""
    steps = []
    for step in fault["loc"]:
        present = range(len(values)) if isinstance(values, list) else values
        if isinstance(present, range | dict) and step in present:
            values = values[step]
            steps.append(str(step))
    return [*steps, str(fault["loc"][-1])] if fault["type"] == "missing" else steps


def _owner(model: type[BaseModel], path: Sequence[str]) -> type[BaseModel]:
    for step in path[:-1]:
        if field := model.model_fields.get(step):
            model = next(_models(field.annotation), model)
    return model


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _rule(faults: Sequence[ErrorDetails]) -> str:
    """`faults` are those of one value: one for each form that it may take."""
    fault = faults[0]
    value, kind = fault["input"], fault["type"]
    shown = json.dumps(value, ensure_ascii=False)
    shown = shown if len(shown) <= LONGEST_SHOWN else f"{shown[:LONGEST_SHOWN]}…"
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "value_error":
        message = str(fault["ctx"]["error"])
        return message if message.endswith((".", "?")) else f"{message}."
    if kind == "literal_error" and len(faults) == 1:
        choices = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        fix = "Remove the quotes." if value in choices else suggest(value, choices)
        return f"{shown} is not allowed. {fix}"
    forms = dict.fromkeys(
        _KINDS.get(each["type"], each["msg"].removeprefix("Input should be ")) for each in faults
    )
    shown = "an empty value" if value is None else shown
    return f"{shown} is not allowed. It must be {', or '.join(forms)}."
