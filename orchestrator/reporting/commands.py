"""The command or Python call that ran a study, with other options."""

import ast
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress

Options = Mapping[str, int | float | None]
"""By their names in Python. None removes one, and a dotted name is a key to `set`."""


def with_options(command: str, options: Options) -> str:
    """Empty if `command` is neither a sweep's nor a call of `orchestrator.run`."""
    with suppress(ValueError, SyntaxError):
        if command.startswith("orchestrator.run("):
            return _call(command, options)
        if re.match(r"(python -m )?orchestrator[. ]sweep ", command):
            return _command(command, options)
    return ""


def _command(command: str, options: Options) -> str:
    words = shlex.split(command)
    end = words.index("--") if "--" in words else len(words)
    flags = {"--" + name.replace("_", "-"): name for name in options if "." not in name}
    kept, given = [], iter(words[:end])
    for word in given:
        if word in flags:
            next(given, None)
        elif word.partition("=")[0] not in flags:
            kept.append(word)
    for flag, name in flags.items():
        kept += [] if options[name] is None else [flag, f"{options[name]:g}"]
    for key in (name for name in options if "." in name):
        kept += ["--set", f"{key}={options[key]}"]
    return shlex.join([*kept, *words[end:]])


def _call(command: str, options: Options) -> str:
    """The text is parsed, and never run."""
    call = ast.parse(command, mode="eval").body
    if not isinstance(call, ast.Call):
        return ""
    given = {each.arg: each.value for each in call.keywords}
    for name, value in options.items():
        if "." not in name and value is None:
            given.pop(name, None)
        elif "." not in name:
            given[name] = ast.Constant(value)
        elif isinstance(keys := given.setdefault("set", ast.Dict([], [])), ast.Dict):
            keys.keys.append(ast.Constant(name))
            keys.values.append(ast.Constant(value))
        elif isinstance(keys, ast.List | ast.Tuple):
            keys.elts.append(ast.Constant(f"{name}={value}"))
    call.keywords = [ast.keyword(name, value) for name, value in given.items()]
    return ast.unparse(call)
