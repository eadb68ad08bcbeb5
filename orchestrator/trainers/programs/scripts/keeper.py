"""Runs a program, and ends all that it started when it ends or when standard input closes.

The arguments are a folder and the program's own. Standard input is a pipe from the worker, so it
closes however the worker dies; the folder is then deleted. A byte on it asks for a gentler stop.
It exits with the program's code, or with 128 plus the signal that ended it, as a shell does.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

GRACE_SECONDS = 2
POLL_SECONDS = 0.1
PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes this process's child, even from another session."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants(grace: float) -> None:
    own = psutil.Process()
    if grace:
        for process in (found := own.children(recursive=True)):
            with suppress(psutil.Error):
                process.terminate()
        psutil.wait_procs(found, grace)
    # Again and again, since one may start another as it is killed.
    while found := own.children(recursive=True):
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(found, POLL_SECONDS)


def as_shell(code: int) -> int:
    return code if code >= 0 else 128 - code


def keep(folder: str, arguments: list[str]) -> int:
    try:
        program = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"Cannot run {arguments[0]}: {error.strerror}.", file=sys.stderr)
        return 127
    while program.poll() is None:
        if select.select([0], [], [], POLL_SECONDS)[0]:
            asked = os.read(0, 1)
            # A dead worker's trial starts again at once, so its program gets no time.
            end_descendants(GRACE_SECONDS if asked else 0)
            if not asked:
                shutil.rmtree(folder, ignore_errors=True)
            return as_shell(-signal.SIGTERM)
    end_descendants(GRACE_SECONDS)
    return as_shell(program.returncode)


def main() -> int:
    # Two processes, so that if either is killed the other tidies up. Ray may kill a worker's child.
    adopt_orphans()
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        end_descendants(0)
        return as_shell(os.waitstatus_to_exitcode(status))
    os.setsid()
    adopt_orphans()
    return keep(sys.argv[1], sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
