"""Ray's head, started as the product starts it, on a machine with only loopback."""

import shutil
import subprocess
import sys

import pytest

SCRIPT = """
import os, pathlib, sys, psutil, ray
from orchestrator.execution.cluster import Cluster

with Cluster("local", pathlib.Path("ray.log")) as cluster:
    cluster.start()
    family = psutil.Process().children(recursive=True)
    print(ray.util.get_node_ip_address(), *(" ".join(each.cmdline()) for each in family), sep="\\n")
"""


@pytest.mark.slow
@pytest.mark.engine
def test_the_process_that_queries_cloud_addresses_never_starts(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    if not shutil.which("ip") or subprocess.run([*isolated, "sh", "true"]).returncode:
        pytest.skip("needs a private network namespace")
    command = [*isolated, "sh", sys.executable, "-c", SCRIPT]
    address, *processes = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert address == "127.0.0.1"
    assert any("gcs_server" in each for each in processes)
    assert not any("dashboard/dashboard.py" in each for each in processes)
