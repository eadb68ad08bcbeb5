"""What the commands share. Commands import heavy libraries only after parsing their arguments."""

import argparse
import io
import os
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' names may not fit the locale.
    try:
        sys.exit(main())
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
