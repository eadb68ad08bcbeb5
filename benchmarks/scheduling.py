"""How full the scheduler keeps a cluster, and what a trial costs the driver.

A scheduling test, not a GPU measurement: Ray's nodes share this machine, their GPUs are only
counted, and trials sleep in proportion to their model's arithmetic. All else is the sweep's own
code, with real Ray, Optuna and MLflow.

    python -m benchmarks.scheduling grid | search | thousand
"""

import argparse
import io
import os
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from rich.console import Console

from orchestrator.execution.offline import offline
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import Result
from orchestrator.storage.trials import TrialStore
from orchestrator.study.record import Study
from orchestrator.trainers.contract import Context, Report, Task
from orchestrator.workspace import Workspace

During = Callable[["StandIn", Context, int], object]
DATA = {"data.simulated": {"train": 16, "val": 4, "test": 0}}
FULL_SIZE = {"model.width": 1.0, "train.image_size": 640, "train.batch": 64}
MODELS = {
    "yolov7": {"model.arch": "yolov7"},
    "simam": {"model.arch": "yolov7", "model.attention": [{"kind": "simam", "at": 76}]},
    "small-images": {"model.arch": "yolov7", "train.image_size": 448},
    "tiny": {"model.arch": "yolov7-tiny"},
}
RANGES = {"train.lr": {"low": 0.001, "high": 0.02, "log": True}}
STUDIES: dict[str, tuple[dict[str, Any], float]] = {
    "grid": ({"quick": {"seeds": 40, "train.epochs": 10}}, 40),
    "search": (
        {
            "quick": {"seeds": 2, "train.epochs": 9},
            "search": {"trials": 160, "grace_epochs": 3, "finalists": 1, "space": RANGES},
        },
        45,
    ),
    "thousand": ({"quick": {"seeds": 250, "train.epochs": 5}}, 0),
}
"""Each study, and the seconds that its longest trial takes."""


