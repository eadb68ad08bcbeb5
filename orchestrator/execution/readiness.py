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
