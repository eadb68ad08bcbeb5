"""Sweeps against real PostgreSQL and SeaweedFS's S3 server, with MLflow's server on both.

Debian's `postgresql` and conda-forge's `seaweedfs` provide the programs, which must be on PATH.
"""

import contextlib
import getpass
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import psutil
import pytest
import requests
from mlflow import MlflowClient

from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study
from orchestrator.tracking.registry import register_champion, resolve_model
from orchestrator.tracking.server import announce
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.detector.package import save_package
from orchestrator.workspace import Workspace
from tests.tracking import pages

psycopg = pytest.importorskip("psycopg")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(shutil.which, ["initdb", "postgres", "weed"])),
        reason="needs initdb, postgres and weed on PATH",
    ),
]

# Every credential holds this, so one search finds any of them, percent-encoded or not.
MARK = "Canary7"
PASSWORD, KEY, SECRET = f"{MARK}/p@ss{MARK}", f"AKIA{MARK}", f"{MARK}/s+{MARK}"
BUCKETS = ("artifacts", "checkpoints")
SPACE = """
name: small
seeds: 1
quick:
  model.width: 0.125
  train.image_size: 64
  train.epochs: 2
  train.batch: 8
  train.micro_batch: 4
  train.precision: fp32
settings:
  data.simulated: {train: 16, val: 8, test: 8}
  resources.threads: 1
"""


@pytest.fixture(scope="module")
def postgres(running, free_ports):
    """The database's URI."""
    (port,) = free_ports(1)
    uri = f"postgresql://ada:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
    # PostgreSQL refuses to run as root, and other users cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        shutil.chown(folder, user or os.geteuid())
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        create = "initdb data -U ada --pwfile password --auth scram-sha-256 -E UTF8 --no-sync"
        subprocess.run(create.split(), check=True, **options)
        serve = f"postgres -D data -h 127.0.0.1 -p {port} -F -c unix_socket_directories="
        # On SIGTERM it would wait for MLflow's pooled connections to close.
        with running(serve.split(), lambda: psycopg.connect(uri).close(), signal.SIGINT, **options):
            yield uri


@pytest.fixture(scope="module")
def s3(serve_s3, tmp_path_factory):
    with serve_s3(tmp_path_factory.mktemp("s3"), KEY, SECRET) as client:
        for bucket in BUCKETS:
            client.create_bucket(Bucket=bucket)
            keep = {"Status": "Enabled"}  # so that files that were deleted can be searched
            client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration=keep)
        yield client


@pytest.fixture(scope="module")
def server(postgres, s3, running, free_ports, tmp_path_factory):
    """The address of the MLflow server that the manual starts."""
    (port,) = free_ports(1)
    command = f"-m mlflow server --artifacts-destination s3://artifacts --workers 1 --port {port}"
    variables = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": postgres,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    address = f"http://127.0.0.1:{port}"
    health = partial(requests.get, f"{address}/health", timeout=120)
    folder = tmp_path_factory.mktemp("server")
    with running([sys.executable, *command.split()], health, cwd=folder, env=variables):
        yield address


def objects(s3, bucket, *, deleted=False):
    """Contents by key. With `deleted`, of every version that there has been, end to end."""
    found = defaultdict(bytes)
    for page in s3.get_paginator("list_object_versions").paginate(Bucket=bucket):
        for each in page.get("Versions", []):
            if each["Size"] and (deleted or each["IsLatest"]):
                answer = s3.get_object(Bucket=bucket, Key=each["Key"], VersionId=each["VersionId"])
                found[each["Key"]] += answer["Body"].read()
    return dict(found)


