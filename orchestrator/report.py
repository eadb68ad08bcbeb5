"""Print a sweep's comparison, finished or not, and rebuild its report files."""

import argparse
import json
import shlex
import sys
from pathlib import Path

from orchestrator.cli import command_parser, file_errors, run


def parse(argv: list[str]) -> argparse.Namespace:
    parser = command_parser("report", __doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("name", nargs="?", metavar="NAME", help="the study, as the sweep named it")
    source.add_argument(
        "--results",
        type=Path,
        metavar="FILE.csv",
        help="runs from any trainer: a row for each, with variant, seed and the metric",
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    options = parser.add_argument_group(
        "another comparison", "A stored study and its own report stay as they are."
    )
    options.add_argument(
        "--baseline",
        metavar="VARIANT",
        help="the variant to compare with (default: the study's, or the file's first)",
    )
    options.add_argument("--metric", help="what to compare (default: the study's, or map50_95)")
    options.add_argument(
        "--better",
        choices=("higher", "lower"),
        help="which values of the metric are better (default: as its name tells)",
    )
    options.add_argument(
        "--margin",
        type=float,
        help="smaller differences are equivalent; for mAP, a fraction",
    )
    options.add_argument(
        "--test",
        nargs="*",
        metavar="VARIANT",
        help="with NAME: add the test scores of these variants, or of all",
    )
    options.add_argument(
        "--factor",
        action="append",
        metavar="COLUMN",
        help="with --results: a column of crossed levels; two or more give their effects",
    )
    args = parser.parse_args(argv)
    if args.results is None and args.factor:
        parser.error("--factor goes with --results; a sweep's are in its search-space file")
    if args.results is not None and args.test is not None:
        parser.error("--test goes with a study's NAME; a file's columns are all shown")
    return args


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    args = parse(argv)

    from rich.console import Console

    from orchestrator.api import load
    from orchestrator.reporting.external import read_results
    from orchestrator.reporting.files import PAGE
    from orchestrator.reporting.result import StudyResult

    if args.results is None:
        view = {key: getattr(args, key) for key in ("baseline", "metric", "better", "margin")}
        test = True if args.test == [] else args.test or False  # Alone, it names every variant.
        result = load(args.name, args.workspace, **view, test=test)
    else:
        study = read_results(
            args.results,
            metric=args.metric or "map50_95",
            better=args.better,
            baseline=args.baseline,
            margin=args.margin,
            factors=tuple(args.factor or ()),
            command=shlex.join(["python", "-m", "orchestrator.report", *argv]),
        )
        # Neither a sweep's report nor the file being read may be overwritten.
        while args.workspace.study_file(study.name).exists() or (
            args.workspace.report(study.name) == args.results.resolve().parent
        ):
            study.name += "-imported"
        result = StudyResult(study, args.workspace)
    with file_errors("The report cannot be written. Pass another --workspace."):
        folder = result.write_report()
    if args.json:
        written = json.loads((folder / "summary.json").read_bytes())
        print(json.dumps(written | {"report": str(folder)}, indent=2))
    else:
        result.print_summary(Console())
        print(f"Report: {folder / PAGE}")


if __name__ == "__main__":
    run(main)
