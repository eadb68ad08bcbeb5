"""Train a search-space file's variants over several seeds, compare them, and register the best.

Running the same command again resumes, and trains only what is new.
"""

import argparse
import json
import re
import shlex
import signal
import sys
from pathlib import Path

from nets.errors import InputError
from nets.files import writable
from orchestrator.cli import INTERRUPTED, command_parser, run

TRIALS_FAILED = 1


def arguments() -> argparse.Namespace:
    parser = command_parser("sweep", __doc__)
    add = parser.add_argument
    add("space", type=Path, metavar="SPACE.yaml", help="the search-space file")
    add("--data", metavar="PATH", help="a dataset (default: simulated scenes, quick settings)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a key; repeatable")
    add("--seeds", type=int, metavar="N", help="runs per variant")
    add("--max-seeds", type=int, metavar="N", help="add seeds to undecided variants, up to N")
    add("--trials", type=int, metavar="N", help="a search's budget in configurations")
    add("--quick", action="store_true", help="small model, short schedule, from scratch")
    add("--dry-run", action="store_true", help="check everything and show the plan")
    add("--name", help="the study's name (default: the one in the file)")
    add("--address", help="a Ray cluster's HOST:PORT, or 'local' (default: RAY_ADDRESS)")
    add("--storage", metavar="URI", help="checkpoint folder or URI that every node can reach")
    add("--json", action="store_true", help="print only JSON on standard output")
    return parser.parse_args()


def reproducing_command() -> str:
    """As typed, less what only shapes the output and any credentials in a URI."""
    from orchestrator.tracking.text import redact

    # In a single word, all before the @ can go, even a secret with a slash in it.
    words = [redact(re.sub(r"://.*@", "://", word)) for word in sys.argv[1:] if word != "--json"]
    return f"python -m orchestrator.sweep {shlex.join(words)}"


def main() -> int:
    args = arguments()

    from rich.console import Console

    from orchestrator.spaces.plan import Overrides, Plan
    from orchestrator.spaces.settings import assignments

    keys = assignments(args.set, data=args.data)
    overrides = Overrides(keys, args.quick, args.seeds, args.max_seeds, args.trials, args.name)
    plan = Plan(args.space, overrides)
    plan.grid()

    from orchestrator.analysis.summary import summary_json
    from orchestrator.engine.cluster import Cluster
    from orchestrator.engine.conduct import conduct
    from orchestrator.engine.preparation import Preparation

    console = Console(
        file=sys.stderr if args.json else sys.stdout, highlight=False, markup=False, emoji=False
    )
    workspace = args.workspace
    if not writable(workspace.root):
        raise InputError(f"--workspace: cannot write to {workspace.root}. Choose another folder.")
    with Cluster(args.address, workspace.logs / f"{plan.name}-ray.log") as cluster:
        what = "No dataset named: simulated SAR scenes, quick settings," if plan.demo else "Running"
        console.print(f"{what} on {cluster.describe()}.", soft_wrap=True)
        prepared = Preparation(plan, cluster, workspace)
        prepared.show(console)
        if args.dry_run:
            if args.json:
                print(json.dumps(prepared.as_json(), indent=2))
            return 0
        cluster.check_paths(plan.base.data.path, workspace.datasets)
        storage = cluster.storage(args.storage, workspace.root)
        study = prepared.study(reproducing_command())
        try:
            conduct(prepared, study, storage, console)
        except KeyboardInterrupt:
            console.print("Stopped. Run the same command to continue from the checkpoints.")
            return INTERRUPTED
    if args.json:
        print(json.dumps(summary_json(study), indent=2))
    # A search expects some of its candidates to diverge.
    faults = (t for t in study.trials if t.stage == "compare" or not t.error.startswith("diverged"))
    return TRIALS_FAILED if any(trial.status == "failed" for trial in faults) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(main)
