"""One run of a study at a time, and a tidy end to it even if the driver is killed.

Run as a module, this is the small process that waits for the driver and tidies up after it.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nets.errors import InputError
from orchestrator.workspace import Workspace

TIDYING_SECONDS = 120


def beside_record(workspace: Workspace, study: str, suffix: str) -> Path:
    return workspace.study_file(study).with_suffix(suffix)


@contextmanager
def only_run_of(study: str, workspace: Workspace) -> Iterator[None]:
    workspace.study_file(study).parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(beside_record(workspace, study, ".tidying"), timeout=TIDYING_SECONDS):
            held = FileLock(beside_record(workspace, study, ".lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"The study '{study}' is already running in {workspace.root}. "
            "Wait for it, or give this run another --name."
        ) from None
    command = [sys.executable, "-m", __name__, str(workspace.root), study]
    # In a session of its own, it survives whatever ends the driver's process group.
    with (
        held,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        ) as watcher,
    ):
        try:
            yield
        finally:
            watcher.kill()


def _tidy(workspace: Workspace, name: str) -> None:
    with (
        suppress(Timeout),  # The next run has begun, and does the same.
        FileLock(beside_record(workspace, name, ".tidying")),
        FileLock(beside_record(workspace, name, ".lock"), timeout=1),
    ):
        beside_record(workspace, name, ".reserve").unlink(missing_ok=True)
        from orchestrator.study.record import Study
        from orchestrator.tracking.connection import log

        try:
            study = Study.load(workspace, name)
            study.stop(workspace)
            from orchestrator.tracking.runs import Runs

            Runs(workspace, study).open()
        except Exception:
            log.exception("The killed sweep's runs are left for its next run to end")


if __name__ == "__main__":
    sys.stdin.read()  # Ends when the driver does.
    os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="1", MLFLOW_HTTP_REQUEST_TIMEOUT="20")
    _tidy(Workspace(Path(sys.argv[1])), sys.argv[2])
    with suppress(OSError):
        print(
            "The sweep was killed, or lost the head of its Ray cluster. "
            "Run the same command to continue from the checkpoints.",
            file=sys.stderr,
        )
