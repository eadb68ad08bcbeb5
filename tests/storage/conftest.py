import shutil
import subprocess

import pytest

from orchestrator.storage.backend import Storage


@pytest.fixture
def nodes(tmp_path):
    """One folder through two FUSE mounts, each with its own caches and its own `flock`."""
    if not shutil.which("bindfs"):
        pytest.skip("needs bindfs on PATH")
    server, *mounts = folders = [tmp_path / name for name in ("server", "one", "other")]
    for folder in folders:
        folder.mkdir()
    caches = "negative_timeout=60,entry_timeout=60,attr_timeout=60"
    try:
        for mount in mounts:
            if subprocess.run(
                ["bindfs", "--no-allow-other", "-o", caches, server, mount]
            ).returncode:
                pytest.skip("FUSE mounts are not allowed here")
        yield [Storage.at(str(mount)) for mount in mounts]
    finally:
        for mount in mounts:
            subprocess.run(["fusermount", "-uzq", mount])
