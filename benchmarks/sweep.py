"""A whole sweep of 2 variants × 2 seeds from an empty workspace, beside a peer's four runs.

Give --peer twice: for SimOTA, then for neighbour-cell assignment. In it, {seed} is the seed.
mAP is the last epoch's. The peer's is by its own protocol, which `yolov7_map50_95` follows.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    CORES,
    EPOCH,
    SHORT_SSDD,
    filled,
    measure,
    module,
    parser_for,
    sets,
    show,
    show_ratio,
)
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

SEEDS = 2


def peer_side(commands: list[str], parallel: int) -> dict:
    jobs = [filled(command, seed=seed) for seed in range(SEEDS) for command in commands]
    started = time.perf_counter()
    with ThreadPoolExecutor(parallel) as pool:
        runs = list(pool.map(partial(measure, threads=max(CORES // parallel, 1)), jobs))
    figures = {
        "wall_s": time.perf_counter() - started,
        "cpu_s": sum(run.cpu_s for run in runs),
        "peak_gib": max(run.peak_gib for run in runs),
        "yolov7_map50_95": [float(run.matching(EPOCH)[-1][0]) for run in runs],
    }
    return show(f"peer, {parallel} at a time", figures)


def our_side(data: str, assignments: list[str], precision: str) -> dict:
    keys = sets([*assignments, f"train.precision={precision}"])
    with tempfile.TemporaryDirectory() as folder:
        run = measure(
            module("orchestrator.sweep", SHORT_SSDD, "--data", data, "--workspace", folder, *keys)
        )
        study = Study.load(Workspace(Path(folder)), "ssdd-pair")
    trials = sorted(study.trials, key=lambda trial: trial.seed)
    scores = {name: [t.metrics[name] for t in trials] for name in ("yolov7_map50_95", "map50_95")}
    epochs = [sum(row["seconds"] for row in trial.history) for trial in trials]
    return show(precision, run.figures() | scores | {"in_epochs_s": epochs})


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--precision", nargs="+", default=["bf16", "fp32"])
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND")
    parser.add_argument(
        "--peer-parallel", nargs="+", type=int, default=[1, 2], help="the fastest counts"
    )
    args = parser.parse_args()
    if len(args.peer) not in (0, 2):
        parser.error("give --peer once for each of the two variants")
    peers = [peer_side(args.peer, count) for count in args.peer_parallel if args.peer]
    for precision in args.precision:
        ours = our_side(args.data, args.set, precision)
        if peers:
            show_ratio(precision, ours, min(peers, key=lambda peer: peer["wall_s"]))


if __name__ == "__main__":
    main()
