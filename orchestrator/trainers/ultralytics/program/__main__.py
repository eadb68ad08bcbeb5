"""`--train SETTINGS OUT` runs one trial, and `--serve` answers requests until its input ends."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

PACKAGE = "orchestrator_program"


def isolate(scratch: Path) -> None:
    """Keep Ultralytics off the network, and out of the user's settings and packages."""
    # It reads these when it is imported.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(scratch))
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "ULTRALYTICS_API_KEY"):
        os.environ.pop(name, None)

    from ultralytics import settings
    from ultralytics.utils import USER_CONFIG_DIR

    # Each of its switches turns on a logger or a report to some service.
    switches = {name: False for name, value in settings.items() if value is True}
    folders = {name: str(scratch / name) for name in ("datasets_dir", "runs_dir", "weights_dir")}
    settings.update(**switches, **folders)
    # It downloads these unless they exist. Only its plots, which are off, would read them.
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):
        (USER_CONFIG_DIR / font).touch()


def enter_package() -> None:
    """Import from the current folder first, as a user's script would, and not from this one."""
    sys.path[0] = str(Path.cwd())
    spec = spec_from_file_location(PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec
    sys.modules[PACKAGE] = module_from_spec(spec)


def main(mode: str, *paths: str) -> None:
    if mode == "--serve":
        # Whatever else is printed goes to the error stream, and cannot be taken for a reply.
        replies = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    enter_package()
    with tempfile.TemporaryDirectory(prefix="ultralytics-") as folder:
        isolate(scratch := Path(folder))
        if mode == "--serve":
            import_module(f"{PACKAGE}.serving").serve(sys.stdin, replies, scratch)
        else:
            settings, out = map(Path, paths)
            train = import_module(f"{PACKAGE}.training").train
            train(json.loads(settings.read_bytes()), out, scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
