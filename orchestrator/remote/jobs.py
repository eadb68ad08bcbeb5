"""Sweeps as Ray jobs, on the head.

Ray runs, watches and stops them. It would merge a job's two output streams, and forget them and
the exit code at the next `ray up`, so those go to the study's folder in `workspace.submissions`.
"""

import os
import select
import shlex
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.request import getproxies

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from nets.errors import InputError
from orchestrator.cli import INTERRUPTED

DASHBOARD = "http://127.0.0.1:8265"
POLL_SECONDS = 0.5
STOP_SECONDS = 120
"""For a stopped sweep to send its last metrics and close its runs. Ray's default is 3."""
# The files are not the job's `working_dir`: Ray limits its size, and puts it first on every
# worker's import path, where a user's `yaml.py` would replace the library.
_ENTRYPOINT = (
    "cd -P {folder}/files && . {variables} && rm {variables} && {command} >> {folder}/output.log "
    "2>> {folder}/errors.log; code=$?; echo $code > {folder}/code; exit $code"
)


@cache
def client() -> JobSubmissionClient:
    # A proxy that is set for pip must not be sent Ray's token.
    os.environ["no_proxy"] = f"127.0.0.1,{getproxies().get('no', '')}"
    try:
        return JobSubmissionClient(DASHBOARD)
    except (OSError, RuntimeError, AuthenticationError) as error:
        raise InputError(f"Ray does not answer on the head. Run `ray up`. ({error})") from None


def latest() -> dict[str, JobDetails]:
    """The last job of each study, by the study's name. Empty while Ray is down."""
    with suppress(InputError, OSError):
        jobs = sorted(client().list_jobs(), key=lambda job: job.start_time or 0)
        return {name: job for job in jobs if (name := (job.metadata or {}).get("study"))}
    return {}


def running() -> dict[str, JobDetails]:
    return {name: job for name, job in latest().items() if not job.status.is_terminal()}


def start(folder: Path, command: Sequence[str], variables: Mapping[str, str]) -> None:
    """Run `command` in `folder`/files. The folder has the study's name."""
    for log in ("output.log", "errors.log"):
        (folder / log).touch()
    # Ray would keep a `runtime_env` and send it to every node. Credentials go through a private
    # file in memory, which the job deletes as it starts.
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm", delete=False) as file:
        file.write(shlex.join(["export", *(f"{name}={text}" for name, text in variables.items())]))
    client().submit_job(
        entrypoint=_ENTRYPOINT.format(
            folder=shlex.quote(str(folder)), variables=file.name, command=shlex.join(command)
        ),
        metadata={"study": folder.name},
        runtime_env={"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}},
    )


def follow(folder: Path) -> None:
    """Pass on both streams from their beginning, until the job ends."""
    reader_gone = select.poll()
    reader_gone.register(sys.stdout, select.POLLERR)
    with (folder / "output.log").open("rb") as output, (folder / "errors.log").open("rb") as errors:
        while True:
            ended = folder.name not in running()
            for source, target in ((output, sys.stdout), (errors, sys.stderr)):
                target.buffer.write(source.read())
                target.flush()
            if ended:
                return
            if reader_gone.poll(POLL_SECONDS * 1000):
                raise BrokenPipeError


def exit_code(folder: Path) -> int | None:
    """Of a job that has ended. None if Ray failed to start it, or went down under it."""
    if (job := latest().get(folder.name)) and job.status == JobStatus.STOPPED:
        return INTERRUPTED
    file = folder / "code"
    return int(text) if file.exists() and (text := file.read_text()) else None


def stop(job: JobDetails) -> None:
    """Ask it to end, and wait until it has."""
    name = str(job.submission_id)
    client().stop_job(name)
    while not client().get_job_status(name).is_terminal():
        time.sleep(POLL_SECONDS)
