"""A command that outlives the connection that started it, and keeps its output and exit code."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.25
_SUPERVISOR = 'state=$1; shift; "$@" & echo $! > "$state/pid"; wait $!; echo $? > "$state/code"'


class Background:
    """It runs for as long as its lock is held, which neither a kill nor a reboot can falsify."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output, self.errors = folder / "output.log", folder / "errors.log"
        self._lock = folder / "lock"

    def start(self, command: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for name in ("pid", "code"):
                (self.folder / name).unlink(missing_ok=True)
            with self.output.open("wb") as output, self.errors.open("wb") as errors:
                subprocess.Popen(
                    ["sh", "-c", _SUPERVISOR, "sh", str(self.folder), *command],
                    cwd=cwd,
                    env={**os.environ, **variables, "PYTHONUNBUFFERED": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                )

    @property
    def started(self) -> float | None:
        """When, by the file system's clock."""
        return self._lock.stat().st_mtime if self._lock.exists() else None

    @property
    def running(self) -> bool:
        if self.started is None:
            return False
        with self._lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @property
    def code(self) -> int | None:
        """None while it runs, and if the machine went down under it."""
        return self._number("code")

    def _number(self, name: str) -> int | None:
        path = self.folder / name
        return int(text) if path.exists() and (text := path.read_text()) else None

    def follow(self) -> int | None:
        """Pass on both streams from their beginning until the command ends, and give `code`."""
        reader_gone = select.poll()
        reader_gone.register(sys.stdout, select.POLLERR)
        with self.output.open("rb") as output, self.errors.open("rb") as errors:
            while True:
                running = self.running
                for source, target in ((output, sys.stdout), (errors, sys.stderr)):
                    target.buffer.write(source.read())
                    target.flush()
                if not running:
                    return self.code
                if reader_gone.poll(POLL_SECONDS * 1000):
                    raise BrokenPipeError

    def stop(self, patience: float) -> None:
        """Ask it to end, and kill it after `patience` seconds."""
        deadline, asked = time.monotonic() + patience, False
        while self.running:
            late = time.monotonic() > deadline
            if (pid := self._number("pid")) and self.code is None and (late or not asked):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
                asked = True
            elif late:
                return  # Only a child that it forked is left, and that holds the lock.
            time.sleep(POLL_SECONDS)
