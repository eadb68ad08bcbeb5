"""The head's record of the sweeps that were sent to it: the latest of each study."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from filelock import FileLock
from pydantic import ValidationError

from nets.errors import InputError
from orchestrator import release, sweep
from orchestrator.cli import TYPED_COMMAND
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.remote.background import Background
from orchestrator.remote.request import Request
from orchestrator.workspace import Workspace

_UPDATE = "Run `ray up` again: it restarts the cluster, and stops any running sweep."


def every(workspace: Workspace) -> dict[str, Background]:
    found = {path.name: Background(path) for path in sorted(workspace.submissions.glob("[!.]*"))}
    return {name: each for name, each in found.items() if each.started}


def named(workspace: Workspace, name: str) -> Background:
    known = every(workspace)
    if name not in known:
        others = f"It has: {', '.join(known)}." if known else "Submit one with sweep --cluster."
        raise InputError(f"No sweep named '{name}' was submitted to this cluster. {others}")
    return known[name]


def accept(cluster: ClusterFile, stream: IO[bytes]) -> int:
    """Start the sweep in `stream` and print its study's name. A dry run is done on the spot."""
    request, workspace = _read_request(cluster, stream), cluster.workspace
    command = [sys.executable, "-m", "orchestrator.sweep", *request.arguments]
    command += ["--workspace", str(workspace.root), "--address", "auto"]
    variables = request.variables | {TYPED_COMMAND: request.command}
    workspace.submissions.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=workspace.submissions) as scratch:
        files = Path(scratch, "files")
        contents = _unpack(stream, files)
        args = sweep.arguments(request.arguments)
        if args.dry_run:
            return subprocess.run(command, cwd=files, env=os.environ | variables).returncode
        with chdir(files):
            name = sweep.read_plan(args).name
        digest = hashlib.sha256(json.dumps([request.arguments, contents]).encode()).hexdigest()
        run = Background(workspace.submissions / name)
        stamp = run.folder / "digest"
        with FileLock(workspace.submissions / ".lock"):
            if not run.running:
                shutil.rmtree(run.folder, ignore_errors=True)
                run.folder.mkdir()
                stamp.write_text(digest)
                run.start(command, files.rename(run.folder / "files"), variables)
            elif stamp.read_text() != digest:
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
            archive.extractall(folder)
            return {entry.filename: entry.CRC for entry in archive.infolist()}
