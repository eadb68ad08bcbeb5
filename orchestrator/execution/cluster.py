"""The machines that a sweep runs on: this one, or a Ray cluster."""

import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any, Self, TypeVar

from nets.config import Precision
from nets.errors import InputError
from orchestrator import release
from orchestrator.execution import gpus
from orchestrator.execution.cluster_file import HEAD_COPY, HEAD_LABEL, ClusterFile
from orchestrator.execution.machine import Node, local_cpus, probe
from orchestrator.execution.nodes import alive, await_nodes, on_every_node, path_fault, refuse
from orchestrator.execution.offline import offline
from orchestrator.storage.backend import Storage
from orchestrator.tracking.connection import LOG_BYTES
from orchestrator.trainers.contract import Hardware
from orchestrator.words import plural

Value = TypeVar("Value")
ALONE_SECONDS = 900
"""Another sweep may hold every device for days."""
RAY_SETTINGS = {
    # Ray Train notices that its workers have ended when it polls them, by default every 2 s.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Trials run on a side thread, whose own malloc arena hands large tensors back to the system at
    # every step.
    "GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1",
}
OWN_RAY_SETTINGS = {
    # A Ray that a sweep starts has no dashboard, so nothing would read these statistics.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    # Ray would start a process for each core in advance, and Tune uses none of them.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def _listening(address: str) -> bool:
    """Ray retries a wrong port for many minutes. The likeliest is its dashboard's, a web server."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=5) as connection:
            connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
            return not connection.recv(5).startswith(b"HTTP/")
    except ConnectionResetError:
        return True
    except (OSError, ValueError, OverflowError):
        return False


def _find(address: str | None) -> str | None:
    """The cluster to join: the one named, else one that `ray start` or `ray up` began here."""
    address = address or os.environ.get("RAY_ADDRESS")
    if address == "local":
        return None
    if address and address != "auto":
        if "://" in address or not _listening(address):
            raise InputError(
                f"--address or RAY_ADDRESS: no Ray cluster answers at '{address}'. Give the head's "
                "HOST:PORT (usually port 6379) and run this on one of its nodes, "
                "or use --address local."
            )
        return address
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    note = Path(root, "ray", "ray_current_cluster")
    if note.is_file() and _listening(running := note.read_text().strip()):
        return running
    if address:
        raise InputError(
            "--address auto or --cluster: no Ray cluster is running on "
            f"{socket.gethostname()}. Start one with `ray up`, or omit the option."
        )
    return None


class Cluster:
    """A local Ray starts only when there is work, so plans and repeats never wait for it."""

    def __init__(
        self,
        address: str | None,
        log: Path,
        *,
        min_nodes: int | None = None,
        wait: float | None = None,
    ) -> None:
        self.address, self.log, self._started = _find(address), log, False
        self._own_session = ""
        self.file: ClusterFile | None = None
        """The cluster.yaml that started the cluster, when this machine is its head."""
        self.notes: list[str] = []
        if self.address:
            found = self._survey(min_nodes, wait)
        elif (min_nodes or 1) > 1:
            raise InputError(f"--min-nodes {min_nodes}: no cluster is running here. Start one.")
        else:
            counted = gpus.visible()
            if fault := gpus.fault(counted):
                raise InputError(f"This machine {fault}.")
            found = [probe(local_cpus(), counted)]
        self.nodes = [node for node in found if node.gpus] or [node for node in found if node.cpus]
        if not self.nodes:
            raise InputError(
                f"The Ray cluster at {self.address} has no CPU or GPU. Start a worker."
            )
        self.gpus = sum(node.gpus for node in self.nodes)
        self.cpus = sum(node.cpus for node in self.nodes)
        device = " and ".join(sorted({node.device for node in self.nodes}))
        precisions = {node.precision for node in self.nodes}
        # Which node a trial lands on must not decide its arithmetic.
        precision: Precision = precisions.pop() if len(precisions) == 1 else "fp32"
        self.hardware = Hardware(device, bool(self.gpus), precision)

    def describe(self) -> str:
        where = "this machine"
        if self.address:
            where = f"the Ray cluster at {self.address}, {plural(len(self.nodes), 'node')}"
        devices = plural(self.gpus, "GPU") if self.gpus else plural(self.cpus, "CPU core")
        return f"{where}: {devices} ({self.hardware.device}, {self.hardware.precision})"

    def storage(self, given: str | None, workspace: Path) -> Storage:
        """The storage for checkpoints, once every node has been seen to read and write it."""
        location = given or (self.file.metadata.storage if self.file else str(workspace))
        setting = "metadata.storage in cluster.yaml" if self.file and not given else "--storage"
        storage = Storage.at(location, setting)
        if not self.address:
            return storage
        folder = f"probes/{uuid.uuid4().hex}"
        probed = Storage(storage.uri, patience=0)

        def fault(has: dict[str, float]) -> str:
            try:
                if not probed.exists(f"{folder}/driver"):
                    return "does not see what this machine writes to"
                probed.put(Path(release.__file__), f"{folder}/{uuid.uuid4().hex}")
            except OSError as error:
                return f"cannot write ({error.strerror or error}) to"
            return ""

        try:
            storage.put(Path(__file__), f"{folder}/driver")
            faults = on_every_node(fault)
            storage.delete(folder)
        except OSError as error:
            faults = [(socket.gethostname(), f"cannot write ({error.strerror or error}) to")]
        advice = (
            f"the checkpoint storage. Set {setting} to a folder that every node mounts, "
            "or a URI such as s3://bucket/folder"
        )
        refuse([(host, found and f"{found} {advice}") for host, found in faults])
        return storage

    def check_paths(self, paths: Sequence[str], cache: Path) -> None:
        """One node that cannot read the data would otherwise fail every trial that it is given."""
        device = "GPU" if self.gpus else "CPU"

        def fault(has: dict[str, float]) -> str:
            return path_fault(paths, cache) if has.get(device) else ""

        if self.address:
            refuse(on_every_node(fault))

    def start(self) -> None:
        if self._started:
            return
        for name, value in (RAY_SETTINGS | ({} if self.address else OWN_RAY_SETTINGS)).items():
            os.environ.setdefault(name, value)

        self._divert_logs()
        options: dict[str, Any] = {"configure_logging": False, "log_to_driver": False}
        self._started = True
        handler = signal.getsignal(signal.SIGTERM)
        # Ray puts the current folder on its workers' import path, ahead of ours.
        with _stderr_to(self.log), chdir(release.ROOT):
            if self.address:
                self._join(options)
            else:
                options |= {
                    "num_cpus": self.cpus,
                    "num_gpus": self.gpus,
                    "include_dashboard": False,
                }
                self._launch(options)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own aborts without cleaning up.

    def _launch(self, options: dict[str, Any]) -> None:
        import ray

        try:
            with offline():
                started: Any = ray.init("local", object_store_memory=256 << 20, **options)
        except Exception as error:  # Ray gives a timeout no class of its own.
            raise InputError(
                f"Ray could not start: {error}\nIf the machine is very busy, run the command "
                f"again when it is less so. See {self.log}."
            ) from error
        self._own_session = started.address_info["session_dir"]

    def _join(self, options: dict[str, Any]) -> None:
        import ray

        variables = {name: os.environ[name] for name in RAY_SETTINGS}
        try:
            ray.init(self.address, runtime_env={"env_vars": variables}, **options)
        except (RuntimeError, ConnectionError, ray.exceptions.RayError) as error:
            raise InputError(f"Cannot join the Ray cluster at {self.address}: {error}") from None

    def _divert_logs(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(self.log, "a", LOG_BYTES, backupCount=1, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        for name in ("ray", "ray.tune", "ray.train", "ray.data", "py.warnings"):
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [handler], False
        logging.captureWarnings(True)
        warnings.simplefilter("ignore", ResourceWarning)

    def _survey(self, min_nodes: int | None, wait: float | None) -> list[Node]:
        self.start()
        ours = any(HEAD_LABEL in node["Labels"].items() for node in alive())
        if ours and HEAD_COPY.expanduser().exists():
            self.file = ClusterFile.of_this_head()
        await_nodes(
            lambda: [node["NodeManagerAddress"] for node in alive()], self.file, min_nodes, wait
        )
        here = release.versions(), release.checksums()
        differences = on_every_node(lambda has: release.difference(*here))
        advice = "Run `ray up` again" if self.file else "Install the same there"
        refuse([(host, found and f"has {found}. {advice}") for host, found in differences])

        def look(has: dict[str, float]) -> tuple[Node, str, int]:
            node = probe(int(has.get("CPU", 0)), int(has.get("GPU", 0)))
            return node, gpus.fault(node.gpus), gpus.cards()

        # In a process that then ends, since looking at a GPU takes some of its memory.
        found = on_every_node(look, max_calls=1)
        refuse([(host, fault) for host, (_, fault, _) in found])
        if expected := self.file.metadata.gpus_per_node if self.file else 0:
            if any(node.gpus or cards for _, (node, _, cards) in found):
                refuse([(host, gpus.too_few(node.gpus, expected)) for host, (node, _, _) in found])
            else:
                self.notes.append(
                    f"cluster.yaml expects {plural(expected, 'GPU')} per node, but no node has "
                    "an NVIDIA card. Training on CPU cores."
                )
        return [node for _, (node, _, _) in found]

    def alone(self, task: Callable[[], Value]) -> Value:
        """Run `task` on a device that no trial is using. Call it after the last trial."""
        if not self.address:
            return task()
        import ray

        cpus = 1 if self.gpus else max(node["Resources"].get("CPU", 0) for node in alive())
        whole = ray.remote(num_cpus=cpus, num_gpus=min(self.gpus, 1), max_calls=1)
        call = whole(lambda: task()).remote()
        try:
            return ray.get(call, timeout=ALONE_SECONDS)
        except ray.exceptions.GetTimeoutError:
            ray.cancel(call)  # With `force`, a task that is just ending can crash this process.
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if self._started:
            import ray

            ray.shutdown()
        if self._own_session and failure in (None, KeyboardInterrupt):
            shutil.rmtree(self._own_session, ignore_errors=True)  # Ray never deletes its logs.


@contextmanager
def _stderr_to(path: Path) -> Iterator[None]:
    """Ray's compiled parts, and the processes that it starts, write straight to the descriptor."""
    original = os.dup(2)
    with path.open("a") as log:
        os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
