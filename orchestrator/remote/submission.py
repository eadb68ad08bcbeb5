"""What `sweep --cluster` sends to the head: a `Request` on one line, then a zip archive."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import IO, Any, Literal
from zipfile import ZipFile

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from nets.errors import InputError
from orchestrator import release, trainers
from orchestrator.cli import BEGAN, began
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.study.plan import Overrides

_UPDATE = "Run `ray up` again: it restarts the cluster, and stops any running sweep."


class Request(BaseModel):
    """It travels on standard input and is never stored, since it may hold credentials."""

    format: Literal[2] = 2
    arguments: list[str]
    """For `orchestrator.sweep`, run in the unpacked archive. The first is the study's file."""
    overrides: Overrides
    """The same arguments as the plan takes them, for the head to find the study's name."""
    folder: str = ""
    """The study's, in the archive."""
    variables: dict[str, str]
    version: str
    checksums: dict[str, int]
    cluster: dict[str, Any]
    """`ClusterFile.in_effect` of the sender's file."""
    seconds: float = 0
    """That the sender's command has taken so far. They count towards `--hours`."""


def submit(cluster: ClusterFile) -> int:
    """Start the sweep on standard input, and print its study's name. A dry run is done at once."""
    from orchestrator.remote import jobs

    jobs.client()  # While Ray is down, refuse before the last submission is replaced.
    request, workspace = _read_request(cluster, sys.stdin.buffer), cluster.workspace
    command = [sys.executable, "-m", "orchestrator.sweep", *request.arguments]
    command += ["--workspace", str(workspace.root), "--address", "auto"]
    workspace.submissions.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=workspace.submissions) as scratch:
        contents = _unpack(sys.stdin.buffer, archive := Path(scratch, "archive"))
        files = archive / request.folder
        if "--dry-run" in request.arguments:
            return subprocess.run(command, cwd=files, env=os.environ | request.variables).returncode
        with chdir(files):
            name = trainers.read_plan(Path(request.arguments[0]), request.overrides).name
        digest = hashlib.sha256(json.dumps([request.arguments, contents]).encode()).hexdigest()
        folder = workspace.submissions / name
        with FileLock(workspace.submissions / ".lock"):
            if name not in jobs.running():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                archive.rename(folder / "archive")
                (folder / "files").symlink_to(Path("archive", request.folder))
                (folder / "digest").write_text(digest)
                variables = request.variables | {BEGAN: str(began() - request.seconds)}
                jobs.start(folder, command, variables)
            elif (folder / "digest").read_text() != digest:
                raise InputError(
                    f"The study '{name}' is running on the cluster with other options or files. "
                    f"Run `python -m orchestrator.cluster follow {name}`, or `stop {name}`, "
                    "or give this one another --name."
                )
    print(name)
    return 0


def _read_request(cluster: ClusterFile, stream: IO[bytes]) -> Request:
    try:
        request = Request.model_validate_json(stream.readline())
    except ValidationError:
        raise InputError(f"The head has another release of this project. {_UPDATE}") from None
    if found := release.difference({"this project": request.version}, request.checksums):
        raise InputError(f"Compared with this machine, the head has {found}. {_UPDATE}")
    for key, value in cluster.in_effect().items():
        if request.cluster[key] != value:
            raise InputError(f"{key} was {value} when the cluster was started. {_UPDATE}")
    return request


def _unpack(stream: IO[bytes], folder: Path) -> dict[str, int]:
    """Gives each file's checksum."""
    with tempfile.TemporaryFile(dir=folder.parent) as upload:
        shutil.copyfileobj(stream, upload)
        with ZipFile(upload) as archive:
            for entry in archive.infolist():
                path = Path(archive.extract(entry, folder))
                if entry.external_attr >> 16 & stat.S_IXUSR:  # Extracting leaves out the mode.
                    path.chmod(0o755)
            return {entry.filename: entry.CRC for entry in archive.infolist()}