def files(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def sweeps(server, tmp_path_factory):
    """One seed; a second on two workers; both from a new workspace; keys in the URI."""
    folder = tmp_path_factory.mktemp("sweeps")
    (folder / "small.yaml").write_text(SPACE)
    storage = "s3://checkpoints/small"
    with_keys = storage.replace("://", f"://{KEY}:{quote(SECRET, safe='')}@")
    outputs = []
    with tempfile.TemporaryDirectory() as ray:  # its sockets need a short path
        variables = os.environ | {
            "MLFLOW_TRACKING_URI": server,
            "MLFLOW_TRACKING_USERNAME": "ada",
            "MLFLOW_TRACKING_PASSWORD": PASSWORD,
            "RAY_TMPDIR": ray,
        }
        workers = min(2, len(os.sched_getaffinity(0)))
        for options, code in (
            (f"--storage {storage}", 0),
            (f"--storage {storage} --seeds 2 --set resources.workers={workers}", 0),
            (f"--storage {storage} --seeds 2 --workspace other", 0),
            (f"--storage {with_keys} --seeds 3", 2),
        ):
            command = f"-m orchestrator.sweep small.yaml --address local {options}".split()
            done = subprocess.run(
                [sys.executable, *command], cwd=folder, env=variables, capture_output=True
            )
            outputs.append((done.stdout + done.stderr).decode())
            assert done.returncode == code, outputs[-1]
        return SimpleNamespace(folder=folder, outputs=outputs, ray_files=files(ray))


def test_a_sweep_runs_and_registers(sweeps, server, s3, images, predicted, tmp_path, monkeypatch):
    assert "version 1 of 'small-demo': models:/small-demo@champion" in sweeps.outputs[0]
    workspace = Workspace(sweeps.folder / "runs")
    assert not workspace.mlflow_database.exists()
    assert not workspace.artifacts.exists()

    client, study = MlflowClient(server, server), Study.load(workspace, "small-demo")
    checkpoints, artifacts = objects(s3, "checkpoints"), objects(s3, "artifacts")
    assert len(study.trials) == 2
    for trial in study.trials:
        run = client.get_run(trial.run_id)
        assert (run.info.status, run.data.metrics["map50"]) == ("FINISHED", trial.metrics["map50"])
        assert [each.step for each in client.get_metric_history(trial.run_id, "loss")] == [1, 2]
        weights = TrialFiles.of(workspace, trial.identity).weights.read_bytes()
        assert checkpoints[f"small/trials/{trial.identity}/weights.safetensors"] == weights
        folder = f"{run.info.experiment_id}/{trial.run_id}/artifacts"
        assert artifacts[f"{folder}/weights.safetensors"] == weights
    assert not [key for key in checkpoints if "/trials/" not in key or "checkpoint" in key]
    assert any(key.endswith(f"{study.parent_run_id}/artifacts/report.html") for key in artifacts)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    first = TrialFiles.of(workspace, study.trials[0].identity).weights
    options = ("--confidence", "0", "--workspace", tmp_path / "laptop")
    found = predicted("models:/small-demo/1", *options)
    assert len(found[0]) > 0
    assert [each.tolist() for each in found] == [e.tolist() for e in predicted(first, *options)]


def test_a_new_workspace_trains_nothing_and_adds_no_version(sweeps):
    study = Study.load(Workspace(sweeps.folder / "other"), "small-demo")
    assert [(trial.status, trial.reused) for trial in study.trials] == [("finished", True)] * 2
    assert "is already registered" in sweeps.outputs[2]


def test_no_credential_is_written_anywhere(sweeps, postgres, s3):
    assert "holds a credential" in sweeps.outputs[3]
    written = files(sweeps.folder) | sweeps.ray_files | {"output": str(sweeps.outputs).encode()}
    for bucket in BUCKETS:
        written |= objects(s3, bucket, deleted=True)
    for searched in ("-ray.log", "checkpoint.safetensors"):  # Ray's log, and deleted objects.
        assert any(name.endswith(searched) for name in written)
    with psycopg.connect(postgres) as database:
        tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        for (table,) in tables.fetchall():
            written[table] = str(database.execute(f'TABLE "{table}"').fetchall()).encode()
    assert b"--storage s3://" in written["tags"]
    assert [name for name, content in written.items() if MARK.encode() in content] == []


@pytest.mark.parametrize("route", ["database", "bucket"])
def test_a_client_that_goes_straight_to(
    route, server, postgres, s3, workspace, make_study, weights, monkeypatch, capfd
):
    """The two set-ups that need the `services` extra."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres if route == "database" else server)
    if route == "bucket":
        MlflowClient(server).create_experiment(route, "s3://artifacts/direct")
    study = make_study({route: [0.3]}, name=route)
    shutil.copy(weights, TrialFiles.of(workspace, study.trials[0].identity).weights)
    with Tracker(workspace, study) as tracker:
        assert tracker.flush()
        sentence = register_champion(workspace, study, study.trials[0], save_package)
    assert sentence.endswith(f"models:/{route}@champion")
    found = resolve_model(workspace, f"models:/{route}@champion")
    assert found.read_bytes() == weights.read_bytes()
    assert found.is_relative_to(workspace.artifacts) == (route == "database")
    written = files(workspace.root) | {"output": str(capfd.readouterr()).encode()}
    assert [name for name, content in written.items() if MARK.encode() in content] == []


def test_the_pages_of_a_shared_server(
    browser, server, workspace, make_study, weights, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    study = pages.record(workspace, make_study, weights, "shared")
    announce(port := urlsplit(server).port, port)
    link = pages.printed_link(capsys.readouterr().out.splitlines(), study.name)
    pages.check_all(browser, link, study)


@pytest.fixture
def head(tmp_path, workspace, postgres, s3, free_ports, monkeypatch):
    """The cluster file of a head on this machine, whose MLflow uses PostgreSQL and S3.

    `ssh` talks to its own `sshd` through a pipe, and neither touches the user's home.
    """
    sshd, ssh = shutil.which("sshd", path="/usr/sbin"), shutil.which("ssh")
    if not (sshd and ssh) or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs ssh, sshd and the right to make namespaces")
    (home := tmp_path / "head" / ".orchestrator").mkdir(parents=True)
    key, tools = tmp_path / "key", tmp_path / "bin"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    serve = f"mount -t tmpfs none /run && mkdir /run/sshd && exec {sshd} -i -f {tmp_path}/sshd"
    cluster = {
        "provider": {"type": "local", "head_ip": "127.0.0.1"},
        "auth": {
            "ssh_user": getpass.getuser(),
            "ssh_private_key": str(key),
            "ssh_proxy_command": shlex.join(["unshare", "--mount", "sh", "-c", serve]),
        },
        "metadata": {
            "storage": "s3://checkpoints/head",
            "workspace": str(workspace.root),
            "mlflow_port": free_ports(1)[0],
        },
    }
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    variables |= {
        "MLFLOW_TRACKING_URI": postgres,
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    texts = {
        tmp_path / "sshd": f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
        f"SetEnv HOME={home.parent}\n",
        tools / "ssh": f'#!/bin/sh\nexec {ssh} -F none -oUserKnownHostsFile={key}.hosts "$@"\n',
        home / "activate": shlex.join(["export", *map("=".join, variables.items())]),
        (file := home.parent / "ray_bootstrap_config.yaml"): json.dumps(cluster),
    }
    tools.mkdir()
    for path, text in texts.items():
        path.write_text(text)
    (tools / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    yield file
    with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
        mlflow = psutil.Process(int((home / "mlflow" / "pid").read_text()))
        mlflow.terminate()
        psutil.wait_procs([mlflow], 60)


def test_the_pages_of_a_clusters_head(
    browser, head, postgres, workspace, make_study, weights, start, port, monkeypatch
):
    MlflowClient(postgres).create_experiment("head", "s3://artifacts/head")
    with monkeypatch.context() as on_head:
        on_head.setenv("MLFLOW_TRACKING_URI", postgres)
        study = pages.record(workspace, make_study, weights, "head")
    assert not workspace.artifacts.exists()
    command = [sys.executable, "-m", "orchestrator.ui", "--cluster", head, "--port", str(port)]
    tunnel = start(command, port, stdout=subprocess.PIPE, text=True)
    pages.check_all(browser, pages.printed_link(tunnel.stdout, study.name), study)


def test_a_wrong_password_is_reported_without_it(postgres, workspace, make_study, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres.replace("ada:", "ada:wrong"))
    study = make_study({"none": [0.3]})
    sentence = register_champion(workspace, study, study.trials[0], save_package)
    assert "password authentication failed" in sentence
    assert MARK not in sentence + (workspace.logs / "mlflow.log").read_text()
