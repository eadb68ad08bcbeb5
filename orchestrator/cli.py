"""What the commands share. Commands import heavy libraries only after parsing their arguments."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from nets.errors import InputError
from orchestrator.workspace import Workspace

BAD_INPUT = 2
INTERRUPTED = 130


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser whose `workspace` argument is a `Workspace`."""
    parser = argparse.ArgumentParser(
        prog=f"python -m orchestrator.{name}", description=description, allow_abbrev=False
    )
    parser.add_argument(
        "--workspace",
        type=lambda path: Workspace(Path(path).expanduser().resolve()),
        default="runs",
        metavar="DIR",
        help="folder for databases, checkpoints, caches and reports (default: ./runs)",
    )
    return parser


def run(main: Callable[[], int | None]) -> NoReturn:
    """Exit with `main`'s code. Bad input gives one message and no traceback."""
    try:
        sys.exit(main())
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
