"""Train a search-space file's variants over several seeds, compare them, and register the best.

Running the same command again resumes, and trains only what is new.
"""

import argparse
import json
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli import (
    INTERRUPTED,
    TRIALS_FAILED,
    TYPED_COMMAND,
    command_parser,
    run,
    typed_command,
)
from orchestrator.workspace import require_local_disk

if TYPE_CHECKING:
    from orchestrator.runner.preparation import Preparation
    from orchestrator.study.plan import Plan


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number")
    return int(text)


def arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = command_parser("sweep", __doc__)
    add = parser.add_argument
    add("space", type=Path, metavar="SPACE", help="a search-space file, or a shipped one's name")
    add("--data", metavar="PATH", help="a dataset (default: simulated scenes, quick settings)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a key; repeatable")
    add("--seeds", type=int, metavar="N", help="runs per variant")
    add("--max-seeds", type=int, metavar="N", help="add seeds to undecided variants, up to N")
    add("--trials", type=int, metavar="N", help="a search's budget in configurations")
    add("--quick", action="store_true", help="small model, short schedule, from scratch")
    add("--dry-run", action="store_true", help="check everything and show the plan")
    add("--name", help="the study's name (default: the one in the file)")
    add("--address", help="a Ray cluster's HOST:PORT, or 'local' (default: RAY_ADDRESS)")
    add("--cluster", type=Path, metavar="FILE", help="run on this cluster's head, and follow it")
    add("--min-nodes", type=_count, metavar="N", help="start once N nodes are up (default: all)")
    add("--wait", type=_count, metavar="SECONDS", help="for nodes to join (default: 180)")
    add("--storage", metavar="URI", help="checkpoint folder or URI that every node can reach")
    add("--json", action="store_true", help="print only JSON on standard output")
    return parser.parse_args(argv)


def reproducing_command() -> str:
    return os.environ.get(TYPED_COMMAND) or typed_command("sweep")


def read_plan(args: argparse.Namespace) -> "Plan":
    from orchestrator import trainers
    from orchestrator.study.plan import Overrides

    overrides = Overrides(
        args.set, args.data, args.quick, args.seeds, args.max_seeds, args.trials, args.name
    )
    return trainers.read_plan(args.space, overrides)


def main() -> int:
    args = arguments()

    from orchestrator.shipped import find_space

    args.space = find_space(args.space)
    if args.cluster:
        from orchestrator.remote.client import submit

        return submit(args, reproducing_command())
    return run_here(args, read_plan(args))


def run_here(args: argparse.Namespace, plan: "Plan") -> int:
    from rich.console import Console

    from orchestrator.execution.cluster import Cluster
    from orchestrator.reporting.summary import summary_json
    from orchestrator.runner.preparation import Preparation
    from orchestrator.runner.sweep import conduct
    from orchestrator.tracking.server import check_workspace

    console = Console(
        file=sys.stderr if args.json else sys.stdout, highlight=False, markup=False, emoji=False
    )
    workspace = args.workspace
    check_workspace(workspace)
    if plan.search:
        require_local_disk(workspace.optuna_database)
    log = workspace.logs / f"{plan.name}-ray.log"
    with Cluster(args.address, log, min_nodes=args.min_nodes, wait=args.wait) as cluster:
        what = "No dataset named: simulated SAR scenes, quick settings," if plan.demo else "Running"
        lines = [f"{what} on {cluster.describe()}.", *cluster.notes]
        if cluster.file and cluster.file.workspace != workspace:
            lines.append(
                f"The head's MLflow shows {cluster.file.workspace.root}, not this workspace."
            )
        if TYPED_COMMAND in os.environ and not args.dry_run:
            lines.append("It runs on the head, and goes on after Ctrl-C or a lost connection.")
        console.print("\n".join(lines), soft_wrap=True)
        cluster.check_paths(plan.base.data.path, workspace.datasets)
        if plan.kind == "consingan":
            from orchestrator.synthesis.tuning import tune

            return tune(args, plan, cluster, console, reproducing_command())
        prepared = Preparation(plan, cluster, workspace)
        prepared.show(console)
        cluster.check_paths(None, workspace.datasets, _some_images(prepared))
        storage = cluster.storage(args.storage, workspace.root)
        if args.dry_run:
            if args.json:
                print(json.dumps(prepared.as_json(), indent=2))
            return 0
        study = prepared.study(reproducing_command())
        try:
            conduct(prepared, study, storage, console)
        except KeyboardInterrupt:
            console.print("Stopped. Run the same command to continue from the checkpoints.")
            return INTERRUPTED
    if args.json:
        print(json.dumps(summary_json(study), indent=2))
    # A search expects some of its candidates to diverge.
    faults = (t for t in study.trials if t.stage == "compare" or not t.diverged)
    return TRIALS_FAILED if any(trial.status == "failed" for trial in faults) else 0


def _some_images(prepared: "Preparation") -> list[str]:
    """The first and last file of each part: a folder may be there and still lack them."""
    from orchestrator.datasets.simulated import PREFIX
    from orchestrator.engine.jobs import scored_parts

    given = [each.addition.given for each in prepared.extremes if each.addition]
    parts = (prepared.dataset.train, *scored_parts(prepared.dataset), *filter(None, given))
    pools = [part.pool.files for part in parts]
    files = {files[end] for files in pools if files for end in (0, -1)}
    return sorted(file for file in files if not file.startswith(PREFIX))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(main)
