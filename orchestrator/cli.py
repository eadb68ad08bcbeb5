"""What the commands share. Commands import heavy libraries only after parsing their arguments."""

import argparse
import atexit
import gc
import io
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from nets.errors import InputError
from nets.files import disk_full
from orchestrator.confidential import masked
from orchestrator.words import redact
from orchestrator.workspace import Workspace

TRIALS_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
TYPED_COMMAND = "ORCHESTRATOR_TYPED_COMMAND"
"""Set for a sweep that was sent to a head, to the command that sent it."""
BEGAN = "ORCHESTRATOR_BEGAN"
"""Set with it, to when that command began by the head's clock."""
COLLECT_EVERY = 50_000
"""New objects between garbage collections. Python's 700 slows the import of large libraries."""
_IMPORTED = time.time()


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser whose `workspace` argument is a `Workspace`."""
    parser = argparse.ArgumentParser(
        prog=f"python -m orchestrator.{name}", description=description, allow_abbrev=False
    )
    parser.add_argument(
        "--workspace",
        type=lambda path: Workspace(user_path(path).resolve()),
        default="runs",
        metavar="DIR",
        help="folder for databases, checkpoints, caches and reports (default: ./runs)",
    )
    return parser


def began() -> float:
    """When the user started this command, in seconds of `time.time`."""
    return float(os.environ.get(BEGAN, _IMPORTED))


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def number(kind: type, valid: Callable[[Any], bool], what: str) -> Callable[[str], Any]:
    """An argument's type: an `int` or a `float` that is `valid`, as `what` says in words."""

    def parse(text: str) -> Any:
        with suppress(ValueError):
            if valid(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text} is not {what}")

    return parse


@contextmanager
def file_errors(fix: str, place: str = "") -> Iterator[None]:
    """Turns an `OSError` into an `InputError` about `place`, by default the file that it names."""
    try:
        yield
    except OSError as error:
        place = place or error.filename or "the output"
        raise InputError(f"{place}: {error.strerror or error}. {fix}") from None


def typed_command(name: str) -> str:
    """As typed, less what only shapes the output and any credentials in a URI."""
    # In a single word, all before the @ can go, even a secret with a slash in it.
    words = [redact(re.sub(r"://.*@", "://", word)) for word in sys.argv[1:] if word != "--json"]
    return f"python -m orchestrator.{name} {shlex.join(map(masked, words))}"


def run(main: Callable[[], int | None]) -> NoReturn:
    """Exit with `main`'s code. Bad input gives one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' names may not fit the locale.
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # A last collection of every library's objects takes a second.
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
    except Exception as error:
        if not disk_full(error):
            raise
        advice = "Free some space, and run the command again."
        print(f"error: a disk is full ({str(error).splitlines()[0]}). {advice}", file=sys.stderr)
        sys.exit(BAD_INPUT)
