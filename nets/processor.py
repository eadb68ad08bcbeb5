"""What this machine's CPU is. Importing this does not import PyTorch."""

import platform
from pathlib import Path

from nets.config import Precision


def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(":", 1)[1].strip() for line in lines if line.startswith(field)), "")


def cpu_name() -> str:
    return _cpu_info("model name") or f"{platform.machine()} CPU"


def cpu_precision() -> Precision:
    return "bf16" if {"avx512_bf16", "amx_bf16"} & set(_cpu_info("flags").split()) else "fp32"
