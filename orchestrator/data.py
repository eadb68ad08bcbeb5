"""Read and audit a dataset: counts, box sizes, problems, splits and a contact sheet."""

import json
from pathlib import Path

from orchestrator.cli import command_parser, run
from orchestrator.datasets.arguments import add_set_argument, data_options


def main() -> None:
    parser = command_parser("data", __doc__)
    parser.add_argument(
        "path",
        nargs="?",
        metavar="PATH",
        help="a dataset's folder, data.yaml or COCO JSON file (default: simulated scenes)",
    )
    add_set_argument(parser)
    parser.add_argument("--all", action="store_true", help="list every problem")
    parser.add_argument("--json", action="store_true", help="print the whole audit as JSON")
    args = parser.parse_args()
    options = data_options(args.path, args.set)

    from rich.console import Console

    from orchestrator.datasets.load import survey
    from orchestrator.datasets.parts import digest_of
    from orchestrator.datasets.printing import print_audit
    from orchestrator.datasets.sheet import draw_splits

    cache = args.workspace.datasets
    found = survey(options, cache, progress=True)
    digest = digest_of([part.digest for part in found.splits.values()])
    sheet = cache / "sheets" / f"{Path(found.audit['source']).stem}-{digest[:8]}.jpg"
    if not sheet.exists():
        draw_splits(found.splits, sheet)
    if args.json:
        print(json.dumps({**found.audit, "contact_sheet": str(sheet)}, indent=2))
    else:
        print_audit(found.audit, Console(), args.all)
        print(f"Contact sheet: {sheet}")


if __name__ == "__main__":
    run(main)
