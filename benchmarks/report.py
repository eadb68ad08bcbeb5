"""The report of 1,000 trials with stored detections, for the first time and again. Limit: 30 s.

They are 20 variants of 50 seeds, copied in turn from the trials of a finished detector study.
Each copy has scores and boxes of its own, so that nothing computed for one serves another.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measure import measure, module, show
from orchestrator.analysis.evidence import Evidence
from orchestrator.cli import command_parser
from orchestrator.storage.detections import save_detections
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

VARIANTS, SEEDS, EPOCHS = 20, 50, 30
LIMIT_SECONDS = 30


def enlarge(study: Study, source: Workspace, target: Workspace) -> None:
    """Store the study `large` in `target`, which is empty."""
    random, names = np.random.default_rng(0), [f"variant-{number}" for number in range(VARIANTS)]
    evidence, variants = Evidence(study, source), study.variants
    if study.folds or not (validation := evidence.validation()):
        sys.exit(f"error: '{study.name}' has folds or no stored detections. Name another study.")
    shutil.copytree(source.root / "validation", target.root / "validation")
    target.datasets.symlink_to(source.datasets)
    own = {v.name: [t for t in study.counted if t.variant == v.name] for v in variants}
    found = {trial.identity: evidence.detections(trial) for trial in study.counted}
    large = study.model_copy(update={"name": "large", "trials": [], "variants": [], "rerun": None})
    large.seeds, large.max_seeds, large.baseline = SEEDS, None, names[0]
    large.factors = {"change": names}
    for level, name in enumerate(names):
        variant = variants[level % len(variants)]
        large.variants.append(variant.model_copy(update={"name": name, "levels": {"change": name}}))
        for seed in range(SEEDS):
            trial = own[variant.name][seed % len(own[variant.name])]
            shift = random.normal(0.001 * level, 0.01)
            changes = {
                "identity": f"{level * SEEDS + seed:020x}",
                "variant": name,
                "seed": seed,
                "metrics": {key: value * (0.95 + shift) for key, value in trial.metrics.items()},
                "history": [trial.history[-1] | {"epoch": epoch + 1} for epoch in range(EPOCHS)],
            }
            large.trials.append(trial.model_copy(update=changes))
            files = TrialFiles.of(target, large.trials[-1].identity)
            files.folder.mkdir(parents=True)
            for path in TrialFiles.of(source, trial.identity).folder.iterdir():
                (files.folder / path.name).symlink_to(path)
            boxes = found[trial.identity]
            moved = boxes.boxes + np.tile(random.normal(0, 0.5, (len(boxes), 2)), 2)
            save_detections(files.detections, replace(boxes, boxes=moved), validation.part.digest)
    large.save(target)


def measure_reports(name: str, source: Workspace) -> float:
    """Gives the longer wall time."""
    with tempfile.TemporaryDirectory() as folder:
        enlarge(Study.load(source, name), source, Workspace(Path(folder)))
        report = module("orchestrator.report", "large", "--workspace", folder)
        sides = (f"a report of {VARIANTS * SEEDS} trials", "the same again")
        return max(show(side, measure(report).figures())["wall_s"] for side in sides)


def main() -> None:
    parser = command_parser("report", __doc__)
    parser.prog = "python -m benchmarks.report"
    parser.add_argument("name", metavar="NAME", help="a finished study, such as placement-demo")
    args = parser.parse_args()
    if measure_reports(args.name, args.workspace) > LIMIT_SECONDS:
        sys.exit(f"error: that is over the limit of {LIMIT_SECONDS} s.")


if __name__ == "__main__":
    main()
