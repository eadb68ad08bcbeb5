"""What a device can do, and how to use it."""

import ctypes
import platform
from contextlib import AbstractContextManager
from typing import Literal

import torch
from numpy.typing import NDArray
from torch import Tensor

from nets.config import Precision
from nets.processor import cpu_name, cpu_precision

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return cpu_name()


def best_precision(device: torch.device) -> Precision:
    """The fastest format that the hardware computes natively. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    return cpu_precision()


def chosen_precision(setting: Precision | Literal["auto"], device: torch.device) -> Precision:
    return best_precision(device) if setting == "auto" else setting


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager:
    # Cached casts would go stale inside a CUDA graph, and no weight is used twice in a pass.
    return torch.autocast(
        device.type, DTYPES[precision], enabled=precision != "fp32", cache_enabled=False
    )


def upload(array: NDArray, device: torch.device) -> Tensor:
    """A tensor of `array` on `device`, sent without making the host wait for a GPU."""
    if device.type == "cpu":
        return torch.from_numpy(array)
    return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)


def keep_freed_memory() -> None:
    """Stop glibc from unmapping every large tensor, which costs page faults at each CPU step.

    A thread other than the first has its own arena of 64 MiB heaps, which only the padding keeps.
    There, larger tensors are still unmapped, unless the process started with one arena.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_max = -1, -2, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, -1)  # Never. The largest positive value is only 2 GiB.
        mallopt(top_pad, 2**26)
        mallopt(mmap_max, 0)
