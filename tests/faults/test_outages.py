"""MLflow out of reach and a full disk, on real Ray, MLflow and training."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import requests

pytestmark = pytest.mark.slow


def answers(uri):
    with suppress(requests.RequestException):
        return requests.get(f"{uri}/health", timeout=5).ok
    return False


def test_training_does_not_wait_for_mlflow_and_every_metric_arrives(sweep, undisturbed):
    from mlflow import MlflowClient

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    uri, folder = f"http://127.0.0.1:{port}", sweep.folder
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True)
    try:
        sweep.close_gate()
        process = sweep.start(env=os.environ | {"MLFLOW_TRACKING_URI": uri})
        sweep.held()  # The server may not have been up for any of this.
        sweep.wait_for(lambda: answers(uri))
        client = MlflowClient(uri, uri)
        sweep.wait_for(lambda: sweep.running_runs(client) == 2)

        # Frozen, it accepts connections and never answers, which is worse than refusing them.
        os.killpg(server.pid, signal.SIGSTOP)
        sweep.open_gate()
        assert any("seed 0: map50_95" in line for line in process.stdout)
        os.killpg(server.pid, signal.SIGCONT)
        assert "models:/small-demo@champion" in sweep.finish(process)
        assert sweep.outcome(client=client) == undisturbed
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def small_disk(sweep):
    """The workspace on a 64 MB tmpfs that only the sweep and this test's commands can see."""
    sweep.workspace.mkdir()
    script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sweep.workspace]
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs a private mount namespace")
        sweep.prefix = ["nsenter", f"--target={holder.pid}", "--user", "--mount"]
        sweep.prefix += ["--preserve-credentials", f"--wdns={sweep.folder}"]
        yield Path(f"/proc/{holder.pid}/root{sweep.workspace}")


def test_a_full_disk_stops_the_sweep_and_loses_nothing(sweep, undisturbed, small_disk):
    def look():
        """SQLite resolves links, so it cannot open a file of another namespace."""
        sweep.workspace = Path(tempfile.mkdtemp(dir=sweep.folder))
        shutil.copytree(small_disk, sweep.workspace, dirs_exist_ok=True)

    sweep.close_gate()
    process = sweep.start()
    sweep.held()
    sweep.wait_for(lambda: b"baseline seed 0" in read(small_disk / "mlflow.db"))
    with (small_disk / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError):
        while True:
            filler.write(bytes(4096))
    said = sweep.finish(process, code=2)
    assert "is full" in said and str(sweep.workspace) in said
    look()
    assert sweep.runs() and sweep.running_runs() == 0
    assert sweep.trials()["baseline", 0]["status"] == "pending"

    (small_disk / "filler").unlink()
    before = sweep.epochs_trained()
    sweep.run()
    assert sweep.epochs_trained() == before + 4
    look()
    assert sweep.outcome() == undisturbed


def read(path):
    return path.read_bytes() if path.exists() else b""
