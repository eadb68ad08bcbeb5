"""Reading users' YAML: version 1.2, no tags evaluated, no repeated keys."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from nets.errors import InputError

MAX_BYTES = 1 << 20


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem).split(" with value")[0]
        if "duplicate key" in problem:
            problem += ". Keep one of the two"
        elif "'\\t'" in problem:
            problem = "YAML does not allow a tab here. Use spaces"
        raise InputError(f"{source}{line}: {problem}.") from None
    except (YAMLError, RecursionError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{source}: not readable as UTF-8 YAML ({reason}).") from None


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of 1 MiB for a YAML file.")
        return parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
