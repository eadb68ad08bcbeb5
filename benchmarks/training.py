"""Time trials of the training loop, beside a peer's commands if any are given.

Needs neither Ray nor MLflow, and prints one JSON object. Set the peer to the same model, data and
image size, with at least three epochs. `{seed}` in its command stands for the seed. Its epoch time
is the shortest gap between output lines that match `--peer-epoch`; ours counts the epochs after
the first, while all its parallel trials run. Both include validation, and ours writes no
checkpoint, so have the peer write none. `ratio` is our epochs per hour over the best peer's.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import EPOCH, fail, filled, measure
from benchmarks.trial import prepare
from nets.hardware import default_device, device_name
from nets.models.cost import count
from nets.training.loop import fit
from orchestrator.study.layers import assignments, resolve
from orchestrator.trainers.detector.settings import DetectorSettings


def trial(settings: DetectorSettings, cache: Path, seed: int) -> dict:
    torch.set_num_threads(settings.resources.threads or 1)
    started = time.time()
    trainer, val = prepare(settings, cache, seed)
    history: list[dict[str, float]] = []
    setup, marks = time.time() - started, []
    fit(trainer, val, history, progress=lambda epochs: marks.append((epochs, time.time())))
    epoch = statistics.median(row["seconds"] for row in history[1:] or history)
    cuda, images = trainer.device.type == "cuda", len(trainer.renderer.images)
    return {
        "seed": seed,
        "setup_s": setup,
        "epoch_s": epoch,
        "tflop_per_s": 3e-3 * count(trainer.model.spec)["gflops"] * images / epoch,
        "host_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "gpu_gib": torch.cuda.max_memory_reserved() / 2**30 if cuda else None,
        "ends": [when for epochs, when in marks if epochs % 1 == 0],
        **{name: history[-1][name] for name in ("map50", "map50_95", "yolov7_map50_95")},
    }


@contextmanager
def gpu_samples():
    """Yields a list that fills with (time, percent busy) while the block runs."""
    samples: list[tuple[float, int]] = []
    if not torch.cuda.is_available():
        yield samples
        return
    query = [
        "nvidia-smi",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        "-lms",
        "250",
    ]
    with subprocess.Popen(query, stdout=subprocess.PIPE) as watcher, ThreadPoolExecutor() as pool:
        pool.submit(lambda: [samples.append((time.time(), int(line))) for line in watcher.stdout])
        try:
            yield samples
        finally:
            watcher.terminate()


def run_peer(command: str, marker: str, epochs: int, seed: int) -> dict:
    run = measure(filled(command, seed=seed), until=lambda run: len(run.matching(marker)) >= epochs)
    ends = [line.wall_s for _, line in run.matching(marker)]
    if len(ends) < 2:
        fail(run, f"the peer ended after {len(ends)} marked epochs")
    epoch = min(b - a for a, b in pairwise(ends))
    return {"seconds": run.wall_s, "epoch_s": epoch, "host_gib": run.peak_gib}


def together(ends: list[list[float]]) -> tuple[float, float, float]:
    """From each trial's epoch ends: when all were past the first, and their epochs per hour."""
    start, stop = max(each[0] for each in ends), min(each[-1] for each in ends)
    if stop <= start:
        sys.exit("error: no epoch after the first had every trial running. Raise train.epochs.")
    done = sum(np.ptp(np.interp([start, stop], each, range(len(each)))) for each in ends)
    return start, stop, 3600 * done / (stop - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a dataset (default: simulated scenes)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--parallel", type=int, default=1, help="trials at a time")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND")
    parser.add_argument("--peer-parallel", type=int, default=1, help="peer runs at a time")
    parser.add_argument("--peer-epoch", default=EPOCH, metavar="REGEX")
    parser.add_argument("--peer-epochs", type=int, default=3, help="stop it after this many")
    parser.add_argument("--gpu-gib", type=float, help="fail if a trial needs more GPU memory")
    args = parser.parse_args()
    settings = resolve(DetectorSettings, [assignments(DetectorSettings, args.set, args.data)])

    spawn = multiprocessing.get_context("spawn")
    started = time.time()
    with (
        tempfile.TemporaryDirectory() as cache,
        gpu_samples() as samples,
        ProcessPoolExecutor(args.parallel, spawn, cap_memory, (args.gpu_gib,)) as pool,
    ):
        trials = list(pool.map(partial(trial, settings, Path(cache)), range(args.seeds)))
    result = {"device": device_name(default_device()), "seconds": time.time() - started}
    ends = [trial.pop("ends") for trial in trials]
    start, stop, result["epochs_per_hour"] = together(ends[: args.parallel])
    if busy := [percent for when, percent in samples if start <= when <= stop]:
        result["gpu_busy_percent"] = statistics.mean(busy)
    print(f"Before the peers: {json.dumps(result | {'trials': trials})}", file=sys.stderr)
    result["peers"] = []
    for command in args.peer:
        with ThreadPoolExecutor(args.peer_parallel) as pool:
            run = partial(run_peer, command, args.peer_epoch, args.peer_epochs)
            runs = list(pool.map(run, range(args.peer_parallel)))
        rate = sum(3600 / run["epoch_s"] for run in runs)
        result["peers"].append({"epochs_per_hour": rate, "runs": runs})
    if args.peer:
        best = max(peer["epochs_per_hour"] for peer in result["peers"])
        result["ratio"] = result["epochs_per_hour"] / best
    print(json.dumps(result | {"trials": trials}))


def cap_memory(gib: float | None) -> None:
    if gib and torch.cuda.is_available():
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(gib * 2**30 / total, 1))


if __name__ == "__main__":
    main()
