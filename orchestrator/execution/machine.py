"""What one machine has to offer, asked on that machine."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from nets.config import Precision
from nets.hardware import best_precision, default_device, device_name


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: int
    """Bytes on one GPU, or on the node if it has none."""
    device: str
    precision: Precision


def probe(cpus: int, gpus: int) -> Node:
    device = default_device()
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = min([psutil.virtual_memory().total, *_container_limit("memory.max")])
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
