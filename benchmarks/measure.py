"""What the benchmarks share: a command's wall time, CPU time and memory, line by line.

CPU time covers every process that the command starts, Ray's included, to within `POLL_SECONDS`.
"""

import argparse
import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

POLL_SECONDS = 0.5
CORES = len(os.sched_getaffinity(0))
SHORT_SSDD = Path(__file__).with_name("ssdd_pair.yaml")
EPOCH = r"\ball\s+\d.*\s([\d.e-]+)\s*$"
"""A validation's result, ending in its mAP50:95, in the YOLO trainers and `benchmarks.trial`."""
STEP = r"\d+/\d+\s.*\s(\d+)/\d+\s"
"""A training step in the same trainers: epoch/epochs, then the batches done/batches."""
_search = cache(re.search)


class Line(NamedTuple):
    text: str
    wall_s: float
    cpu_s: float


@dataclass
class Run:
    lines: list[Line] = field(default_factory=list)
    wall_s: float = 0
    cpu_s: float = 0
    peak_gib: float = 0
    """Of its largest process."""

    def matching(self, pattern: str) -> list[tuple[str, Line]]:
        """The lines that match, each with the pattern's last group."""
        found = ((_search(pattern, line.text), line) for line in self.lines)
        return [(match[match.lastindex or 0], line) for match, line in found if match]

    def figures(self) -> dict[str, float]:
        return {"wall_s": self.wall_s, "cpu_s": self.cpu_s, "peak_gib": self.peak_gib}


def module(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", name, *map(str, arguments)]


def sets(assignments: Sequence[str]) -> list[str]:
    return [f"--set={assignment}" for assignment in assignments]


def filled(command: str, **values: object) -> list[str]:
    """The words of a peer's command, with each `{name}` replaced."""
    return [word.format(**values) for word in shlex.split(command)]


def measure(
    command: Sequence[str], threads: int | None = None, until: Callable[[Run], bool] | None = None
) -> Run:
    """Run `command` to its end, or until its output so far satisfies `until`. Exits if it fails."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    if threads:
        environment["OMP_NUM_THREADS"] = str(threads)
    run, started, ended = Run(), time.perf_counter(), False
    seconds: dict[psutil.Process, float] = {}
    process = psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0
    )
    members, listed = [process], 0.0
    try:
        while not ended and not (until and until(run)):
            ready = select.select([process.stdout], [], [], POLL_SECONDS)[0]
            output = process.stdout.read(2**16) if ready else b""
            ended = bool(ready) and not output
            if run.wall_s >= listed + POLL_SECONDS:  # Listing reads every process of the machine.
                members, listed = [process, *process.children(recursive=True)], run.wall_s
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    seconds[member] = sum(member.cpu_times()[:2])
                    run.peak_gib = max(run.peak_gib, member.memory_info().rss / 2**30)
            run.wall_s, run.cpu_s = time.perf_counter() - started, sum(seconds.values())
            # Progress bars end their lines with a carriage return, so no line end is waited for.
            texts = output.decode(errors="replace").splitlines()
            run.lines += [Line(text, run.wall_s, run.cpu_s) for text in texts if text]
    finally:
        for member in [] if ended else [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    _, status, usage = os.wait4(process.pid, 0)
    run.peak_gib = max(run.peak_gib, usage.ru_maxrss / 2**20)
    if ended and status:
        fail(run, f"{shlex.join(command)} exited with {os.waitstatus_to_exitcode(status)}")
    return run


def fail(run: Run, reason: str) -> None:
    sys.exit("\n".join([*(line.text for line in run.lines[-20:]), f"error: {reason}."]))


def show(side: str, figures: dict) -> dict:
    """Print a line of JSON at once, so that a later failure loses nothing."""
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps({"side": side} | rounded), flush=True)
    return figures


def show_ratio(side: str, ours: dict, peer: dict) -> None:
    """The peer's figures over ours: above 1, we are faster or smaller."""
    names = [name for name in ("wall_s", "cpu_s", "peak_gib") if ours.get(name, 0) > 0]
    show(f"peer / {side}", {name: peer[name] / ours[name] for name in names})


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", required=True, help="a dataset")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    return parser
