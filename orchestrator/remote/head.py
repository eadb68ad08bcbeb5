"""The head's side of cluster.yaml and of the commands' --cluster. Not for typing."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

import psutil
from filelock import FileLock

from nets.errors import InputError
from orchestrator.cli import INTERRUPTED, run
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.remote import jobs
from orchestrator.remote.submission import submit
from orchestrator.study.record import Study, Trial
from orchestrator.tracking import server as ui
from orchestrator.workspace import Workspace, require_local_disk

LOST = 1
MLFLOW_STOP_SECONDS = 30
_SERVE = ["-m", "orchestrator.remote.head", "serve"]
_SERVER = Path("~/.orchestrator/mlflow").expanduser()
"""Outside the workspace, so that MLflow is still found after cluster.yaml names another."""


def _server() -> psutil.Process | None:
    """MLflow, if it runs. After a reboot, its number may belong to another program."""
    with suppress(FileNotFoundError, psutil.Error):
        process = psutil.Process(int((_SERVER / "pid").read_text()))
        return process if process.cmdline()[1:] == _SERVE else None
    return None


def _submitted(cluster: ClusterFile) -> dict[str, Path]:
    """The folder of each study that was sent here."""
    logs = sorted(cluster.workspace.submissions.glob("*/errors.log"))
    return {log.parent.name: log.parent for log in logs}


def _folder(cluster: ClusterFile, name: str) -> Path:
    known = _submitted(cluster)
    if name not in known:
        others = f"It has: {', '.join(known)}." if known else "Submit one with sweep --cluster."
        raise InputError(f"No sweep named '{name}' was submitted to this cluster. {others}")
    return known[name]


def address(cluster: ClusterFile) -> None:
    """Left alone, Ray takes the interface towards the internet, which workers may not reach."""
    given = cluster.provider.head_ip
    print(socket.gethostbyname(given) if given else os.environ["SSH_CONNECTION"].split()[2])


def mlflow(cluster: ClusterFile) -> None:
    """Start MLflow unless it runs. Its database is whole before any sweep can open it."""
    require_local_disk(cluster.workspace.mlflow_database, "metadata.workspace in cluster.yaml")
    output, errors = _SERVER / "output.log", _SERVER / "errors.log"
    with FileLock(_SERVER / "start.lock"):
        if _server():
            return
        with output.open("w") as stdout, errors.open("w") as stderr:
            server = subprocess.Popen(
                [sys.executable, *_SERVE],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        (_SERVER / "pid").write_text(str(server.pid))
        while server.poll() is None and not output.read_bytes():
            time.sleep(jobs.POLL_SECONDS)
    if server.returncode:
        raise InputError(
            "MLflow did not start on the head. Check metadata.mlflow_port and metadata.workspace "
            f"in cluster.yaml. It said: {errors.read_text().strip()}"
        )


def serve(cluster: ClusterFile) -> None:
    # As after Ctrl-C, so that the port is free by the time this process has ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ui.serve(cluster.workspace, cluster.metadata.mlflow_port, create=True)


def links(cluster: ClusterFile, port: str) -> None:
    """Print MLflow's pages as the tunnel's far end sees them, and wait until that end leaves."""
    if ui.served_elsewhere(cluster.workspace):
        return
    mlflow(cluster)
    ui.announce(cluster.metadata.mlflow_port, int(port))
    sys.stdin.read()


def follow(cluster: ClusterFile, name: str) -> int:
    folder = _folder(cluster, name)
    jobs.follow(folder)
    code = jobs.exit_code(folder)
    if code is None and (job := jobs.latest().get(name)):
        print(f"Ray could not run the sweep: {job.message}", file=sys.stderr)
    elif code is None or code > INTERRUPTED:
        cause = "the cluster went down" if code is None else f"it was killed by signal {code - 128}"
        print(f"The sweep ended when {cause}. Submit it again to continue.", file=sys.stderr)
    return LOST if code is None else code


def report(cluster: ClusterFile, name: str) -> None:
    """An archive of the report, or nothing if this submission wrote none."""
    from orchestrator.runner.bundle import add

    folder, sent = cluster.workspace.report(name), _submitted(cluster).get(name)
    page = folder / "report.html"
    if sent and page.exists() and page.stat().st_mtime >= (sent / "digest").stat().st_mtime:
        with ZipFile(sys.stdout.buffer, "w") as archive:
            add(archive, [(folder, "")])


def _trials(workspace: Workspace, name: str) -> list[Trial]:
    """Those of all its datasets. None before the study's record is first written."""
    if not workspace.study_file(name).exists():
        return []
    study = Study.load(workspace, name)
    return study.trials + [t for each in study.datasets.values() for t in _trials(workspace, each)]


def status(cluster: ClusterFile) -> None:
    workspace, sweeps, running = cluster.workspace, _submitted(cluster), jobs.running()
    for name, folder in sweeps.items():
        code = jobs.exit_code(folder)
        state = "lost" if code is None else f"exit code {code}"
        trials = _trials(workspace, name)
        counts = sorted(Counter(trial.status for trial in trials).items())
        tally = ", ".join(f"{count} {kind}" for kind, count in counts) or "no trials yet"
        print(f"{name}: {'running' if name in running else state}; {tally}")
    if not sweeps:
        print("No sweep has been submitted.")


def stop(cluster: ClusterFile, name: str) -> None:
    _folder(cluster, name)
    if job := jobs.running().get(name):
        jobs.stop(job)
        print(f"Stopped '{name}'. Submit it again to continue from the checkpoints.")
    else:
        print(f"'{name}' is not running.")


def halt(cluster: ClusterFile) -> None:
    """Before `ray stop`, which would give the sweeps no time to end, and leave MLflow running."""
    for name in jobs.running():
        stop(cluster, name)
    if server := _server():
        with suppress(psutil.NoSuchProcess):
            server.terminate()
            for slow in psutil.wait_procs([server], MLFLOW_STOP_SECONDS)[1]:
                slow.kill()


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
