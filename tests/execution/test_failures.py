import pytest
import torch
import torch.distributed as dist

from nets.errors import InputError
from orchestrator.execution.failures import Failure
from orchestrator.storage.locks import Busy


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2 GiB"), "memory"),
        (torch.AcceleratorError("CUDA error: out of memory"), "memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), "memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling"), "memory"),
        (
            RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
            "memory",
        ),
        (RuntimeError("Triton Error [CUDA]: out of memory"), "memory"),
        (
            dist.DistBackendError("NCCL error\nLast error:\nCuda failure 2 'out of memory'"),
            "memory",
        ),
        (dist.DistBackendError("NCCL error\nFailed to CUDA calloc 1024 bytes"), "memory"),
        (dist.DistBackendError("NCCL communicator was aborted on rank 1"), "nccl"),
        (RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"), "died"),
        (torch.AcceleratorError("CUDA error: an illegal memory access was encountered"), "device"),
        (OSError(28, "No space left on device"), "disk"),
        (Busy(), "busy"),
        (InputError("Not enough images."), "error"),
        (ValueError("out of range"), "error"),
    ],
)
def test_each_library_s_error_has_its_kind(error, kind):
    assert Failure.of(error).kind == kind


def test_the_last_line_keeps_all_of_nccl_s_text():
    error = dist.DistBackendError("NCCL error in: x.cpp:1\nLast error:\nsocketStartConnect failed")
    assert Failure.of(error).message.splitlines()[-1].endswith("error: socketStartConnect failed")
