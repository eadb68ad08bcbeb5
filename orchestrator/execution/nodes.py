"""Asking each node of a running Ray cluster the same question."""

import os
import signal
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nets.errors import InputError
from orchestrator.words import redact

Value = TypeVar("Value")
ANSWER_SECONDS = 300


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
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    calls = []
    for node in sorted(alive(), key=lambda node: node["NodeManagerAddress"]):
        there: Any = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        remote = ray.remote(num_cpus=0, scheduling_strategy=there, **options)(task)
        calls.append((node["NodeManagerAddress"], remote.remote(node["Resources"])))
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


def kill(node: str, pid: int) -> None:
    """End a worker that may be frozen, and so cannot be asked to."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there: Any = NodeAffinitySchedulingStrategy(node, soft=False)
    ray.remote(num_cpus=0, scheduling_strategy=there)(lambda: os.kill(pid, signal.SIGKILL)).remote()
