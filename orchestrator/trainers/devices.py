"""Setting up a worker's process for PyTorch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch

from nets.errors import InputError
from nets.hardware import keep_freed_memory
from orchestrator.release import training_checksum
from orchestrator.trainers.contract import Context


@contextmanager
def torch_device(context: Context) -> Iterator[torch.device]:
    if training_checksum() != context.checksum:
        raise InputError(
            "A file in nets/ or gan/ was edited while the sweep ran. Run the command again."
        )
    torch.set_num_threads(context.threads)
    cv2.setNumThreads(context.threads)
    keep_freed_memory()
    if not context.gpu:
        yield torch.device("cpu")
        return
    try:
        yield torch.device("cuda", torch.cuda.current_device())
    finally:  # The process goes on to another trial, perhaps beside others on the same GPU.
        gc.collect()
        torch.cuda.empty_cache()