@contextmanager
def logical_cluster(nodes: int, cpus: int, gpus: int = 0) -> Iterator[Any]:
    """Ray nodes on this machine's loopback. The first is the head."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root,  # Short: it holds sockets.
        patch.dict(os.environ, RAY_TMPDIR=root),
        offline(),
        patch.dict(
            os.environ, RAY_enable_worker_prestart="0", RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.2"
        ),
    ):
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(nodes):
                cluster.add_node(
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=80 << 20,
                    include_dashboard=False,
                )
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@dataclass(frozen=True, kw_only=True)
class StandIn(Task):
    """Keeps the results and the reports of training, and calls `during` in place of each epoch."""

    seed: int
    during: During

    def run(self, context: Context, report: Report) -> None:
        store, began = TrialStore(context.storage, self.identity), time.perf_counter()
        with store.held() if context.rank == 0 else nullcontext():
            report({})
            folder = Path(context.storage.uri, store.name())
            result, skill = Result.read(folder), random.Random(self.identity).random()
            result.training = result.training or self.training
            report({"epochs": len(result.history), "rows": list(result.history)})
            for epoch in range(len(result.history) + 1, self.until + 1):
                self.during(self, context, epoch)
                row = {"epoch": epoch, "loss": 1 / epoch, "map50_95": skill * epoch / (epoch + 1)}
                result.history.append(row)
                if epoch == self.epochs:
                    result.scores = {"": {"map50_95": row["map50_95"]}}
                if context.rank == 0:
                    result.seconds += (now := time.perf_counter()) - began
                    began = now
                    result.write(folder)
                report({"epochs": epoch, "rows": [row]})

    def is_done(self, result: Result) -> bool:
        return len(result.history) >= self.until

    def metrics(self, result: Result) -> dict[str, float]:
        return result.scores.get("", {})


class Rehearsal:
    """A detector study on the Ray cluster that this process has joined, with stand-in trials."""

    def __init__(self, folder: Path, space: dict[str, Any]) -> None:
        # Imported here, since the workers import this module and need no PyTorch.
        import ray

        from orchestrator.datasets.load import load_dataset
        from orchestrator.execution.cluster import Cluster
        from orchestrator.execution.machine import Node
        from orchestrator.runner.preparation import Preparation
        from orchestrator.runner.session import Session
        from orchestrator.runner.sweep import Sweep
        from orchestrator.trainers import read_plan

        has = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cards = [Node(int(n["CPU"]), int(n.get("GPU", 0)), 24 << 30, "GPU", "bf16") for n in has]
        self.workspace, self.output = Workspace(folder / "runs"), io.StringIO()
        with patch.object(Cluster, "_survey", return_value=cards):
            cluster = Cluster(ray.get_runtime_context().gcs_address, folder / "ray.log")
        plan = read_plan({"name": "rehearsal"} | space)
        dataset = load_dataset(plan.base.data, self.workspace.datasets)
        context = Context(dataset, self.workspace, Storage.at(str(self.workspace.root)))
        self.prepared = Preparation(plan, Session(cluster, context, Console(file=self.output)))
        self.sweep = Sweep(self.prepared)
        self.study: Study = self.sweep.study

    def run(self, during: During = lambda task, context, epoch: None, tracked: bool = True) -> None:
        from orchestrator.runner.recorder import Recorder
        from orchestrator.tracking.tracker import Tracker
        from orchestrator.trainers.detector.configuration import DetectorConfiguration

        prepared, workspace, real = self.prepared, self.workspace, DetectorConfiguration.task

        def stand_in(configuration: Any, seed: int, *rest: Any) -> StandIn:
            task = real(configuration, seed, *rest)
            shared = {field.name: getattr(task, field.name) for field in fields(Task)}
            return StandIn(**shared, seed=seed, during=during)

        tracker = Tracker(workspace, self.study)  # It sends nothing until it is entered.
        with (
            tracker if tracked else nullcontext(),
            patch.object(DetectorConfiguration, "task", stand_in),
            patch.object(prepared.session.cluster, "start"),
            self.sweep.queue(Recorder(self.study, workspace, tracker)) as queue,
        ):
            prepared.session.train([queue], prepared.placement)


def sleep(seconds_per_pflop: float, spans: Path, task: Task, context: Context, epoch: int) -> None:
    began = time.time()
    time.sleep(task.epoch_cost * seconds_per_pflop * random.uniform(0.9, 1.1))
    with spans.open("a") as file:
        print(began, time.time(), file=file)


@contextmanager
def sampled(study: Study) -> Iterator[list[dict[str, float]]]:
    """Four times a second: Ray's own count of free GPUs, and the driver's memory and CPU time."""
    import ray

    samples: list[dict[str, float]] = []
    stop, driver = threading.Event(), psutil.Process()

    def sample() -> None:
        while not stop.wait(0.25):
            trials = [trial for trial in list(study.trials) if trial.status != "pending"]
            (main,) = (thread for thread in driver.threads() if thread.id == driver.pid)
            samples.append(
                {
                    "time": time.time(),
                    "free": ray.available_resources().get("GPU", 0),
                    "begun": sum(trial.stage == study.trials[0].stage for trial in trials),
                    "ended": sum(trial.status != "running" for trial in trials),
                    "memory": driver.memory_info().rss / 2**20,
                    "dispatch": main.user_time + main.system_time,
                    "cpu": time.process_time(),
                }
            )

    (thread := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def print_allocation(samples: list[dict[str, float]], spans: Path, gpus: int) -> None:
    """Work waits from the first trial's start until the last one's. Finalists are left out."""
    waiting = [each for each in samples if 0 < each["begun"] < samples[-1]["begun"]]
    start, end = waiting[0]["time"], waiting[-1]["time"]
    idle = sum(a["free"] * (b["time"] - a["time"]) for a, b in pairwise(waiting))
    print(f"Work waited for {end - start:.0f} s")
    print(f"GPUs allocated: {1 - idle / gpus / (end - start):.1%}")
    epochs = [[float(word) for word in line.split()] for line in spans.read_text().splitlines()]
    for name, since in (("all of it", start), ("its second half", (start + end) / 2)):
        busy = sum(max(min(b, end) - max(a, since), 0) for a, b in epochs)
        print(f"GPUs inside an epoch, over {name}: {busy / gpus / (end - since):.1%}")


def print_costs(samples: list[dict[str, float]], trials: int) -> None:
    marks = [next(s for s in samples if s["ended"] >= max(trials * n // 5, 1)) for n in range(6)]
    print("Trials ended  Driver MiB  Dispatch CPU ms/trial  With MLflow")
    for a, b in pairwise(marks):
        costs = [
            1000 * (b[key] - a[key]) / (b["ended"] - a["ended"]) for key in ("dispatch", "cpu")
        ]
        print(f"{b['ended']:12.0f}  {b['memory']:10.0f}  {costs[0]:21.0f}  {costs[1]:11.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--nodes", type=int, default=8)
    parser.add_argument("--gpus", type=int, default=4, help="on each node")
    args = parser.parse_args()
    space, longest = STUDIES[args.study]
    quick = space["quick"] | FULL_SIZE | {"train.warmup_min_batches": 0}
    space = space | {"quick": quick, "settings": DATA, "factors": {"model": MODELS}}
    gpus = args.nodes * args.gpus
    with (
        tempfile.TemporaryDirectory() as folder,
        logical_cluster(args.nodes, args.gpus, args.gpus) as cluster,
    ):
        import ray

        ray.init(cluster.address, log_to_driver=False, logging_level="ERROR")
        rehearsal, spans = Rehearsal(Path(folder), space), Path(folder, "spans")
        prepared, study = rehearsal.prepared, rehearsal.study
        pace = longest / max(each.pflop for each in prepared.grid)
        print(f"{args.nodes} nodes of {args.gpus} logical GPUs: {prepared.placement.describe()}")
        with sampled(study) as samples:
            rehearsal.run(partial(sleep, pace, spans))
            time.sleep(2)
        print(dict(Counter(trial.status for trial in study.trials)))
        if longest:
            print_allocation(samples, spans, gpus)
        else:
            print_costs(samples, len(study.trials))
        print(f"GPUs free afterwards: {samples[-1]['free']:g} of {gpus}")


if __name__ == "__main__":
    from benchmarks import scheduling  # By this name, the workers can import its classes.

    scheduling.main()
