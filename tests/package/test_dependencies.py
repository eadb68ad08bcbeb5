"""Every package that is imported is declared, and none is there only through another."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PRODUCT, DEVELOPMENT = ["gan", "nets", "orchestrator"], ["benchmarks", "tests"]
IN_THE_USERS_INTERPRETER = ROOT / "orchestrator/trainers/ultralytics/program"


def imports(folders):
    """A file that imports each top-level module."""
    found = {}
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {each.name.partition(".")[0]: path for each in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found[node.module.partition(".")[0]] = path
        if path.is_relative_to(IN_THE_USERS_INTERPRETER) and found.get("ultralytics") == path:
            del found["ultralytics"]
    return found


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    providers, own = packages_distributions(), {*PRODUCT, *DEVELOPMENT, *sys.stdlib_module_names}
    for folders, extra in [(PRODUCT, "services"), (DEVELOPMENT, "dev")]:
        lines = project["dependencies"] + project["optional-dependencies"][extra]
        declared = {canonicalize_name(Requirement(line).name) for line in lines}
        undeclared = {
            module: path
            for module, path in imports(folders).items()
            if module not in own
            and declared.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
        }
        assert not undeclared
