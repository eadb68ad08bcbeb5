"""Files from the top of the repository, which setup.py copies into a built package."""

import json
import re
from pathlib import Path

from nets.errors import InputError
from orchestrator.release import PACKAGES, ROOT

_BUILT = Path(__file__).with_name("_shipped")
TOP = _BUILT if _BUILT.is_dir() else ROOT


def spaces() -> dict[str, Path]:
    return {path.stem: path for path in sorted((TOP / "search_spaces").glob("*.yaml"))}


def find_space(given: Path) -> Path:
    """The user's file if there is one, or else the shipped one of that name."""
    if given.is_file() or given.parent != Path() or given.suffix:
        return given
    if given.name not in spaces():
        raise InputError(
            f"{given}: no such file. Give a search-space file, or one of the shipped names: "
            f"{', '.join(spaces())}."
        )
    return spaces()[given.name]


def cluster_file() -> str:
    """cluster.yaml, mounting this installation's files so that it works from any folder."""

    def absolute(mount: re.Match[str]) -> str:
        path = (ROOT if mount[1] in PACKAGES else TOP) / mount[1]
        return f": {json.dumps(str(path), ensure_ascii=False)}"

    text = (TOP / "cluster.yaml").read_text(encoding="utf-8")
    return re.sub(r": \./(\S+)$", absolute, text, flags=re.MULTILINE)
