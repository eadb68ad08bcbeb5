"""The content of a model file in official YOLOv7's format. Importing this does not import PyTorch.

Only the file's form is checked here. `nets.models.official` knows what its layers mean.
"""

import ast
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError

from nets.errors import InputError, suggest

MAX_LAYERS, MAX_REPEATS, MAX_ANCHORS, MAX_OUTPUTS, MAX_MULTIPLE = 1000, 100, 16, 8, 8
MAX_ARGS_LENGTH = 300
KEYS = ("nc", "ch", "depth_multiple", "width_multiple", "anchors", "backbone", "head")
HEADS = ("Detect", "IDetect")
AUXILIARY_HEAD = "IAuxDetect"
IMAGE_NUMBER = -1

Multiple = Annotated[float, Field(gt=0, le=MAX_MULTIPLE)]
AnchorCount = Annotated[int, Field(ge=1, le=MAX_ANCHORS)]
AnchorRow = Annotated[
    tuple[Annotated[float, Field(gt=0, le=1e5)], ...],
    Field(min_length=2, max_length=2 * MAX_ANCHORS),
]
_ANCHORS: TypeAdapter = TypeAdapter(AnchorCount | tuple[AnchorRow, ...])


class _Content(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Layer(_Content):
    number: int
    sources: Annotated[tuple[int, ...], Field(min_length=1)]
    """The numbers of the layers that it reads."""
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)]
    """Before the depth multiple."""
    module: str
    args: tuple[JsonValue, ...]


