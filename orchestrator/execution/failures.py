"""Why an attempt at a task ended early. The worker says which kind, and the scheduler acts."""

import re
import traceback
from copy import copy
from typing import Literal

from nets.errors import InputError
from nets.files import disk_full
from nets.usercode import located, users_line
from orchestrator.execution.health import Device
from orchestrator.storage.locks import Busy
from orchestrator.trainers.contract import TrialError

Kind = Literal["error", "program", "hung", "device", "memory", "nccl", "disk", "died", "busy"]
"""
- `error`: the trial, or the node that it ran on, raised one.
- `program`: the user's program failed, and not for a fault of its GPU.
- `hung`: the user's program was silent for too long.
- `device`: an error after which the process can never use its GPU again.
- `memory`: the GPU's ran out.
- `nccl`: its GPUs could not talk to each other.
- `disk`: the checkpoint storage is full.
- `died`: a worker was killed, lost or stopped answering.
- `busy`: nothing went wrong, but another program has the trial or the devices.
"""
# cuBLAS, cuDNN, NCCL and the driver each have their own words for it.
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|CUDA.*out.of.memory|cudaErrorMemoryAllocation|Failed to CUDA calloc"
    r"|CU(BLAS|DNN|FFT|SOLVER|SPARSE)\w*_ALLOC(ATION)?_FAILED|CUBLAS_STATUS_NOT_INITIALIZED",
    re.IGNORECASE,
)
_GPU_FAULT = re.compile(r"CUDA (driver |unknown )?error|AcceleratorError|CUDNN_STATUS|ECC error")
TELLING_LINES = 12
"""At the end of a program's output, which say why it failed."""


class Failure(Exception):
    device: Device | None = None
    """Where it arose, when a task has several workers and that is known."""

    def __init__(self, kind: Kind, message: str = "") -> None:
        """The message's last line is shown, and the rest goes to the trial's log."""
        super().__init__(kind, message)
        self.kind, self.message = kind, message

    def __str__(self) -> str:
        return self.message or self.kind

    @classmethod
    def of(cls, error: BaseException, memory_advice: str = "") -> "Failure":
        if isinstance(error, Failure):
            return copy(error)  # Without the traceback, which cannot be sent.
        if isinstance(error, Busy):
            return cls("busy")
        if isinstance(error, InputError):
            return cls("error", str(error))
        if isinstance(error, TrialError):
            return cls._of_program(error, memory_advice)
        if disk_full(error):
            return cls("disk", str(error))
        text, whole = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
        if _OUT_OF_MEMORY.search(text):
            return cls("memory", f"{whole}Out of GPU memory. {memory_advice}".strip())
        if "nccl" in text.lower():
            return cls("nccl", whole + " ".join(text.split()))
        if "gloo" in text or text.startswith(("DistNetworkError", "DistStoreError")):
            return cls("died", f"Its workers lost touch with each other: {text.splitlines()[0]}")
        kind: Kind = "device" if text.startswith("AcceleratorError") else "error"
        last = located(error) if users_line(error) else text
        return cls(kind, whole + last.splitlines()[0])

    @classmethod
    def _of_program(cls, error: TrialError, memory_advice: str) -> "Failure":
        ending = "\n".join(str(error).splitlines()[-TELLING_LINES:])
        if error.hung:
            return cls("hung", str(error))
        if _OUT_OF_MEMORY.search(ending):
            return cls("memory", f"{error}\nOut of GPU memory. {memory_advice}".strip())
        return cls("error" if _GPU_FAULT.search(ending) else "program", str(error))
