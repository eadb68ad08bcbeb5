"""Parts of one trial beside a peer's trainer, each side timed by the lines that it prints.

step        the median training step, augmentation included, and FLOP/s against the matrix peak
validation  the mean time from an epoch's last step to its score, from the first epoch on

Set the peer to the same data, image size, model and batch. Each side is stopped once it has been
measured.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise

from benchmarks.measure import (
    EPOCH,
    STEP,
    Line,
    Run,
    fail,
    filled,
    measure,
    module,
    parser_for,
    sets,
    show,
    show_ratio,
)

WARM_UP_STEPS = 2
Spans = list[tuple[Line, Line]]


def steps(run: Run) -> Spans:
    firsts: dict[int, Line] = {}
    for done, line in run.matching(STEP):
        firsts.setdefault(int(done), line)
    return [(firsts[n], firsts[n + 1]) for n in firsts if n >= WARM_UP_STEPS and n + 1 in firsts]


def validations(run: Run) -> Spans:
    marks = sorted([*run.matching(STEP), *run.matching(EPOCH)], key=lambda mark: mark[1].wall_s)
    scores = {line for _, line in run.matching(EPOCH)}
    return [(a, b) for (_, a), (_, b) in pairwise(marks) if b in scores and a not in scores]


def timed(command: list[str], threads: int, spans_of: Callable[[Run], Spans], count: int) -> dict:
    run = measure(command, threads, lambda run: len(spans_of(run)) >= count)
    if len(spans := spans_of(run)) < count:
        fail(run, f"it ended after {len(spans)} of {count} {spans_of.__name__}")
    average = statistics.median if spans_of is steps else statistics.mean
    each = [b.cpu_s - a.cpu_s for a, b in spans]
    wall = average(b.wall_s - a.wall_s for a, b in spans)
    return {"wall_s": wall, "cpu_s": average(each), "peak_gib": run.peak_gib, "each_cpu_s": each}


def arithmetic(data: str, keys: list[str], step_cpu_s: float) -> dict:
    """Per core. A step is three times the forward pass's operations."""
    import torch

    from nets.hardware import DTYPES, chosen_precision
    from nets.models.base import ModelSpec
    from nets.models.cost import count
    from orchestrator.study.layers import assignments, resolve
    from orchestrator.trainers.detector.settings import DetectorSettings

    settings = resolve(DetectorSettings, [assignments(DetectorSettings, keys, data)])
    spec = ModelSpec(config=settings.model, classes=("any",), image_size=settings.train.image_size)
    achieved = 3 * count(spec)["gflops"] * settings.train.batch / step_cpu_s
    torch.set_num_threads(1)
    dtype = DTYPES[chosen_precision(settings.train.precision, torch.device("cpu"))]
    peak = 0.0
    for channels in (256, 512, 1024) * 8:
        # A 1×1 convolution of 16 images: other fp32 products go to a library that is slow on AMD.
        weight = torch.ones(channels, channels, 1, 1, dtype=dtype)
        x = torch.ones(16, 16, 16, channels, dtype=dtype).permute(0, 3, 1, 2)
        started = time.process_time()
        torch.conv2d(x, weight)
        peak = max(peak, 2e-9 * x.numel() * channels / (time.process_time() - started))
    return {"gflop_per_s": achieved, "matrix_peak": peak, "share": achieved / peak}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("part", choices=("step", "validation"))
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--threads", type=int, default=1, help="for each side")
    parser.add_argument("--count", type=int, default=3, help="steps or validations to time")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    spans_of = steps if args.part == "step" else validations

    def side(command: list[str]) -> dict:
        return timed(command, args.threads, spans_of, args.count)

    peer = args.peer and show("peer", side(filled(args.peer, seed=args.seed)))
    with tempfile.TemporaryDirectory() as cache:
        options = "--data", args.data, "--seed", args.seed, "--cache", cache, *sets(args.set)
        ours = show("here", side(module("benchmarks.trial", *options)))
    if args.part == "step":
        show("here, per core", arithmetic(args.data, args.set, ours["cpu_s"]))
    if peer:
        show_ratio("here", ours, peer)


if __name__ == "__main__":
    main()
