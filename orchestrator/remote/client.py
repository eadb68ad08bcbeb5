"""What the machine that ran `ray up` asks of the cluster."""

import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

from nets.errors import InputError
from nets.files import writable
from orchestrator import __version__, release
from orchestrator.cli import INTERRUPTED, TYPED_COMMAND, began, file_errors
from orchestrator.execution.cluster_file import NO_CREDENTIALS
from orchestrator.remote.ssh import UNREACHABLE, Connection
from orchestrator.remote.submission import Request
from orchestrator.storage.backend import has_credentials
from orchestrator.study.plan import Overrides
from orchestrator.workspace import Workspace

_PASSED_ON = ("seeds", "max_seeds", "hours", "trials", "name", "storage", "min_nodes", "wait")
_FLAGS = ("quick", "dry_run", "json")


def submit(args: Namespace, command: str) -> int:
    """Start the sweep that `args` describe on the head, and follow it."""
    from orchestrator.runner.bundle import Bundle, program_files
    from orchestrator.study.file import StudyFile
    from orchestrator.study.stack import Stack
    from orchestrator.trainers import schemas

    if args.address:
        raise InputError("--address and --cluster both say where to run. Keep one.")
    if has_credentials(args.storage or ""):
        raise InputError(f"--storage: {NO_CREDENTIALS}.")
    if not writable(args.workspace.root):
        raise InputError(f"--workspace: cannot write to {args.workspace.root}. Choose another.")
    connection = Connection(args.cluster)
    file = StudyFile(args.space, schemas())
    given = [Stack(file, kind, args.set, args.data).given for kind in file.schemas]
    sources = program_files(file, Overrides(args.set, quick=args.quick), args.workspace)
    bundle = Bundle(file, *given, sources=sources)
    options = {name: getattr(args, name) for name in _PASSED_ON if getattr(args, name) is not None}
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    arguments += [f"--{name.replace('_', '-')}" for name in _FLAGS if getattr(args, name)]
    request = Request(
        arguments=[*bundle.arguments, *arguments],
        overrides=Overrides(
            bundle.sets,
            None,
            args.quick,
            args.seeds,
            args.max_seeds,
            args.trials,
            args.name,
            args.hours,
        ),
        folder=bundle.folder,
        variables={**_tracking_variables(), TYPED_COMMAND: command},
        version=__version__,
        checksums=release.checksums(),
        cluster=connection.file.in_effect(),
        seconds=time.time() - began(),
    )
    with tempfile.TemporaryFile() as upload:
        upload.write(f"{request.model_dump_json()}\n".encode())
        bundle.write(upload)
        upload.seek(0)
        if args.dry_run:
            connection.ask("submit", stdin=upload)
            return 0
        name = connection.ask("submit", stdin=upload, stdout=subprocess.PIPE).decode().strip()
    return follow(connection, name, args.workspace)


def _tracking_variables() -> dict[str, str]:
    """MLflow's variables go with the sweep when they name a server."""
    if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
        return {}
    if re.search(r"^(sqlite|file):|^[/.]|[/@](localhost|127\.[\d.]+|\[::1\])([:/]|$)", uri):
        raise InputError(
            "MLFLOW_TRACKING_URI names a place on this machine, which the head cannot reach. "
            "Unset it to use the head's MLflow, or name a server."
        )
    return {name: text for name, text in os.environ.items() if re.fullmatch(r"MLFLOW_\w+", name)}


def follow(connection: Connection, name: str, workspace: Workspace) -> int:
    """Print the sweep's output until it ends, copy its report here, and give its exit code."""
    target = shlex.join([name, "--cluster", str(connection.path)])
    ways = (
        f"  python -m orchestrator.cluster follow {target}\n"
        f"  python -m orchestrator.cluster stop {target}"
    )
    try:
        code = connection.on_head("follow", "--", name).returncode
    except KeyboardInterrupt:
        print(f"\nThe sweep goes on. To follow it again, or stop it:\n{ways}", file=sys.stderr)
        return INTERRUPTED
    if code == UNREACHABLE:
        print(
            f"Cannot reach the head, {connection.head}. If it is up, the sweep goes on:\n{ways}",
            file=sys.stderr,
        )
    elif report := connection.ask("report", "--", name, stdout=subprocess.PIPE):
        folder = workspace.report(name)
        fix = f"Run `python -m orchestrator.cluster follow {target}` with another --workspace."
        with file_errors(fix, f"Cannot copy the report to {folder}"):
            ZipFile(io.BytesIO(report)).extractall(folder)
        print(f"Copied to this machine: {folder / 'report.html'}", file=sys.stderr)
    return code


def forward_ui(path: Path, port: int) -> None:
    """Until interrupted, make the head's MLflow answer on this machine's loopback."""
    from orchestrator.tracking.server import LOOPBACK, free_port

    connection = Connection(path)
    port = free_port(port)
    forward = f"{LOOPBACK}:{port}:{LOOPBACK}:{connection.file.metadata.mlflow_port}"
    # The head's end waits on this pipe, so it and the tunnel end with this process.
    reader, writer = os.pipe()
    try:
        connection.ask("links", str(port), forward=forward, stdin=reader)
    finally:
        os.close(reader)
        os.close(writer)


def down(connection: Connection) -> int:
    """Stop the sweeps, MLflow and Ray, on every node that answers. Files stay."""
    if not connection.file.own_machines:
        raise InputError(
            f"{connection.path} describes a cloud. Copy what you need from the head, then run "
            "`ray down`, which ends every machine."
        )

    def stop(host: str) -> bool:
        done = connection.run(host, "ray", "stop", stdout=subprocess.DEVNULL)
        print(f"{host}: {'could not be stopped' if done.returncode else 'stopped'}", flush=True)
        return done.returncode == 0

    halted = connection.on_head("halt").returncode == 0
    # The head goes first, or its autoscaler would start the workers again.
    stopped = [stop(connection.head) and halted]
    with ThreadPoolExecutor() as pool:
        stopped += pool.map(stop, connection.file.provider.worker_ips)
    return 0 if all(stopped) else 1