class ModelFile(_Content):
    name: str
    """For messages. It is not part of the digest."""
    depth_multiple: Multiple
    width_multiple: Multiple
    layers: Annotated[tuple[Layer, ...], Field(max_length=MAX_LAYERS)]
    head: Layer
    anchors: AnchorCount | tuple[AnchorRow, ...]
    """For each output, its anchors' widths and heights in turn. Or how many each output has."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"name"}).encode()).hexdigest()[:20]

    def refusal(self, layer: Layer, problem: str) -> InputError:
        return InputError(f"{locate(self.name, layer.number, layer.module)}: {problem}")


def locate(file: str, number: int, module: str) -> str:
    return f"{file}, layer {number} ({module})"


def layer_place(number: int) -> str:
    """Numbers past the limit are for the layers of starting weights that the model lacks."""
    return f"layer.{number}" if number < MAX_LAYERS else f"layer.{number - MAX_LAYERS}_of_weights"


def parse_model_file(content: Any, source: str) -> ModelFile:
    """`content` is the parsed YAML of the file at `source`."""
    if not isinstance(content, dict) or not {"backbone", "head"} <= content.keys():
        raise InputError(
            f"{source} is not a model file in YOLOv7's format, which has the keys anchors, "
            "backbone and head."
        )
    for key in content:
        if key == "scales":
            raise InputError(f"{source} is in Ultralytics' format. Only YOLOv7's can be read.")
        if key not in KEYS:
            raise InputError(f"{source}: unknown key '{key}'. {suggest(key, KEYS)}")
    if content.get("ch", 3) != 3:
        raise InputError(f"{source}: ch is {content['ch']}, but images have 3 channels. Remove it.")
    sections = [content[key] or [] for key in ("backbone", "head")]
    count = sum(len(each) for each in sections if isinstance(each, list))
    if not all(isinstance(each, list) for each in sections) or not 2 <= count <= MAX_LAYERS:
        raise InputError(
            f"{source}: backbone and head must be lists, with 2 to {MAX_LAYERS} layers in all."
        )
    rows = enumerate(sections[0] + sections[1])
    *layers, head = (_layer(row, number, source) for number, row in rows)
    where = locate(source, head.number, head.module)
    _check_head(head, where)
    anchors = content.get("anchors") if head.args[1] == "anchors" else head.args[1]
    return ModelFile(
        name=PurePath(source).name,
        depth_multiple=_multiple(content, "depth_multiple", source),
        width_multiple=_multiple(content, "width_multiple", source),
        layers=tuple(layers),
        head=head.model_copy(update={"args": ()}),
        anchors=_anchors(anchors, len(head.sources), where),
    )


def _layer(row: Any, number: int, source: str) -> Layer:
    if not (isinstance(row, list) and list(map(type, row[2:])) == [str, list]):
        raise InputError(
            f"{source}, layer {number}: {shown(row)} is not a layer. Write it as "
            "[from, repeats, module, [args]], and check its commas and brackets."
        )
    sources, repeats, module, args = row
    where = locate(source, number, module[:60])
    if not re.fullmatch(r"[\w.]{1,60}", module):
        raise InputError(f"{where}: the module must be a plain name, since nothing is evaluated.")
    if type(repeats) is not int or not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"{where}: it repeats {shown(repeats)} times. Give 1 to {MAX_REPEATS}.")
    sources = sources if isinstance(sources, list) and sources else [sources]
    return Layer(
        number=number,
        sources=tuple(_sources(sources, number, where)),
        repeats=repeats,
        module=module,
        args=_arguments(args, where),
    )


def _sources(given: list, number: int, where: str) -> Iterable[int]:
    for source in given:
        if type(source) is not int or not -max(number, 1) <= source < number:
            raise InputError(
                f"{where}: it reads {shown(source)}, which is not an earlier layer. Give a layer's "
                "number, or count back from -1. Inserting a layer moves the numbers after it."
            )
        yield source if source >= 0 else number + source


def _arguments(args: list, where: str) -> tuple[JsonValue, ...]:
    try:
        if len(json.dumps(args)) <= MAX_ARGS_LENGTH:
            return tuple(json.loads(json.dumps([*map(_literal, args)], allow_nan=False)))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{where}: its args {shown(args)} must be finite numbers, text and lists, of at most "
        f"{MAX_ARGS_LENGTH} characters in all."
    )


def _literal(value: Any) -> Any:
    """YAML reads `None` and `"(5, 9)"` as text. Text that is no Python literal stays text."""
    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        return value


def _check_head(head: Layer, where: str) -> None:
    if head.module == AUXILIARY_HEAD:
        raise InputError(
            f"{where}: auxiliary heads are not trained. Use the model's file in cfg/deploy, which "
            "is the same network without them. In a file of your own, write IDetect, keep the "
            "first half of its sources, and delete the layers that fed the rest."
        )
    if head.module not in HEADS:
        raise InputError(
            f"{where}: the last layer must be Detect or IDetect. model.head chooses another head."
        )
    if len(head.args) != 2:
        raise InputError(f"{where}: its args are {shown(head.args)}. Write [nc, anchors].")
    if len(head.sources) > MAX_OUTPUTS:
        raise InputError(f"{where}: it reads more layers than the limit of {MAX_OUTPUTS}.")


def _multiple(content: dict, key: str, source: str) -> float:
    value = content.get(key, 1)
    if type(value) not in (int, float) or not 0 < value <= MAX_MULTIPLE:
        raise InputError(
            f"{source}: {key} is {shown(value)}. Give an unquoted number above 0, up to "
            f"{MAX_MULTIPLE}."
        )
    return value


def _anchors(given: Any, outputs: int, where: str) -> Any:
    try:
        anchors = _ANCHORS.validate_json(json.dumps(given, default=str), strict=True)
    except (ValidationError, TypeError):
        anchors = ()
    if isinstance(anchors, int):
        return anchors
    if len({len(row) for row in anchors}) != 1 or len(anchors[0]) % 2:
        raise InputError(
            f"{where}: anchors is {shown(given)}. Give a count up to {MAX_ANCHORS}, or rows of "
            "equal length that hold pairs of a width and a height, all above 0."
        )
    if len(anchors) != outputs:
        raise InputError(
            f"{where}: it reads {outputs} layers, and anchors has {len(anchors)} rows. Give a row "
            "for each, or write `anchors: 3` to have them fitted."
        )
    return anchors


def shown(value: object) -> str:
    text = repr(list(value) if isinstance(value, tuple) else value)
    return text if len(text) <= 80 else f"{text[:80]}…"
