"""Results that follow from the installed code alone, kept so that later commands start sooner."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

import psutil

from nets.files import atomic
from orchestrator.release import ROOT, checksums, installed
from orchestrator.study.identity import digest
from orchestrator.workspace import Workspace

LIBRARIES = "torch", "torchvision", "timm", "numpy", "scipy"


def remembered(workspace: Workspace, key: object, make: Callable[[], Any]) -> Any:
    """What `make` gives, as JSON. `key` must say all that it depends on, besides the code."""
    path = workspace.memos / _installation() / f"{digest(key)}.json"
    if path.is_file():
        return json.loads(path.read_bytes())
    text = json.dumps(make())
    if not _edited_since_start():
        with atomic(path) as partial:
            partial.write_text(text)
    return json.loads(text)


@cache
def _sources() -> dict[str, int]:
    return checksums()


@cache
def _installation() -> str:
    import cv2

    return digest([_sources(), installed(*LIBRARIES), cv2.__version__])


def _edited_since_start() -> bool:
    """Then this process may run other code than the files hold, as a notebook's often does."""
    started = psutil.Process().create_time()
    files = (ROOT / name for name in _sources())
    return any(not file.exists() or file.stat().st_ctime > started for file in files)
