import errno
import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from nets.errors import InputError
from orchestrator import cli, release, sweep, ui
from orchestrator.execution import nodes
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.execution.failures import Failure
from orchestrator.workspace import require_local_disk

FILE = ClusterFile.read(Path(__file__).parents[2] / "cluster.yaml")
EVERY = [FILE.provider.head_ip, *FILE.provider.worker_ips]


def test_late_nodes_are_waited_for_and_absent_ones_named(capsys):
    arrivals = iter([EVERY[:7], EVERY])
    nodes.await_nodes(lambda: next(arrivals), FILE, None, wait=60)
    assert "7 of 8" in capsys.readouterr().err
    restarted = [*EVERY[:7], EVERY[1]]
    with pytest.raises(InputError, match=f"7 of 8 .* Missing: {EVERY[7]}\\..*--min-nodes 7"):
        nodes.await_nodes(lambda: restarted, FILE, None, wait=0)
    nodes.await_nodes(lambda: restarted, FILE, 7, wait=0)


def test_an_empty_mount_point_is_not_a_dataset(tmp_path):
    (tmp_path / "ships").mkdir()
    assert "empty" in nodes.path_fault([str(tmp_path / "ships")], tmp_path)
    assert "No such file" in nodes.path_fault([str(tmp_path / "ships/1.jpg")], tmp_path)
    assert "cannot write" in nodes.path_fault([__file__], Path(os.devnull, "cache"))
    assert not nodes.path_fault([__file__, str(tmp_path)], tmp_path)


def test_a_difference_is_named():
    versions, sums = release.versions(), {"nets/errors.py": release.checksums()["nets/errors.py"]}
    assert not release.difference(versions, sums)
    for name in ("this project", "torch", "ray"):
        assert f"of {name}, not 0.0" in release.difference(versions | {name: "0.0"}, sums)
    assert release.difference(versions, {"nets/errors.py": 0}) == "a different nets/errors.py"
    assert release.difference(versions, {"nets/new.py": 0}) == "no nets/new.py"


@pytest.mark.parametrize("in_a_worker", [False, True])
def test_a_full_disk_ends_any_command_in_one_line(capsys, in_a_worker):
    error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "runs/datasets")

    def main():
        raise Failure.of(error) if in_a_worker else error

    with pytest.raises(SystemExit, match="2"):
        cli.run(main)
    (line,) = capsys.readouterr().err.splitlines()
    assert f"a disk is full ({error})" in line


@pytest.fixture
def nfs(tmp_path, monkeypatch):
    """A folder that the mount table calls NFS, with a local disk mounted inside it."""
    kinds = {"/": "ext4", tmp_path / "nfs": "nfs4", tmp_path / "nfs/disk": "xfs"}
    mounts = [SimpleNamespace(mountpoint=str(path), fstype=kind) for path, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    return tmp_path / "nfs"


def test_sqlite_is_refused_on_a_network_file_system_only(nfs, tmp_path):
    (tmp_path / "link").symlink_to(nfs)
    for folder in (nfs, tmp_path / "link/runs"):
        with pytest.raises(InputError, match=r"network file system \(nfs4\).*--workspace"):
            require_local_disk(folder / "mlflow.db")
    for folder in (nfs / "disk", tmp_path / "nfs2"):
        require_local_disk(folder / "mlflow.db")


def test_the_commands_refuse_it_before_making_a_database(nfs, monkeypatch):
    monkeypatch.setattr("sys.argv", ["sweep", "loss", "--workspace", str(nfs)])
    for command in (sweep.main, lambda: ui.main(["--workspace", str(nfs)])):
        with pytest.raises(InputError, match="network file system"):
            command()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{nfs}/other.db")
    with pytest.raises(InputError, match="Point MLFLOW_TRACKING_URI"):
        ui.main(["--workspace", str(nfs / "disk")])
    assert not list(nfs.rglob("*.db"))
