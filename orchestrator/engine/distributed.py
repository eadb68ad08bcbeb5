"""One trial on several devices, under Ray Train."""

import os
import socket
import uuid
from datetime import timedelta
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray import train
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.tune.integration.ray_train import TuneReportCallback

from orchestrator.engine.jobs import Context, Job
from orchestrator.engine.worker import execute

TIMEOUT = timedelta(hours=2)
"""The other workers wait this long for the first, while it validates or builds the store."""


class _Unconnected(Backend):
    share_cuda_visible_devices = True


class _OwnRendezvous(TorchConfig):
    """PyTorch's own rendezvous listens on every interface. `_connect` uses the node's address."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Unconnected


def train_on_workers(job: Job, context: Context, scratch: str) -> None:
    """Call from a Tune function, to which the first worker's reports are passed on."""
    shared = ray.put((job, context))
    callbacks: list[Any] = [TuneReportCallback()]
    TorchTrainer(
        lambda: _work(*ray.get(shared)),
        torch_config=_OwnRendezvous(),
        scaling_config=train.ScalingConfig(
            num_workers=context.workers,
            use_gpu=context.gpu,
            resources_per_worker={"CPU": context.threads, "GPU": int(context.gpu)},
        ),
        run_config=train.RunConfig(
            name=uuid.uuid4().hex, storage_path=scratch, callbacks=callbacks
        ),
    ).fit()


def _work(job: Job, context: Context) -> None:
    device = get_device() if context.gpu else torch.device("cpu")
    _connect(device)
    execute(job, context, device, train.report)
    # Not after an error: NCCL would wait for the other workers, and Ray Train never hear of it.
    dist.destroy_process_group()


def _connect(device: torch.device) -> None:
    rank, workers = train.get_context().get_world_rank(), train.get_context().get_world_size()
    host = ray.util.get_node_ip_address()
    if host.startswith("127."):
        loopback = socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    if device.type == "cuda" and "GeForce" in torch.cuda.get_device_name(device):
        # These cards have no peer-to-peer path, and NCCL can hang while trying it.
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
    listener = socket.create_server((host, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    store = dist.TCPStore(
        host,
        port,
        workers,
        is_master=rank == 0,
        timeout=TIMEOUT,
        master_listen_fd=listener.detach() if listener else None,
    )
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=workers, timeout=TIMEOUT)
