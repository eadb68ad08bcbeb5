"""Why a job ended before its last epoch. Workers say which it was, and the driver acts on it."""

from typing import Literal

from nets.errors import InputError
from nets.files import disk_full
from nets.usercode import located, users_line
from orchestrator.storage.trials import Busy

Kind = Literal["error", "fatal", "memory", "disk", "lost", "displaced"]
"""
- `error`: the trial, or the node that it ran on, raised one.
- `fatal`: an error after which the process can never use its GPU again.
- `memory`: the GPU's ran out.
- `disk`: the checkpoint storage is full.
- `lost`: a worker died or stopped answering.
- `displaced`: nothing went wrong with the trial, which only needs another place or time.
"""


class Setback(Exception):
    def __init__(self, kind: Kind, message: str = "") -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message

    def __str__(self) -> str:
        return self.message or self.kind

    @classmethod
    def of(cls, error: BaseException, traceback: str) -> "Setback":
        if isinstance(error, Setback):
            return cls(error.kind, error.message)
        if isinstance(error, Busy):
            return cls("displaced")
        if isinstance(error, InputError):
            return cls("error", str(error))
        if disk_full(error):
            return cls("disk", str(error))
        # The last line is the one that is shown, so it names the user's file if there is one.
        return cls(
            "error",
            f"{traceback}{located(error).splitlines()[0]}" if users_line(error) else traceback,
        )
