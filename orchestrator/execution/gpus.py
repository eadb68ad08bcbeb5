"""Whether PyTorch can use this machine's GPUs. A fault is the rest of "Node X ...", or ""."""

import os
import shutil
import subprocess
import warnings
from pathlib import Path

from orchestrator.words import plural

# remote/install.sh chooses a build by the same figures.
OLDEST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA."""
CUDA_12_BUILD = "torch<2.11"
"""From 2.11 on, pip's default build is for CUDA 13."""
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/nvhost-gpu")
"""Of NVIDIA's driver, of its form in WSL, of AMD's and of Jetson's."""


def visible() -> int:
    """The GPUs that PyTorch sees. Its import takes seconds, and is spared without a driver."""
    if not (any(map(os.path.exists, _DEVICE_FILES)) or shutil.which("nvidia-smi")):
        return 0
    import torch

    with warnings.catch_warnings(action="ignore"):  # `fault` says the same, with the remedy.
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def cards() -> int:
    """The NVIDIA cards that are plugged in, whether or not a driver works."""
    return sum(
        (device / "vendor").read_text().startswith(_NVIDIA)
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def too_few(offered: int, expected: int) -> str:
    advice = "Check nvidia-smi there, or change metadata.gpus_per_node in cluster.yaml"
    return f"has {plural(offered, 'GPU')}, not {expected}. {advice}" if offered < expected else ""


def fault(offered: int) -> str:
    """PyTorch must be able to use the `offered` GPUs, and at least one if nvidia-smi lists any."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    drivers = [] if hidden else _drivers()
    if not (offered or drivers) or (usable := _usable()) >= max(offered, bool(drivers)):
        return ""
    import torch

    return (
        f"has {plural(offered or len(drivers), 'GPU')}, of which PyTorch {torch.__version__} can "
        f"use {usable}. {remedy(drivers[0] if drivers else None, torch.version.cuda)}. "
        "To train without the GPUs, set CUDA_VISIBLE_DEVICES to nothing"
    )


def remedy(driver: str | None, cuda: str | None) -> str:
    """What to install, given the driver's version and the CUDA that PyTorch was built for."""
    needed = OLDEST_DRIVER[12 if cuda and cuda.startswith("12.") else 13]
    if not driver:
        return f"nvidia-smi lists no GPU. Install NVIDIA driver {needed} or later"
    major = int(driver.split(".")[0])
    build = "torch" if major >= OLDEST_DRIVER[13] else CUDA_12_BUILD
    install = f"`pip install --force-reinstall '{build}' torchvision` (on a cluster, on every node)"
    if major < needed:
        found = f"needs NVIDIA driver {needed} or later for CUDA {cuda}" if cuda else "has no CUDA"
        other = f", or a CUDA 12 build: {install}" if major >= OLDEST_DRIVER[12] else ""
        return f"This build {found}, and the driver is {driver}. Install driver {needed}{other}"
    if not cuda:
        return f"This build has no CUDA. For driver {driver}, run {install}"
    return (
        f"Driver {driver} suits its CUDA {cuda}, so check CUDA_VISIBLE_DEVICES, and reboot if the "
        f"driver was just updated. A GPU older than Turing needs `pip install '{CUDA_12_BUILD}' "
        "torchvision`"
    )


def _drivers() -> list[str]:
    """The driver's version, once for each GPU that nvidia-smi lists."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return [line.strip() for line in answer.stdout.splitlines() if line[:1].isdigit()]


def _usable() -> int:
    """The GPUs that PyTorch can open and has kernels for. It takes none of their memory."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        count = visible()
        built = [name[3:].rstrip("af") for name in torch.cuda.get_arch_list() if name[:3] == "sm_"]
        oldest = min((divmod(int(name), 10) for name in built), default=(0, 0))
        return sum(torch.cuda.get_device_capability(index) >= oldest for index in range(count))
