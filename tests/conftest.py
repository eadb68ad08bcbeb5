import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

import orchestrator  # noqa: F401 - turns the libraries' telemetry off before any test imports them

# A background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

LONGEST_FILES = ("upgrade", "faults", "synthesis", "search", "runner", "tracking")


def pytest_collection_modifyitems(items):
    """The folders with the longest files go first, so that parallel workers finish together."""
    ranks = {folder: rank for rank, folder in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the `ssdd`, `dashcam`, `exdark` and `bccd` datasets."""
    folder = os.environ.get("ORCHESTRATOR_TEST_DATA")
    if not folder:
        pytest.skip("ORCHESTRATOR_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, with a new profile. CI may not skip the tests that need it."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        required = os.environ.get("ORCHESTRATOR_TEST_BROWSER") == "required"
        (pytest.fail if required else pytest.skip)("needs chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture(scope="session")
def running():
    """A context in which a server's command runs and `ready()` has stopped failing."""

    @contextlib.contextmanager
    def run(command, ready, stop=signal.SIGTERM, **options):
        server = subprocess.Popen(command, start_new_session=True, **options)
        try:
            deadline = time.monotonic() + 300
            while True:
                assert server.poll() is None, f"{command} exited with {server.returncode}"
                try:
                    ready()
                    break
                except Exception:  # each client has errors of its own for "not yet"
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.2)
            yield server
        finally:
            if server.poll() is None:
                os.killpg(server.pid, stop)
            server.wait()

    return run


@pytest.fixture(scope="session")
def free_ports():
    """So many different free ports on loopback."""

    def find(count):
        with contextlib.ExitStack() as stack:
            held = [
                stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
            ]
            return [each.getsockname()[1] for each in held]

    return find


@pytest.fixture(scope="module")
def serve_s3(running, free_ports):
    """A context in which SeaweedFS serves a folder, which gives a client of it."""
    boto3 = pytest.importorskip("boto3")
    if not shutil.which("weed"):
        pytest.skip("needs weed, from conda-forge's seaweedfs, on PATH")
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        "weed",
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=64",
        "-volume.preStopSeconds=0",
        "-filer.localSocket=filer.sock",
        "-s3.localSocket=s3.sock",
    ] + [f"-{name}={port}" for name, port in ports.items()]

    @contextlib.contextmanager
    def serve(folder, key, secret, stop=signal.SIGTERM):
        account = {"credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [{"name": "ada", **account}]}))
        patch.setenv("AWS_ACCESS_KEY_ID", key)
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        client = boto3.Session().client("s3")
        with (
            (folder / "log").open("a") as log,
            running(command, client.list_buckets, stop, cwd=folder, stderr=log),
        ):
            yield client

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_S3_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        yield serve
