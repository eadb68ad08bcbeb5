"""A trainer's state between two epochs, as tensors and JSON in one safetensors file."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from nets.errors import InputError
from nets.files import atomic
from nets.training.trainer import Trainer

FORMAT = 1
BOX_LOSS = "box_loss/"
"""Starts the names of the box loss's buffers, if it has any."""
History = list[dict[str, float]]


class Damaged(Exception):
    """The file is not what was written."""


def save_checkpoint(
    trainer: Trainer, history: History, path: Path, previous: Path | None = None
) -> None:
    """The checkpoint that was at `path` is kept as `previous`."""
    tensors = {"values": trainer.state.values, "average": trainer.average_state.values}
    for owner, optimizer in trainer.optimizers.items():
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{owner}/{index}/{name}": tensor for name, tensor in state.items()}
    for name, buffer in trainer.box_loss.state_dict().items():
        tensors[BOX_LOSS + name] = buffer.clone(memory_format=torch.contiguous_format)
    tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    record = {
        "format": FORMAT,
        "offsets": trainer.state.offsets,
        "updates": trainer.updates,
        "scaler": trainer.scaler.state_dict(),
        "history": history,
        "checksum": _checksum(tensors),
    }
    if previous and path.exists():
        path.replace(previous)
    with atomic(path) as partial:
        save_file(tensors, partial, metadata={"checkpoint": json.dumps(record)})


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def load_newest(trainer: Trainer, paths: Iterable[Path]) -> History:
    """Load the first of `paths` that is whole. With none, `trainer` stays at its start."""
    for path in paths:
        with suppress(FileNotFoundError, Damaged):
            return load_checkpoint(trainer, path)
    return []


def load_checkpoint(trainer: Trainer, path: Path) -> History:
    """Put `trainer` where the checkpoint was taken, and return the epochs up to there."""
    try:
        with safe_open(path, "pt") as file:
            record = json.loads(file.metadata()["checkpoint"])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError):
        raise Damaged(path) from None
    if record["format"] != FORMAT or record["offsets"] != trainer.state.offsets:
        raise InputError(
            f"{path} was written by a newer release or for another model. "
            "Upgrade, or delete it to train this trial from the start."
        )
    if record["checksum"] != _checksum(tensors):
        raise Damaged(path)
    trainer.state.values.copy_(tensors.pop("values"))
    trainer.average_state.values.copy_(tensors.pop("average"))
    buffers = [name for name in tensors if name.startswith(BOX_LOSS)]
    trainer.box_loss.load_state_dict({n.removeprefix(BOX_LOSS): tensors.pop(n) for n in buffers})
    states: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for key, tensor in tensors.items():
        owner, index, name = key.split("/")
        states[owner][int(index)][name] = tensor.clone()
    for owner, optimizer in trainer.optimizers.items():
        optimizer.load_state_dict({**optimizer.state_dict(), "state": states[owner]})
    trainer.scaler.load_state_dict(record["scaler"])
    trainer.updates, trainer.epoch = record["updates"], len(record["history"])
    return record["history"]
