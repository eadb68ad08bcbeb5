"""A trainer's state between two epochs, as tensors and JSON in one safetensors file."""

import json
from collections import defaultdict
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from nets.errors import InputError
from nets.files import atomic
from nets.training.trainer import Trainer

FORMAT = 1
History = list[dict[str, float]]


def save_checkpoint(trainer: Trainer, history: History, path: Path) -> None:
    tensors = {"values": trainer.state.values, "average": trainer.average_state.values}
    for index, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
    record = {
        "format": FORMAT,
        "offsets": trainer.state.offsets,
        "updates": trainer.updates,
        "scaler": trainer.scaler.state_dict(),
        "history": history,
    }
    with atomic(path) as partial:
        save_file(tensors, partial, metadata={"checkpoint": json.dumps(record)})


def load_checkpoint(trainer: Trainer, path: Path) -> History:
    """Put `trainer` where the checkpoint was taken, and return the epochs up to there."""
    with safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["checkpoint"])
        if record["format"] != FORMAT or record["offsets"] != trainer.state.offsets:
            raise InputError(
                f"{path} was written by a newer release or for another model. "
                "Upgrade, or delete it to train this trial from the start."
            )
        trainer.state.values.copy_(file.get_tensor("values"))
        trainer.average_state.values.copy_(file.get_tensor("average"))
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in file.keys():  # noqa: SIM118 - not a dictionary
            if key.startswith("optimizer/"):
                _, index, name = key.split("/")
                state[int(index)][name] = file.get_tensor(key).clone()
    trainer.optimizer.load_state_dict({**trainer.optimizer.state_dict(), "state": state})
    trainer.scaler.load_state_dict(record["scaler"])
    trainer.updates, trainer.epoch = record["updates"], len(record["history"])
    return record["history"]
