"""The commands that should answer at once: --help, --dry-run, a repeated sweep and a large report.

The sweep is the placement study's 15 quick trials, cut to one small epoch. The report's 1,000
trials are copies of them, as 20 variants of 50 seeds and 30 epochs, with made-up scores.
"""

import random
import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import measure, module, parser_for, sets, show
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

COMMANDS = ("sweep", "report", "data", "register", "predict", "evaluate", "export", "ui")
PLACEMENT = Path(__file__).parents[1] / "search_spaces" / "placement.yaml"
SMALL = ["model.width=0.125", "train.image_size=32", "train.epochs=1"]
VARIANTS, SEEDS, EPOCHS = 20, 50, 30


def enlarge(study: Study, workspace: Workspace) -> None:
    rng, names = random.Random(0), [f"variant-{number}" for number in range(VARIANTS)]
    (variant, *_), (trial, *_) = study.variants, study.trials
    source = TrialFiles.of(workspace, trial.identity)
    study.name, study.seeds, study.baseline, study.trials = "large", SEEDS, names[0], []
    study.factors = {"attention": names}
    study.variants = [
        variant.model_copy(update={"name": name, "levels": {"attention": name}}) for name in names
    ]
    for number in range(VARIANTS * SEEDS):
        seed, level = divmod(number, VARIANTS)
        scores = {name: rng.gauss(0.4 + 0.002 * level, 0.01) for name in trial.metrics}
        history = [trial.history[0] | {"epoch": epoch + 1} for epoch in range(EPOCHS)]
        changes = {"variant": names[level], "seed": seed, "metrics": scores, "history": history}
        study.trials.append(trial.model_copy(update=changes | {"identity": f"{number:020x}"}))
        files = TrialFiles.of(workspace, study.trials[-1].identity)
        shutil.copytree(source.figures, files.figures)
    study.save(workspace)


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
        workspace = Workspace(Path(folder))
        enlarge(Study.load(workspace, "placement-quick"), workspace)
        report = module("orchestrator.report", "large", "--workspace", folder)
        show(f"a report of {VARIANTS * SEEDS} trials", measure(report).figures())


if __name__ == "__main__":
    main()
