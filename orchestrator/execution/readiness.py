"""Whether a cluster's nodes are fit to train on. A fault is the rest of "Node X ...", or ""."""

import socket
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from nets.errors import InputError
from nets.files import writable
from orchestrator.execution.cluster_file import ClusterFile

WAIT_SECONDS = 180
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def await_nodes(
    joined: Callable[[], Sequence[str]], file: ClusterFile | None, least: int | None, wait: float
) -> None:
    """`ray up` returns before the workers join. `joined` gives the live nodes' addresses."""
    wanted = least or (file.size if file else 1)
    deadline, told = time.monotonic() + wait, False
    # A restarted machine is listed twice for a moment. Without a file, nodes may share a machine.
    while len(present := set(joined()) if file else joined()) < wanted:
        absent = (
            [host for host in file.provider.worker_ips if _ip(host) not in present] if file else []
        )
        state = f"{len(present)} of {wanted} nodes have joined"
        state += f". Missing: {', '.join(absent)}" if absent else ""
        if time.monotonic() >= deadline:
            raise InputError(
                f"Only {state}. A first install takes minutes, and the head's "
                "/tmp/ray/session_latest/logs/monitor.* say how each node is doing. Give a longer "
                f"--wait, or go on with --min-nodes {len(present)}."
            )
        if not told:
            print(f"{state}. Waiting up to {wait:g} s.", file=sys.stderr)
            told = True
        time.sleep(1)


def _ip(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError:
        return host


def nvidia_cards() -> int:
    """The cards that are plugged in, whether or not a driver works."""
    return sum(
        (device / "vendor").read_text().startswith(_NVIDIA)
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def gpu_fault(expected: int, offered: int, usable: int) -> str:
    """`offered` is Ray's count of the node's GPUs, and `usable` is PyTorch's."""
    if offered < expected:
        return (
            f"has {offered} GPU(s), not {expected}. Check nvidia-smi there, "
            "or change metadata.gpus_per_node in cluster.yaml"
        )
    if usable < expected:
        return (
            f"has {offered} GPU(s), of which PyTorch can use {usable}. "
            "Check that its NVIDIA driver suits PyTorch's CUDA version"
        )
    return ""


def path_fault(files: Sequence[str], cache: Path) -> str:
    for file in map(Path, files):
        try:
            if file.is_dir():
                next(file.iterdir())
            else:
                file.open("rb").close()
        except (OSError, StopIteration) as error:
            reason = getattr(error, "strerror", "the folder is empty")
            return f"cannot read {file} ({reason}). Every node needs the dataset at that path"
    return "" if writable(cache) else f"cannot write to {cache}. Choose another --workspace"
