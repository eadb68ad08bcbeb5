"""A running program: its output, whether it hangs, and its end."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Self

import psutil

from orchestrator.words import duration

KEEPER = Path(__file__).parent / "scripts" / "keeper.py"
BUSY_CORES = 0.03
"""A program that uses less than this is only waiting."""
BUSY_PATIENCE = 20
"""A busy program may be silent this many times longer than one that waits."""
TAIL_BYTES = 16 << 10


class Process:
    """Leaving its block ends the program and all that it started, and so does this process's death.

    `scratch` is deleted in the second case.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        log: Path,
        scratch: Path,
    ) -> None:
        with log.open("ab") as output:
            self._log, self._log_start = log, output.tell()
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", KEEPER, scratch, *arguments],
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._keeper.communicate(b"\n")

    def wait(self, seconds: float) -> int | None:
        """Its exit code, or None if it still runs after so long."""
        with suppress(subprocess.TimeoutExpired):
            return self._keeper.wait(seconds)
        return None

    def cpu_seconds(self) -> float:
        """Of the program and its descendants, living or not."""
        seconds = 0.0
        with suppress(psutil.Error):
            for process in psutil.Process(self._keeper.pid).children(recursive=True):
                with suppress(psutil.Error):
                    seconds += sum(process.cpu_times()[:4])
        return seconds

    def last_lines(self) -> list[str]:
        """Of its output, as a terminal would have left them."""
        with self._log.open("rb") as log:
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - TAIL_BYTES))
            text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", log.read().decode(errors="replace"))
        lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
        return [line for line in lines if line.strip()]


def ending(code: int) -> str:
    """What an exit code means, as the rest of "The program ..."."""
    number = code - 128 if code > 0 else -code
    if number not in list(signal.Signals):
        return f"exited with code {code}"
    cause = ", perhaps for want of memory" if number == signal.SIGKILL else ""
    return f"was ended by {signal.Signals(number).name} (code {code}){cause}"


class Silence:
    """Tells a program that hangs from one that is quiet, by whether it uses the processor."""

    def __init__(self, process: Process, patience: float) -> None:
        self._process, self._patience = process, patience
        self._heard = self._worked = self._looked = monotonic()
        self._signs: object = None
        self._cpu = 0.0

    @property
    def due(self) -> bool:
        return monotonic() - self._looked > self._patience / 8

    def fault(self, signs: object) -> str:
        """The rest of "The program ...", or "". `signs` change whenever it writes anything."""
        now, cpu = monotonic(), self._process.cpu_seconds()
        if signs != self._signs:
            self._heard = self._worked = now
        elif abs(cpu - self._cpu) > BUSY_CORES * (now - self._looked):
            self._worked = now
        self._signs, self._cpu, self._looked = signs, cpu, now
        advice = "If that is normal, raise resources.patience"
        if now - self._worked > self._patience:
            return f"hung: it was silent and idle for {duration(now - self._worked)}. {advice}"
        if now - self._heard > BUSY_PATIENCE * self._patience:
            return f"hung: it was busy but silent for {duration(now - self._heard)}. {advice}"
        return ""
