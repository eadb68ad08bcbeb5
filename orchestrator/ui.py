"""Open MLflow's UI on a workspace. It listens on this machine only; Ctrl-C stops it."""

import argparse
from pathlib import Path

from orchestrator.cli import command_parser, run


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port from 0 to 65535")
    return int(text)


def main(argv: list[str] | None = None) -> None:
    parser = command_parser("ui", __doc__)
    parser.add_argument(
        "--port", type=_port, default=5000, help="0 picks a free one (default: %(default)s)"
    )
    parser.add_argument(
        "--cluster", type=Path, metavar="FILE", help="forward the MLflow of this cluster's head"
    )
    args = parser.parse_args(argv)
    if args.cluster:
        from orchestrator.remote.client import forward_ui

        forward_ui(args.cluster, args.port)
    else:
        from orchestrator.tracking.server import serve

        serve(args.workspace, args.port)


if __name__ == "__main__":
    run(main)
