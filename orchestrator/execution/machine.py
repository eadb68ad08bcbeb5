"""What one machine has to offer, asked on that machine."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from nets.config import Precision
from nets.processor import cpu_name, cpu_precision
from orchestrator.execution.gpus import visible


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: int
    """Bytes on one GPU, or on the node if it has none."""
    device: str
    precision: Precision


def probe(cpus: int, gpus: int) -> Node:
    if not visible():
        memory = min([psutil.virtual_memory().total, *_container_limit("memory.max")])
        return Node(cpus, gpus, memory, cpu_name(), cpu_precision())
    import torch

    from nets.hardware import best_precision, device_name

    memory = torch.cuda.get_device_properties(device := torch.device("cuda")).total_memory
    return Node(cpus, gpus, memory, device_name(device), best_precision(device))


def local_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return max(1, min(cpus, quota[0] // quota[1])) if quota else cpus


def _container_limit(name: str) -> list[int]:
    """A container sees the host's cores and memory, but may use only its share."""
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.exists() else ["max"]
    return [] if "max" in words else [int(word) for word in words]
