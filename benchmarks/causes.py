"""Check the causes that reports name: planted ones must be found, and none made up.

`planted` trains quick detectors in this process, each variant with one known fault, and writes the
study and its report. `null` takes a stored study whose variants are about equally good, and draws
studies from it with the variants' names shuffled within each seed, so that none truly differs.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from nets.evaluation.overlaps import areas
from nets.processor import cpu_precision
from orchestrator import __version__
from orchestrator.analysis.causes import causes
from orchestrator.analysis.evidence import keep_validation
from orchestrator.analysis.explanation import Explanation, explain
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.resampling import add_replicates
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.parts import Dataset, digest_of, keep_boxes
from orchestrator.reporting.cause import cause_sentences
from orchestrator.reporting.files import write_report
from orchestrator.storage.backend import Storage
from orchestrator.study.plan import Overrides
from orchestrator.study.record import Study, Trial
from orchestrator.trainers import read_plan, trainer_class
from orchestrator.trainers.contract import Context, Hardware
from orchestrator.workspace import Workspace

FAULTS = {
    "no-class-loss": {"loss.class_gain": 0.0},
    "tenth-box-loss": {"loss.box_gain": 0.005},
    "no-small-labels": {},
}
DESIGNS = ((3, None), (5, None), (3, 10))
"""`seeds` and `max_seeds`."""


def without_small_labels(dataset: Dataset) -> Dataset:
    truth = dataset.train.truth
    train = replace(dataset.train, truth=keep_boxes(truth, areas(truth.boxes) > 32**2))
    return replace(dataset, train=train, digest=digest_of(train.digest, dataset.val.digest))


def planted(args: argparse.Namespace, workspace: Workspace) -> None:
    trials, variants = [], []
    for name in ("none", *args.faults):
        settings = FAULTS.get(name, {}) | ({"data.path": args.data} if args.data else {})
        file = {"settings": settings, "quick": {"train.validate_every": 16}}
        plan = read_plan(file, Overrides(quick=True))
        whole = load_dataset(plan.base.data, workspace.datasets)
        dataset = without_small_labels(whole) if name == "no-small-labels" else whole
        hardware = Hardware("CPU", False, cpu_precision())
        trainer = trainer_class("detector")(plan, dataset, hardware, workspace)
        variant = trainer.describe(name, {})
        variants.append(variant.record)
        context = Context(dataset, workspace, Storage.at(str(workspace.root)))
        for seed in range(args.seeds):
            task = replace(variant.task(seed, variant.epochs), views=variant.views, compared=True)
            task.run(context, lambda news: None)
            result = task.result(context)
            metrics = {k: v for k, v in task.metrics(result).items() if not k.startswith("test/")}
            trial = Trial(identity=task.identity, variant=name, seed=seed, status="finished")
            trials.append(trial.model_copy(update={"metrics": metrics, "history": result.history}))
    study = Study(
        name=args.name,
        question="Are planted faults named?",
        command="",
        metrics=list(trainer.metrics),
        metric="map50_95",
        views=list(variant.views),
        seeds=args.seeds,
        baseline="none",
        variants=variants,
        trials=trials,
        dataset=whole.source,
        dataset_digest=whole.digest,
        validation_digest=whole.val.digest,
        validation_sets=keep_validation(whole, workspace),
        code_version=__version__,
    )
    study.save(workspace)
    print("Report:", write_report(study, workspace))
    explanation = explain(Findings(study), workspace)
    for cause in causes(explanation):
        print(*cause_sentences(explanation, [cause]))


def null(args: argparse.Namespace, workspace: Workspace) -> None:
    source, random = Study.load(workspace, args.name), np.random.default_rng(0)
    add_replicates(source, source.trials, workspace)
    profiles = explain(Findings(source), workspace).profiles
    names = [variant.name for variant in source.variants]
    trials = {(trial.variant, trial.seed): trial for trial in source.trials}
    print("seeds, and the studies with: a verdict, a cause, an interval that excludes zero")
    for first, last in DESIGNS:
        claims = []
        for _ in range(args.studies):
            drawn = [
                trials[old, seed].model_copy(update={"variant": new, "seed": place})
                for place, seed in enumerate(random.permutation(source.seeds)[: last or first])
                for old, new in zip(names, random.permutation(names).tolist(), strict=True)
            ]
            update = {"trials": drawn, "seeds": first, "max_seeds": last}
            findings = Findings(source.model_copy(update=update))
            explanation = Explanation(findings, profiles)
            verdict = any(each.verdict != "unclear" for each in findings.comparisons)
            clear = any(each.clear for each in explanation.differences)
            claims.append((verdict, bool(causes(explanation)), clear))
        print(f"{first} to {last or first}", *(f"{share:.1%}" for share in np.mean(claims, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("planted", "null"))
    parser.add_argument("name", help="the study to write, or to draw from")
    parser.add_argument("--workspace", type=Path, default=Path("runs"))
    parser.add_argument("--data", help="a dataset (default: simulated ships)")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS)[1:])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--studies", type=int, default=1000)
    args = parser.parse_args()
    (planted if args.check == "planted" else null)(args, Workspace(args.workspace.resolve()))


if __name__ == "__main__":
    main()
