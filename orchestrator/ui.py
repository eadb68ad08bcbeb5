"""Open MLflow's UI on a workspace. It listens on this machine only; Ctrl-C stops it."""

from pathlib import Path

from orchestrator.cli import command_parser, number, run


def main(argv: list[str] | None = None) -> None:
    parser = command_parser("ui", __doc__)
    port = number(int, lambda port: 0 <= port <= 65535, "a port from 0 to 65535")
    parser.add_argument(
        "--port", type=port, default=5000, help="0 picks a free one (default: 5000)"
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
