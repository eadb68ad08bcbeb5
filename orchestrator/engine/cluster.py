"""The machines that a sweep runs on: this one, or a Ray cluster."""

import logging
import os
import signal
import socket
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar
from unittest.mock import patch

import torch

from nets.config import Precision
from nets.errors import InputError
from nets.files import writable
from orchestrator.analysis.wording import plural
from orchestrator.engine.machine import Node, code_release, local_cpus, probe
from orchestrator.engine.storage import Storage

Value = TypeVar("Value")
RAY_SETTINGS = {
    # A Train worker waits at each report until it is polled, which is every 2 s by default.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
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
        raise InputError("--address auto: no Ray cluster is running here. Start one, or omit it.")
    return None


class Cluster:
    """A local Ray starts only when there is work, so plans and repeats never wait for it."""

    def __init__(self, address: str | None, log: Path) -> None:
        self.address, self.log, self._started = _find(address), log, False
        nodes = self._survey() if self.address else [probe(local_cpus(), torch.cuda.device_count())]
        self.nodes = [node for node in nodes if node.gpus] or [node for node in nodes if node.cpus]
        if not self.nodes:
            raise InputError(
                f"The Ray cluster at {self.address} has no CPU or GPU. Start a worker."
            )
        self.gpus = sum(node.gpus for node in self.nodes)
        self.cpus = sum(node.cpus for node in self.nodes)
        self.device = " and ".join(sorted({node.device for node in self.nodes}))
        precisions = {node.precision for node in self.nodes}
        # Which node a trial lands on must not decide its arithmetic.
        self.precision: Precision = precisions.pop() if len(precisions) == 1 else "fp32"

    def describe(self) -> str:
        where = "this machine"
        if self.address:
            where = f"the Ray cluster at {self.address}, {plural(len(self.nodes), 'node')}"
        devices = plural(self.gpus, "GPU") if self.gpus else plural(self.cpus, "CPU core")
        return f"{where}: {devices} ({self.device}, {self.precision})"

    def storage(self, given: str | None, workspace: Path) -> Storage:
        """The storage for checkpoints, once every node has been seen to reach it."""
        storage = Storage.at(given or str(workspace))
        if self.address:
            marker = f"probes/{uuid.uuid4().hex}"
            storage.put(Path(__file__), marker)
            reached = self._on_every_node(lambda resources: storage.exists(marker))
            storage.delete(marker)
            if blind := [host for host, found in reached if not found]:
                raise InputError(
                    f"Node {blind[0]} cannot see the checkpoint folder. Pass --storage with a "
                    "shared folder or a URI such as s3://bucket/folder."
                )
        return storage

    def check_paths(self, dataset: str | None, cache: Path) -> None:
        """One node that cannot read the data would otherwise fail every trial that it is given."""

        def fault(has: dict[str, float]) -> str:
            if not has.get("GPU" if gpus else "CPU"):
                return ""
            if dataset and not Path(dataset).exists():
                return f"has no {dataset}. Every node needs the dataset at that path"
            return "" if writable(cache) else f"cannot write to {cache}. Choose another --workspace"

        gpus = self.gpus
        for host, found in self._on_every_node(fault) if self.address else ():
            if found:
                raise InputError(f"Node {host} {found}.")

    def start(self) -> None:
        if self._started:
            return
        for name, value in RAY_SETTINGS.items():
            os.environ.setdefault(name, value)
        if not self.address:
            # Read when Ray is imported: keeps every port on loopback.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray
        import ray.tune

        self._divert_logs()
        options: dict[str, Any] = {"configure_logging": False, "log_to_driver": False}
        self._started = True
        handler = signal.getsignal(signal.SIGTERM)
        with _stderr_to(self.log):
            if self.address:
                self._join(options)
            else:
                # Even with the dashboard and usage statistics off, this step starts a process
                # whose only act is to query cloud metadata addresses. No option skips it.
                with patch("ray._private.node.Node.start_api_server"):
                    options |= {
                        "num_cpus": self.cpus,
                        "num_gpus": self.gpus,
                        "include_dashboard": False,
                    }
                    ray.init("local", object_store_memory=256 << 20, **options)
        signal.signal(signal.SIGTERM, handler)  # Ray's own aborts without cleaning up.

    def _join(self, options: dict[str, Any]) -> None:
        import ray

        try:
            ray.init(
                self.address,
                runtime_env={"env_vars": {name: os.environ[name] for name in RAY_SETTINGS}},
                **options,
            )
        except (RuntimeError, ConnectionError, ray.exceptions.RayError) as error:
            raise InputError(f"Cannot join the Ray cluster at {self.address}: {error}") from None

    def _divert_logs(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(self.log, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        for name in ("ray", "ray.tune", "ray.train", "ray.data", "py.warnings"):
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [handler], False
        logging.captureWarnings(True)
        warnings.simplefilter("ignore", ResourceWarning)

    def _survey(self) -> list[Node]:
        self.start()
        for host, code in self._on_every_node(lambda has: code_release()):
            if code != code_release():
                raise InputError(f"Node {host} has {code}, not {code_release()}. Update it.")
        found = self._on_every_node(
            lambda has: probe(int(has.get("CPU", 0)), int(has.get("GPU", 0)))
        )
        return [node for _, node in found]

    def _on_every_node(self, task: Callable[[dict[str, float]], Value]) -> list[tuple[str, Value]]:
        """Each node's address, with what `task` returned there given the node's resources."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        calls = []
        for node in filter(lambda node: node["Alive"], ray.nodes()):
            there: Any = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            remote = ray.remote(num_cpus=0, max_calls=1, scheduling_strategy=there)(task)
            calls.append((node["NodeManagerAddress"], remote.remote(node["Resources"])))
        answers = []
        for host, call in calls:
            try:
                answers.append((host, ray.get(call)))
            except ray.exceptions.RayError as error:
                reason = str(error).strip().splitlines()[-1]
                raise InputError(
                    f"Node {host} cannot run trials ({reason}). Install this project there."
                ) from None
        return answers

    def alone(self, task: Callable[[], Value]) -> Value:
        """Run `task` on a device that no trial is using. Call it after the last trial."""
        if not self.address:
            return task()
        import ray

        cpus = 1 if self.gpus else max(node.cpus for node in self.nodes)
        whole = ray.remote(num_cpus=cpus, num_gpus=min(self.gpus, 1), max_calls=1)
        return ray.get(whole(lambda: task()).remote())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._started:
            import ray

            ray.shutdown()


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
