"""Train a search-space file's variants over several seeds, compare them, and register the best.

Running the same command again resumes, and trains only what is new.
"""

import argparse
import json
import math
import os
import signal
import sys
from pathlib import Path

from orchestrator.cli import (
    INTERRUPTED,
    TRIALS_FAILED,
    TYPED_COMMAND,
    began,
    command_parser,
    number,
    run,
    typed_command,
)


def arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = command_parser("sweep", __doc__)
    add, count = parser.add_argument, number(int, lambda value: value >= 0, "a whole number")
    hours = number(float, lambda value: 0 < value < math.inf, "a number of hours above 0")
    add("space", type=Path, metavar="SPACE", help="a search-space file, or a shipped one's name")
    add("--data", metavar="PATH", help="a dataset (default: simulated scenes, quick settings)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a key; repeatable")
    add("--seeds", type=int, metavar="N", help="runs per variant, and no more unless asked")
    add("--max-seeds", type=int, metavar="N", help="add seeds to undecided variants, up to N")
    add("--hours", type=hours, metavar="H", help="add seeds while time lasts, and end within H")
    add("--trials", type=int, metavar="N", help="a search's budget in configurations")
    add("--quick", action="store_true", help="small model, short schedule, from scratch")
    add("--dry-run", action="store_true", help="check everything and show the plan")
    add("--name", help="the study's name (default: the one in the file)")
    add("--address", help="a Ray cluster's HOST:PORT, or 'local' (default: RAY_ADDRESS)")
    add("--cluster", type=Path, metavar="FILE", help="run on this cluster's head, and follow it")
    add("--min-nodes", type=count, metavar="N", help="start once N nodes are up (default: all)")
    add("--wait", type=count, metavar="SECONDS", help="for nodes to join (default: 180)")
    add("--storage", metavar="URI", help="checkpoint folder or URI that every node can reach")
    add("--json", action="store_true", help="print only JSON on standard output")
    return parser.parse_args(argv)


def reproducing_command() -> str:
    return os.environ.get(TYPED_COMMAND) or typed_command("sweep")


def main() -> int:
    args = arguments()

    from orchestrator.shipped import find_space

    args.space = find_space(args.space)
    if args.cluster:
        from orchestrator.remote.client import submit

        return submit(args, reproducing_command())

    from orchestrator import api

    output = sys.stderr if args.json else sys.stdout
    if TYPED_COMMAND in os.environ and not args.dry_run:
        print("The sweep goes on after Ctrl-C or a lost connection.", file=sys.stderr)
    options = {key: value for key, value in vars(args).items() if key not in ("cluster", "json")}
    study, dry_run = options.pop("space"), options.pop("dry_run")
    if dry_run:
        plan = api.check(study, output=output, **options)
        if args.json:
            print(json.dumps(plan, indent=2))
        return 0
    try:
        result = api.run(
            study, output=output, command=reproducing_command(), began=began(), **options
        )
    except KeyboardInterrupt:
        print("Stopped. Run the same command to continue from the checkpoints.", file=output)
        return INTERRUPTED
    if args.json:
        print(json.dumps(result.summary, indent=2))
    # A search expects some of its candidates to diverge.
    faults = (t for t in result.trials if t.stage == "compare" or not t.diverged)
    return TRIALS_FAILED if any(trial.status == "failed" for trial in faults) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(main)
