"""Train a ConSinGAN on each of some training images, and write its samples as a YOLO dataset.

Running the same command again resumes, adds only what is new, and keeps your corrections.
"""

import argparse
import json
import signal
import sys
from pathlib import Path

from nets.errors import InputError
from orchestrator.cli import INTERRUPTED, command_parser, run

NOTHING_ACCEPTED = 1
SAMPLES = 10


def arguments() -> argparse.Namespace:
    parser = command_parser("synthesize", __doc__)
    add = parser.add_argument
    add("--data", metavar="PATH", help="a dataset (default: simulated scenes, quick settings)")
    add("--out", type=Path, required=True, metavar="DIR", help="folder for images/ and labels/")
    add(
        "--sources",
        action="append",
        default=[],
        metavar="N|FILE",
        help="how many training images (default: 300, or 6 if quick), or a list file; or give both",
    )
    add("--samples", type=int, default=SAMPLES, metavar="N", help="accepted images per source")
    add("--seed", type=int, default=0, metavar="N", help="draw other samples from the same GANs")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a key; repeatable")
    add("--quick", action="store_true", help="small GANs that train in about a minute on a core")
    add("--name", default="synthesize", help="the MLflow experiment (default: synthesize)")
    add("--address", help="a Ray cluster's HOST:PORT, or 'local' (default: RAY_ADDRESS)")
    add("--storage", metavar="URI", help="checkpoint folder or URI that every node can reach")
    add("--json", action="store_true", help="print only JSON on standard output")
    return parser.parse_args()


def main() -> int:
    args = arguments()

    from rich.console import Console

    from orchestrator.synthesis.request import Options

    if args.seed < 0:
        raise InputError(f"--seed {args.seed}: give 0 or more.")
    request = Options.read(args)

    from orchestrator.synthesis.delivery import synthesize

    console = Console(
        file=sys.stderr if args.json else sys.stdout, highlight=False, markup=False, emoji=False
    )
    try:
        summary = synthesize(request, args, console)
    except KeyboardInterrupt:
        console.print("Stopped. Run the same command to continue from the finished stages.")
        return INTERRUPTED
    if args.json:
        print(json.dumps(summary, indent=2))
    return 0 if summary["images"] else NOTHING_ACCEPTED


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(main)
