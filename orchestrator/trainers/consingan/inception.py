"""Getting the weights that SIFID is defined on."""

import logging
from pathlib import Path

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gan.quality import imagenet_stem
from nets.errors import InputError
from nets.files import atomic
from orchestrator.storage.backend import Storage
from orchestrator.trainers.consingan.options import INCEPTION
from orchestrator.workspace import Workspace

FOLDER, FILE = "inception", "stem.safetensors"


def read_stem(path: Path) -> dict[str, Tensor]:
    try:
        stem = imagenet_stem(load_file(path))
    except (OSError, SafetensorError):
        stem = None
    if stem is None:
        raise InputError(
            f"synthetic.inception: {path} is not a .safetensors file of timm's {INCEPTION}, the "
            "only weights that SIFID is defined on. Give that file, or null to do without SIFID."
        )
    return stem


def _from_hub(download: bool) -> str:
    file = f"timm/{INCEPTION}", "model.safetensors"
    if download := download and not try_to_load_from_cache(*file):
        get_hf_file_metadata(hf_hub_url(*file))  # Offline, the download would retry for 20 s.
    return hf_hub_download(*file, local_files_only=not download)


def supply(setting: str | None, storage: Storage, workspace: Workspace, *, download: bool) -> str:
    """Put the weights where every node finds them. Returns why SIFID is unavailable, or ""."""
    if setting is None:
        return "SIFID is unavailable: synthetic.inception is null."
    if setting != INCEPTION:
        stem = read_stem(Path(setting))
    elif storage.exists(f"{FOLDER}/{FILE}"):
        return ""
    else:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            found = _from_hub(download)
        except Exception:  # The hub's client raises its HTTP library's errors as well as its own.
            why = "could not be downloaded" if download else "is not on this machine"
            return (
                f"SIFID is unavailable: timm's {INCEPTION} {why}. "
                "Set synthetic.inception to a copy of its model.safetensors."
            )
        stem = read_stem(Path(found))
    path = workspace.root / FOLDER / FILE
    with atomic(path) as partial:
        save_file(stem, partial)
    storage.put(path, f"{FOLDER}/{FILE}")
    return ""


def stored_stem(storage: Storage) -> dict[str, Tensor]:
    with storage.folder(FOLDER) as folder:
        return read_stem(folder / FILE)
