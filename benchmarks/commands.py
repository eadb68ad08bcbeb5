"""Every command and the Python interface, in the order of a first study, on one dataset.

The sweep is the placement study's 15 quick trials, cut to one small epoch, so it times all but
the training. The large report is that of `benchmarks.report`, on copies of those trials.
`benchmarks.gan` times `synthesize`'s work.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import measure, module, parser_for, sets, show
from benchmarks.report import measure_reports
from orchestrator.workspace import Workspace

COMMANDS = ("sweep", "report", "data", "register", "predict", "evaluate", "export", "ui")
SMALL = ["model.width=0.125", "train.image_size=32", "train.epochs=1"]
STUDY = "placement-quick"
MODEL = f"models:/{STUDY}@champion"
LOAD = f"import orchestrator, sys; print(orchestrator.load('{STUDY}', sys.argv[1]).comparisons)"
CHECK = (
    "import orchestrator, sys; "
    "orchestrator.check('placement', workspace=sys.argv[1], data=sys.argv[2], set=sys.argv[3:])"
)


def steps(data: str, assignments: list[str], folder: Path) -> Iterator[tuple[str, list[str]]]:
    workspace, exported = folder / "runs", folder / "exported"
    keys = sets([each for each in assignments if each.startswith("data.")])

    def command(name: str, *arguments: object) -> list[str]:
        return module(f"orchestrator.{name}", *arguments, "--workspace", workspace)

    sweep = command("sweep", "placement", "--data", data, "--address=local", *sets(assignments))
    quick = [*sweep, "--quick", "--seeds=3", *sets(SMALL)]
    yield "sweep --dry-run, in an empty workspace", [*sweep, "--dry-run"]
    yield "orchestrator.check", [sys.executable, "-c", CHECK, str(workspace), data, *assignments]
    yield "data", command("data", data, *keys)
    yield "data --export", command("data", data, *keys, "--export", exported)
    yield "sweep", quick
    yield "the same again", quick
    yield "report", command("report", STUDY)
    yield "orchestrator.load", [sys.executable, "-c", LOAD, str(workspace)]
    yield "register --variant", command("register", STUDY, "--variant", "none")
    yield "evaluate", command("evaluate", MODEL, "--data", data, *keys)
    images = exported / "images" / "val"
    yield "predict", command("predict", MODEL, images, "--out", folder / "found.json")
    yield "export", command("export", MODEL, "--out", folder / "model.onnx")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--large-report", action="store_true", help="also one of 1,000 trials")
    args = parser.parse_args()
    helps = {
        name: measure(module(f"orchestrator.{name}", "--help"))
        for name in (*COMMANDS, "synthesize")
    }
    slowest = max(helps, key=lambda name: helps[name].wall_s)
    show(f"{slowest} --help, the slowest", helps[slowest].figures())
    with tempfile.TemporaryDirectory() as folder:
        for name, command in steps(args.data, args.set, Path(folder)):
            show(name, measure(command).figures())
        workspace = Workspace(Path(folder, "runs"))
        ui = module("orchestrator.ui", "--workspace", workspace.root, "--port=0")
        started = measure(ui, until=lambda run: bool(run.matching("MLflow is at")))
        show("ui, until it prints its link", started.figures())
        if args.large_report:
            measure_reports(STUDY, workspace)


if __name__ == "__main__":
    main()
