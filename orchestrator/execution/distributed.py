"""One trial on several devices, under Ray Train."""

import os
import socket
import traceback
import uuid
from collections.abc import Callable, Sequence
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
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.tune.integration.ray_train import TuneReportCallback

from orchestrator.engine.attempt import NODE_LABEL, end_with_head, own_device
from orchestrator.engine.jobs import Context, Job, Work
from orchestrator.engine.outcomes import Setback

TIMEOUT = timedelta(days=7)
"""The other workers wait for the first while it validates. The driver decides what is too long."""


class _Unconnected(Backend):
    share_cuda_visible_devices = True


class _OwnRendezvous(TorchConfig):
    """PyTorch's own rendezvous listens on every interface. `_connect` uses the node's address."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Unconnected


class _Reports(TuneReportCallback):
    """Passes on the first worker's reports, with every worker's device."""

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        if devices := [device for each in metrics for device in each.get("devices", ())]:
            metrics = [{"devices": devices}]
        super().after_report(run_context, metrics, checkpoint)


class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Less Ray's cleaner, a process that can outlive the sweep. The dispatcher does its job."""
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


def train_on_workers(
    work: Work, job: Job, context: Context, nodes: tuple[str, ...], bundle: dict[str, float]
) -> None:
    """Call from a Tune function. There is a worker on each of `nodes`, holding `bundle`."""
    shared = ray.put((work, job, context))
    run_on_workers(lambda: _work(*ray.get(shared)), context, bundle, nodes, [_Reports()])


def run_on_workers(
    loop: Callable[[], None],
    context: Context,
    bundle: dict[str, float],
    nodes: Sequence[str] = (),
    callbacks: Sequence[Any] = (),
) -> None:
    """Run `loop` in `context.workers` workers. Raises a `Setback` for any failure."""
    # One process fewer. A node that is taken away is the dispatcher's business.
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    name = uuid.uuid4().hex
    configs: dict[str, Any] = {
        "scaling_config": ScalingConfig(
            num_workers=context.workers,
            use_gpu=bool(bundle["GPU"]),
            resources_per_worker=bundle,
            label_selector=[{NODE_LABEL: node} for node in nodes] or None,
        ),
        "run_config": RunConfig(
            name=name,
            storage_path=context.storage.address(context.scratch),
            callbacks=list(callbacks),
            # Ray Train would ask for the same nodes for ever, even if they are gone.
            failure_config=FailureConfig(controller_failure_limit=0),
        ),
    }
    try:
        _Trainer(loop, torch_config=_OwnRendezvous(), **configs).fit()
    except train.WorkerGroupError as error:
        # When one worker fails the others lose touch with it, so its own reason comes first.
        reasons = [each for each in error.worker_failures.values() if isinstance(each, Setback)]
        reasons.sort(key=lambda reason: reason.kind == "lost")
        raise (reasons[0] if reasons else Setback("lost", "A worker died.")) from None
    except train.ControllerError as error:
        if isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
            raise Setback("displaced") from None  # Another program took the devices first.
        raise Setback("lost", "The workers could not be started.") from None
    except ray.exceptions.RayActorError:
        raise Setback("lost", "Ray Train's controller died.") from None
    finally:
        context.storage.delete(f"{context.scratch}/{name}")


def _work(work: Work, job: Job, context: Context) -> None:
    end_with_head()
    train.report({"devices": [own_device()]})
    try:
        device = get_device() if context.gpu else torch.device("cpu")
        if context.gpu:
            torch.cuda.set_device(device)
        _connect(device)
        work(job, context, train.report)
    except Exception as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise Setback("lost", "Its workers lost touch with each other.") from None
        raise Setback.of(error, traceback.format_exc()) from None
    # Not after an error: NCCL would wait for the other workers, and Ray Train never hear of it.
    dist.destroy_process_group()


def _connect(device: torch.device) -> None:
    rank, workers = train.get_context().get_world_rank(), train.get_context().get_world_size()
    host = ray.util.get_node_ip_address()
    # Gloo would use the address of the host's name, which on Debian is a loopback one.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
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
