"""The user's own Python files that a study names, so that they can travel with it."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.release import PACKAGES

_IMPORT_PATH = re.compile(r'"(\w+)[\w.]*:\w[\w.]*"')


def own_modules(*settings: object) -> list[Path]:
    """The current folder's modules and packages that `package.module:Class` values lead to."""
    pending = _IMPORT_PATH.findall(json.dumps(settings, ensure_ascii=False))
    seen, found = set(PACKAGES), []
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        path = Path.cwd() / name
        if path.with_suffix(".py").is_file():
            path = path.with_suffix(".py")
        if sources := [path] if path.suffix else list(path.rglob("*.py")):
            found.append(path)
            pending += [name for source in sources for name in imported(source)]
    return sorted(found)


def imported(source: Path) -> Iterator[str]:
    """The top-level name of each absolute import in a file."""
    try:
        tree = ast.parse(source.read_bytes())
    except SyntaxError:
        return  # Importing the file reports it, with the line.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
