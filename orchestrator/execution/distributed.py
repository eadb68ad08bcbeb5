"""One task on several workers, under Ray Train."""

import os
import socket
import uuid
from dataclasses import replace
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray import train
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from orchestrator.execution.failures import Failure
from orchestrator.execution.health import Device
from orchestrator.execution.placement import Size
from orchestrator.execution.worker import check_in, own_device
from orchestrator.trainers.contract import Context, Report, Task

EXCHANGE_TIMEOUT = timedelta(minutes=5)
"""For exchanging gradients, which workers reach within moments of each other."""
WAITING_TIMEOUT = timedelta(days=7)
"""For waiting while one validates or builds its images. The scheduler decides what is too long."""


class _Unconnected(Backend):
    share_cuda_visible_devices = True


class _OwnRendezvous(TorchConfig):
    """PyTorch's own rendezvous listens on every interface. `_connect` uses the node's address."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Unconnected


def run_on_workers(
    task: Task, size: Size, avoid: set[Device], context: Context, report: Report, scratch: str
) -> None:
    """Call from a Tune function. Raises a `Failure` for whatever stops a worker."""
    shared = ray.put((task, context, report))
    nodes = ",".join(device.node for device in avoid if not device.gpu)
    settings: dict[str, Any] = {
        "torch_config": _OwnRendezvous(),
        "scaling_config": train.ScalingConfig(  # type: ignore[call-arg]
            num_workers=size.workers,
            use_gpu=bool(size.gpus),
            resources_per_worker=size.bundle,
            placement_strategy="STRICT_PACK" if size.one_node else "PACK",
            label_selector={"ray.io/node-id": f"!in({nodes})"} if nodes else None,
        ),
        "run_config": train.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=scratch,
            # Ray Train would ask for as many workers for ever, even of a cluster that has shrunk.
            failure_config=train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
        ),
    }
    try:
        TorchTrainer(lambda: _work(*ray.get(shared)), **settings).fit()
    except train.WorkerGroupError as error:
        # When one worker fails the others lose touch with it, so its own reason comes first.
        reasons = [each for each in error.worker_failures.values() if isinstance(each, Failure)]
        reasons.sort(key=lambda reason: reason.kind in ("died", "nccl"))
        raise (reasons[0] if reasons else Failure("died", "A worker died.")) from None
    except train.ControllerError as error:
        if "Timeout" in type(error.controller_failure).__name__:
            raise Failure("busy") from None  # Another program has the devices.
        raise Failure("died", "The workers could not be started.") from None
    except ray.exceptions.RayActorError:
        raise Failure("died", "Ray Train's controller died.") from None


def _work(task: Task, context: Context, report: Report) -> None:
    check_in(report)
    context = replace(context, rank=train.get_context().get_world_rank())
    try:
        device = get_device() if context.gpu else torch.device("cpu")
        if context.gpu:
            torch.cuda.set_device(device)
        if not task.workers.connected:
            task.run(context, report)
            return
        waiting = _connect(device, context)

        def report_together(news: dict[str, Any]) -> None:
            if context.rank == 0:
                report(news)
            dist.barrier(waiting)

        task.run(context, report_together)
    except Exception as error:
        failure = Failure.of(error, task.memory_advice())
        failure.device = own_device()
        raise failure from None
    # Not after an error: NCCL would wait for the other workers, and Ray Train never hear of it.
    dist.destroy_process_group()


def _connect(device: torch.device, context: Context) -> Any:
    """Make the default process group. Returns a second one, on the CPU, for long waits."""
    rank, workers, host = context.rank, context.workers, ray.util.get_node_ip_address()
    # Gloo would use the address of the host's name, which on Debian is a loopback one.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    on_gpu = device.type == "cuda"
    # By default a timeout aborts the process, and its message is lost. This raises it instead.
    os.environ.setdefault("TORCH_NCCL_BLOCKING_WAIT", "1")
    if on_gpu and "GeForce" in torch.cuda.get_device_name(device):
        # These cards have no peer-to-peer path, and NCCL can hang while trying it.
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
    listener = socket.create_server((host, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    store = dist.TCPStore(
        host,
        port,
        workers,
        is_master=rank == 0,
        timeout=EXCHANGE_TIMEOUT,
        master_listen_fd=listener.detach() if listener else None,
    )
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=store,
        rank=rank,
        world_size=workers,
        timeout=EXCHANGE_TIMEOUT,
        device_id=device if on_gpu else None,
    )
    return dist.new_group(backend="gloo", timeout=WAITING_TIMEOUT)
