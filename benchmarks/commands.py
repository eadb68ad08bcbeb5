"""The commands that should answer at once: --help, --dry-run, a repeated sweep and a large report.

The sweep is the placement study's 15 quick trials, cut to one small epoch. The report is that of
`benchmarks.report`, on copies of them.
"""

import tempfile
from pathlib import Path

from benchmarks.measure import measure, module, parser_for, sets, show
from benchmarks.report import measure_reports
from orchestrator.workspace import Workspace

COMMANDS = ("sweep", "report", "data", "register", "predict", "evaluate", "export", "ui")
PLACEMENT = Path(__file__).parents[1] / "search_spaces" / "placement.yaml"
SMALL = ["model.width=0.125", "train.image_size=32", "train.epochs=1"]


def main() -> None:
    args = parser_for(__doc__).parse_args()
    helps = {name: measure(module(f"orchestrator.{name}", "--help")) for name in COMMANDS}
    slowest = max(helps, key=lambda name: helps[name].wall_s)
    show(f"{slowest} --help, the slowest", helps[slowest].figures())
    with tempfile.TemporaryDirectory() as folder:
        options = "--data", args.data, "--workspace", folder, *sets(args.set)
        sweep = module("orchestrator.sweep", PLACEMENT, *options)
        show("--dry-run, in an empty workspace", measure([*sweep, "--dry-run"]).figures())
        for name in ("the sweep", "the same again"):
            show(name, measure([*sweep, "--quick", "--seeds=3", *sets(SMALL)]).figures())
        measure_reports("placement-quick", Workspace(Path(folder)))


if __name__ == "__main__":
    main()
