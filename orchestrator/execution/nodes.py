"""Whether a cluster's nodes are fit to train on. A fault is the rest of "Node X ...", or ""."""

import socket
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from nets.errors import InputError
from nets.files import writable
from orchestrator.execution.cluster_file import ClusterFile
from orchestrator.words import redact

Value = TypeVar("Value")
ANSWER_SECONDS = 300
WAIT_SECONDS = 180


def alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def refuse(faults: Sequence[tuple[str, str]]) -> None:
    """Describe the first node's fault, and name the other nodes that have one."""
    if failing := [(host, fault) for host, fault in faults if fault]:
        others = ", ".join(host for host, _ in failing[1:])
        host, fault = failing[0]
        raise InputError(f"Node {host} {fault}.{f' Also failing: {others}.' if others else ''}")


def on_every_node(
    task: Callable[[dict[str, float]], Value], **options: Any
) -> list[tuple[str, Value]]:
    """Each node's address, with what `task` returned there given the node's resources."""
    import ray

    calls = []
    for node in sorted(alive(), key=lambda node: node["NodeManagerAddress"]):
        call = pinned(task, node["NodeID"], **options).remote(node["Resources"])
        calls.append((node["NodeManagerAddress"], call))
    answers = []
    for host, call in calls:
        try:
            answers.append((host, ray.get(call, timeout=ANSWER_SECONDS)))
        except ray.exceptions.GetTimeoutError:
            raise InputError(
                f"Node {host} has not answered in {ANSWER_SECONDS} s. "
                "Look there for a mount that hangs, or a firewall."
            ) from None
        except ray.exceptions.RayError as error:
            reason = redact(str(error).strip().splitlines()[-1])
            raise InputError(
                f"Node {host} cannot run trials ({reason}). Check that it is up, and has "
                "this release of the project installed."
            ) from None
    return answers


def pinned(work: Callable[..., Any], node: str, **options: Any) -> Any:
    """A function for Ray to run on that node, where it takes no device."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there: Any = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=there, **options)(work)


def await_nodes(
    joined: Callable[[], Sequence[str]],
    file: ClusterFile | None,
    least: int | None,
    wait: float | None,
) -> None:
    """`ray up` returns before the workers join. `joined` gives the live nodes' addresses."""
    wanted, wait = least or (file.size if file else 1), WAIT_SECONDS if wait is None else wait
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
