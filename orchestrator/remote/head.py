"""The head's side of cluster.yaml and of the commands' --cluster. Not for typing."""

import argparse
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

from filelock import FileLock

from nets.errors import InputError
from orchestrator.cli import run
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.remote import submissions
from orchestrator.remote.background import POLL_SECONDS, Background
from orchestrator.workspace import require_local_disk

SWEEP_PATIENCE = 120
"""Seconds for a stopped sweep to send its last metrics and close its runs."""
MLFLOW_PATIENCE = 10
LOST = 1


def _server() -> Background:
    """Outside the workspace, so that it is still found after cluster.yaml names another."""
    return Background(Path("~/.orchestrator/mlflow").expanduser())


def address(cluster: ClusterFile) -> None:
    """Left alone, Ray takes the interface towards the internet, which workers may not reach."""
    given = cluster.provider.head_ip
    print(socket.gethostbyname(given) if given else os.environ["SSH_CONNECTION"].split()[2])


def mlflow(cluster: ClusterFile) -> None:
    """Start MLflow unless it runs. Its database is whole before any sweep can open it."""
    workspace, server = cluster.workspace, _server()
    require_local_disk(workspace.mlflow_database, "metadata.workspace in cluster.yaml")
    with FileLock(server.folder.with_suffix(".lock")):
        if not server.running:
            server.start([sys.executable, "-m", __spec__.name, "serve"], Path.home(), {})
        while server.running and not server.output.read_bytes():
            time.sleep(POLL_SECONDS)
    if server.code:
        raise InputError(
            "MLflow did not start on the head. Check metadata.mlflow_port and metadata.workspace "
            f"in cluster.yaml. It said: {server.errors.read_text().strip()}"
        )


def serve(cluster: ClusterFile) -> None:
    from orchestrator.tracking import server

    server.serve(cluster.workspace, cluster.metadata.mlflow_port, create=True)


def links(cluster: ClusterFile, port: str) -> None:
    """Print MLflow's pages as the tunnel's far end sees them, and wait until that end leaves."""
    from orchestrator.tracking.connection import existing
    from orchestrator.tracking.server import announce, served_elsewhere

    if served_elsewhere(cluster.workspace):
        return
    mlflow(cluster)
    with existing(cluster.workspace) as client:
        announce(client, int(port))
    sys.stdin.read()


def submit(cluster: ClusterFile) -> int:
    return submissions.accept(cluster, sys.stdin.buffer)


def follow(cluster: ClusterFile, name: str) -> int:
    code = submissions.named(cluster.workspace, name).follow()
    if code is None or code > 130:
        cause = "the head went down" if code is None else f"it was killed by signal {code - 128}"
        print(f"The sweep ended when {cause}. Submit it again to continue.", file=sys.stderr)
    return LOST if code is None else code


def report(cluster: ClusterFile, name: str) -> None:
    """An archive of the report, or nothing if this submission wrote none."""
    from orchestrator.remote.bundle import add

    folder, sweep = cluster.workspace.report(name), submissions.every(cluster.workspace).get(name)
    page = folder / "report.html"
    if sweep and page.exists() and page.stat().st_mtime >= (sweep.started or 0):
        with ZipFile(sys.stdout.buffer, "w") as archive:
            add(archive, [(folder, "")])


def status(cluster: ClusterFile) -> None:
    from orchestrator.study.record import Study

    workspace = cluster.workspace
    sweeps = submissions.every(workspace)
    for name, sweep in sweeps.items():
        state = "lost when the head went down" if sweep.code is None else f"exit code {sweep.code}"
        trials = Study.load(workspace, name).trials if workspace.study_file(name).exists() else []
        counts = sorted(Counter(trial.status for trial in trials).items())
        tally = ", ".join(f"{count} {kind}" for kind, count in counts) or "no trials yet"
        print(f"{name}: {'running' if sweep.running else state}; {tally}")
    if not sweeps:
        print("No sweep has been submitted.")


def stop(cluster: ClusterFile, name: str) -> None:
    sweep = submissions.named(cluster.workspace, name)
    if not sweep.running:
        print(f"'{name}' is not running.")
        return
    sweep.stop(SWEEP_PATIENCE)
    print(f"Stopped '{name}'. Submit it again to continue from the checkpoints.")


def halt(cluster: ClusterFile) -> None:
    """Stop what `ray stop` does not."""
    for name, sweep in submissions.every(cluster.workspace).items():
        if sweep.running:
            stop(cluster, name)
    _server().stop(MLFLOW_PATIENCE)


ACTIONS: list[Callable[..., int | None]] = [
    *(address, mlflow, serve, halt),
    *(submit, follow, report, status, stop, links),
]


def main() -> int | None:
    actions = {action.__name__: action for action in ACTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("arguments", nargs="*")
    args = parser.parse_args()
    return actions[args.action](ClusterFile.of_this_head(), *args.arguments)


if __name__ == "__main__":
    run(main)
