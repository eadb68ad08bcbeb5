"""Set up a cluster, and look after the sweeps that `sweep --cluster` sent to it."""

import argparse
from pathlib import Path

from orchestrator.cli import command_parser, file_errors, run

ACTIONS = {
    "init": "write a cluster file to edit, for `ray up`",
    "status": "list the submitted sweeps",
    "follow": "print sweep NAME's output until it ends, and copy its report to the workspace",
    "stop": "stop sweep NAME; submitting it again continues it",
    "down": "stop the sweeps, MLflow and Ray on every node; files stay",
}


def arguments(argv: list[str] | None) -> argparse.Namespace:
    actions = "".join(f"\n  {name:8}{job}" for name, job in ACTIONS.items())
    parser = command_parser("cluster", f"{__doc__}\n\nactions:{actions}")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("action", choices=ACTIONS)
    parser.add_argument("name", nargs="?", metavar="NAME", help="the study, as the sweep named it")
    parser.add_argument(
        "--cluster", type=Path, default="cluster.yaml", metavar="FILE", help="default: %(default)s"
    )
    args = parser.parse_intermixed_args(argv)
    if args.action in ("follow", "stop") and not args.name:
        parser.error(f"{args.action} needs the sweep's NAME; `status` lists them")
    if args.action not in ("follow", "stop") and args.name:
        parser.error(f"{args.action} takes no NAME; a cluster file goes after --cluster")
    return args


def init(path: Path) -> None:
    from orchestrator.shipped import cluster_file

    with file_errors("Name another file with --cluster."):
        text = cluster_file()
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    print(f"Wrote {path}. Edit its addresses, SSH user, key and storage, then: ray up {path}")


def main(argv: list[str] | None = None) -> int:
    args = arguments(argv)
    if args.action == "init":
        init(args.cluster)
        return 0

    from orchestrator.remote import client
    from orchestrator.remote.ssh import Connection

    connection = Connection(args.cluster)
    if args.action == "down":
        return client.down(connection)
    if args.action == "follow":
        return client.follow(connection, args.name, args.workspace)
    connection.ask(args.action, *(["--", args.name] if args.name else []))
    return 0


if __name__ == "__main__":
    run(main)
