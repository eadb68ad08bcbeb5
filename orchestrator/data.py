"""Read and audit a dataset: counts, box sizes, problems, splits and a contact sheet."""

import json
from pathlib import Path

from orchestrator.cli import command_parser, run
from orchestrator.study.arguments import add_set_argument, data_options


def main() -> None:
    parser = command_parser("data", __doc__)
    parser.add_argument(
        "path",
        nargs="?",
        metavar="PATH",
        help="a dataset's folder, data.yaml or label file (default: simulated scenes)",
    )
    add_set_argument(parser)
    parser.add_argument("--all", action="store_true", help="list every problem")
    parser.add_argument("--json", action="store_true", help="print the whole audit as JSON")
    parser.add_argument(
        "--export",
        type=Path,
        metavar="DIR",
        help="write the leak-free splits to a new folder, in the YOLO layout of other trainers",
    )
    args = parser.parse_args()
    options = data_options(args.path, args.set, folds=True)

    from rich.console import Console

    from orchestrator.datasets.audit import print_audit
    from orchestrator.datasets.export import check_destination, export_splits, searched_folders
    from orchestrator.datasets.load import survey, trainable
    from orchestrator.datasets.parts import digest_of
    from orchestrator.datasets.sheet import contact_sheet, draw_pairs

    cache = args.workspace.datasets
    if args.export:
        check_destination(args.export, searched_folders(options.path))
    found = survey(options, cache, progress=True)
    written = {}
    if args.export:
        trainable(found)  # What a sweep refuses, no other trainer gets.
        for number, (splits, _) in enumerate(found.folds):
            export_splits(splits, args.export / f"fold{number}", progress=True)
        whole = args.export if found.folds else export_splits(found.splits, args.export, True)
        written["export"] = str(whole.expanduser().resolve())
    digest = digest_of([part.digest for part in found.splits.values()])
    sheet = cache / "sheets" / f"{Path(found.audit['source']).stem}-{digest[:8]}.jpg"
    if not sheet.exists():
        contact_sheet(found.splits, sheet)
    sheets = {"contact_sheet": str(sheet)}
    if pairs := found.audit["pairs"]:
        drawn = sheet.with_stem(f"{sheet.stem}-pairs-{digest_of(pairs)[:8]}")
        if not drawn.exists():
            draw_pairs(pairs, drawn)
        sheets["pairs_sheet"] = str(drawn)
    if args.json:
        print(json.dumps(found.audit | sheets | written, indent=2))
    else:
        print_audit(found.audit, Console(), args.all)
        print(f"Contact sheet: {sheet}")
        if pairs:
            print(f"Copies, side by side: {drawn}")
        if written:
            print(f"Exported: {written['export']}")


if __name__ == "__main__":
    run(main)
