"""What one more trial adds to a whole command: the slope between a small sweep and a larger one.

Ours are real trials, as small as they come: each trains, is scored, draws its figures and is
tracked. In --peer, {trials} is their number and {folder} an empty folder. The default peer runs
empty trials under Ray's documented pairing of Tune, Train and MLflow.
"""

import argparse
import shlex
import tempfile
from collections.abc import Callable

from benchmarks.measure import SHORT_SSDD, filled, measure, module, sets, show, show_ratio

LEAST = [
    *("model.width=0.125", "train.image_size=32", "train.epochs=1", "train.batch=4"),
    "train.recipe=tiny",
    *("data.simulated.train=4", "data.simulated.val=4", "data.simulated.test=0"),
]


def slope(command: Callable[[int, str], list[str]], counts: list[int]) -> dict:
    runs = []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            runs.append(measure(command(count, folder)))
    (few, many), added = runs, counts[1] - counts[0]
    return {
        "wall_s": (many.wall_s - few.wall_s) / added,
        "cpu_s": (many.cpu_s - few.cpu_s) / added,
        "peak_gib": many.peak_gib,
        "whole": {count: run.figures() for count, run in zip(counts, runs, strict=True)},
    }


def our_command(trials: int, folder: str) -> list[str]:
    options = "--seeds", trials // 2, "--workspace", folder
    return module("orchestrator.sweep", SHORT_SSDD, *options, *sets(LEAST))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    pairing = shlex.join(module("benchmarks.ray_pairing", "{trials}", "{folder}"))
    parser.add_argument("--peer", default=pairing, metavar="COMMAND", help="or '' for none")
    parser.add_argument("--trials", nargs=2, type=int, default=[4, 44], help="two even numbers")
    parser.add_argument("--peer-trials", nargs=2, type=int, default=[2, 6])
    args = parser.parse_args()
    if any(count % 2 for count in args.trials):
        parser.error("--trials must be even, since the sweep has two variants")
    ours = show("here", slope(our_command, args.trials))
    if args.peer:
        peer = slope(lambda n, folder: filled(args.peer, trials=n, folder=folder), args.peer_trials)
        show_ratio("here", ours, show("peer", peer))


if __name__ == "__main__":
    main()
