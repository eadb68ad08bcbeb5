"""Train a ConSinGAN on each of some training images, and write its samples as a YOLO dataset.

Running the same command again resumes, adds only what is new, and keeps your corrections.
"""

import argparse
import json
import signal
import sys
from pathlib import Path

from orchestrator.cli import INTERRUPTED, command_parser, run, typed_command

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
    args.out, output = args.out.expanduser().resolve(), sys.stderr if args.json else sys.stdout

    from orchestrator.synthesis.request import read_request

    name, settings = read_request(args)

    from orchestrator.runner.session import open_session
    from orchestrator.synthesis.delivery import synthesize

    where = {"address": args.address, "storage": args.storage, "output": output}
    command = typed_command("synthesize")
    try:
        with open_session(name, settings.data, args.workspace, command=command, **where) as session:
            summary = synthesize(session, name, settings, args.out, args.samples, args.seed)
    except KeyboardInterrupt:
        print("Stopped. Run the same command to continue from the finished stages.", file=output)
        return INTERRUPTED
    if args.json:
        print(json.dumps(summary, indent=2))
    return 0 if summary["images"] else NOTHING_ACCEPTED


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run(main)
