"""Reading users' YAML: version 1.2, no tags evaluated, no repeated keys, bounded aliases."""

import json
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from nets.errors import InputError

MAX_BYTES = 1 << 20
"""For a file, and for its content with every alias written out."""
MAX_DEPTH = 32
_TOO_DEEP = f"nested over {MAX_DEPTH} levels deep, or an alias contains itself. Flatten it."
_FIXES = {
    "'\\t'": "YAML does not allow a tab here: use spaces.",
    "'`'": "Remove the Markdown backticks.",
    "escape": "Put text that has backslashes in single quotes.",
    "another document": "Remove the '---' line.",
    "alias": "Define it earlier with &name, or put the text in quotes.",
    "tag": "Remove the tag, or put the text in quotes.",
}


def parse_yaml(text: str | bytes, source: str, *, text_keys: bool = False) -> Any:
    """With `text_keys`, a key such as `1e-3`, `true` or `null` stays as it is spelt."""
    yaml = YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check(root, source, text_keys)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        raise InputError(_explain(error, source)) from None
    except ReaderError as error:
        raise InputError(f"{source}: {error.reason}. Save it as UTF-8 text.") from None
    except RecursionError:
        raise InputError(f"{source}: {_TOO_DEEP}") from None
    except (KeyError, ValueError) as error:  # An impossible date, or a tag that does not fit.
        raise InputError(f"{source}: cannot read a value ({error}). Put it in quotes.") from None


def read_yaml(path: Path, *, text_keys: bool = False) -> Any:
    return parse_yaml(read_limited(path), str(path), text_keys=text_keys)


def read_limited(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of 1 MiB for a YAML file.")
    return content


def as_yaml(values: Any, source: str) -> bytes:
    """Python values as a YAML file, in their order. Paths and NumPy's numbers are taken too."""
    try:
        text = json.dumps(values, default=_plain, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: {error}. Use text, numbers, lists and dicts.") from None
    file = BytesIO()
    YAML().dump(parse_yaml(text, source), file)
    return file.getvalue()


def _plain(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} cannot be written in a file")


def _explain(error: MarkedYAMLError, source: str) -> str:
    marks = [mark for mark in (error.context_mark, error.problem_mark) if mark]
    lines = " to ".join(dict.fromkeys(str(mark.line + 1) for mark in marks))
    problem = ", ".join(filter(None, [error.context, error.problem]))
    fix = next(
        (fix for sign, fix in _FIXES.items() if sign in problem),
        "Check the indentation, the brackets and the plain (not no-break) space after each colon, "
        "and put text that has ': ' in quotes.",
    )
    return f"{source}, line {lines}: {problem}. {fix}"


def _check(root: Node, source: str, text_keys: bool) -> None:
    """Visits each node once, before anything is built, so nested aliases cost nothing."""
    sizes: dict[int, int] = {}

    def size(node: Node, depth: int) -> int:
        if isinstance(node, ScalarNode):
            return len(node.value) + 1
        if id(node) not in sizes:
            where = f"{source}, line {node.start_mark.line + 1}"
            if depth > MAX_DEPTH:
                raise InputError(f"{where}: {_TOO_DEEP}")
            children = node.value
            if isinstance(node, MappingNode):
                _check_keys(node, source, text_keys)
                children = [child for pair in node.value for child in pair]
            sizes[id(node)] = 1 + sum(size(child, depth + 1) for child in children)
            if sizes[id(node)] > MAX_BYTES:
                raise InputError(f"{where}: its aliases expand past the limit of 1 MiB. Use fewer.")
        return sizes[id(node)]

    size(root, 0)


def _check_keys(mapping: MappingNode, source: str, text_keys: bool) -> None:
    """The parser's own check for repeats skips any map that has a `<<` merge."""
    seen = set()
    for index, (key, value) in enumerate(mapping.value):
        where = f"{source}, line {key.start_mark.line + 1}"
        if not isinstance(key, ScalarNode):
            raise InputError(f"{where}: a key cannot be a list or a map. Put it in quotes.")
        if key.value in seen:
            raise InputError(f"{where}: duplicate key '{key.value}'. Keep one of the two.")
        seen.add(key.value)
        if text_keys and key.value != "<<":
            text = ScalarNode("tag:yaml.org,2002:str", key.value, key.start_mark, key.end_mark)
            mapping.value[index] = text, value
