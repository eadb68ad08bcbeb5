"""Runs in the interpreter that has Ultralytics: trains with the program, and says what it saw.

Its arguments are the program's `__main__.py`, a JSON file of trials by name, and a folder for them.
"""

import json
import random
import runpy
import sys
import zlib
from importlib import import_module
from pathlib import Path

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

main, folder = runpy.run_path(sys.argv[1]), Path(sys.argv[3])
connections, imports = [], []


def block_the_network(event, details):
    if event == "import":
        imports.append(details[0])
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        connections.append(event)
        raise OSError("no network")


sys.addaudithook(block_the_network)
main["enter_package"]()
main["isolate"](folder)
training = import_module(f"{main['PACKAGE']}.training")


def checksum(tensors):
    return zlib.crc32(b"".join(each.detach().numpy().tobytes() for each in tensors))


def observe(name, trial):
    seen = {"batches": [], "rates": [], "error": ""}

    def before_forward(model, inputs):
        if not (inputs and isinstance(inputs[0], dict) and hasattr(model, "yaml")):
            return
        if not seen["batches"]:
            seen["layers"] = [checksum(layer.parameters()) for layer in model.model]
            seen["branches"] = [checksum(each.parameters()) for each in model.model[-1].cv2]
            seen["classes"] = model.model[-1].nc
        seen["batches"].append(checksum([inputs[0]["img"]]))
        if trial.get("draws"):  # As a layer with random depth would.
            random.random(), torch.rand(1)
        if trial.get("too_large") and len(inputs[0]["img"]) == trial["arguments"]["batch"]:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")

    def before_step(optimiser, *_):
        seen["rates"].append(max(group["lr"] for group in optimiser.param_groups))
        seen["optimiser"] = type(optimiser).__name__

    out, scratch = folder / name, folder / name / "scratch"
    scratch.mkdir(parents=True)
    with register_module_forward_pre_hook(before_forward):  # noqa: SIM117 - for Python 3.8
        with register_optimizer_step_pre_hook(before_step):
            try:
                training.train(trial, out, scratch)
            except Exception as error:
                seen["error"] = f"{type(error).__name__}: {error}"
    if (out / "last.pt").exists():
        model = import_module(f"{main['PACKAGE']}.models").read_checkpoint(out / "last.pt")
        seen["kept"] = [checksum(layer.parameters()) for layer in model.model]
        seen["kept_branches"] = [checksum(each.parameters()) for each in model.model[-1].cv2]
    return {
        **seen,
        "epochs": (out / "metrics.jsonl").exists()
        and len((out / "metrics.jsonl").read_text().splitlines()),
    }


trials = json.loads(Path(sys.argv[2]).read_bytes())
found = {name: observe(name, trial) for name, trial in trials.items()}
(folder / "seen.json").write_text(
    json.dumps({**found, "connections": connections, "imports": imports})
)
