"""A sweep over GAN settings, judged by SIFID and diversity. It trains no detector."""

import argparse
import json
from itertools import islice
from statistics import fmean
from typing import cast

from rich.console import Console

from nets.errors import InputError
from orchestrator.cli import INTERRUPTED, TRIALS_FAILED
from orchestrator.datasets.load import load_dataset
from orchestrator.execution.cluster import Cluster
from orchestrator.reporting.files import write_report
from orchestrator.reporting.summary import print_summary, summary_json
from orchestrator.search.candidates import Assessment, Search
from orchestrator.study import record as records
from orchestrator.study.identity import SEARCH_SEED, digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Stage, Study, Trial, Variant
from orchestrator.study.schema import SearchSection
from orchestrator.synthesis.workers import PER_GPU
from orchestrator.synthesis.workshop import Workshop, gan_study, open_workshop, tracked
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.behaviour.versions import Versions
from orchestrator.trainers.consingan import inception
from orchestrator.trainers.consingan.folder import refuse_generated
from orchestrator.trainers.consingan.generators import GanTask
from orchestrator.trainers.consingan.options import GAN_KEYS, GAN_METRIC
from orchestrator.trainers.consingan.settings import GanSettings
from orchestrator.trainers.detector.recipes import Cook
from orchestrator.words import plural

FEWEST_AT_ONCE = 4
"""Candidates for one start of Ray Train's workers, which takes some seconds."""


def tune(
    args: argparse.Namespace, plan: Plan, cluster: Cluster, console: Console, command: str
) -> int:
    workspace, base, search = args.workspace, cast(GanSettings, plan.base), plan.search
    dataset = load_dataset(base.data, workspace.datasets, progress=True)
    refuse_generated(dataset)
    cook, grid = Cook(dataset, cluster.precision, Versions(workspace)), plan.grid()
    sources = len(cook.gans(base.gan, base.synthetic, 0))
    trials = (
        (search.trials or 0) + (search.finalists + 1) * plan.seeds
        if search
        else len(grid) * plan.seeds
    )
    console.print(
        f"Study {plan.name}: {plural(trials, 'trial')}, each a ConSinGAN on each of "
        f"{plural(sources, 'training image')} of {dataset.source}.",
        soft_wrap=True,
    )
    storage = cluster.storage(args.storage, workspace.root)
    if args.dry_run:
        if args.json:
            variants = [{"name": name} for name in grid]
            print(json.dumps({"name": plan.name, "trials": trials, "variants": variants}, indent=2))
        return 0
    if missing := inception.supply(base.synthetic.inception, storage, workspace, download=True):
        raise InputError(f"{plan.origin}: this study ranks by SIFID. {missing}")
    study = gan_study(plan.name, plan.space.question, command, cluster, dataset)
    study.seeds, study.baseline = plan.seeds, next(iter(grid))
    study.notes = [f"SIFID is on {base.synthetic.sifid_layer}; each score is a mean over sources."]
    if plan.demo:
        study.notes.append("The data are simulated SAR scenes, so this is no result.")
    name, resources = f"{plan.name}-gans", base.resources
    try:
        with (
            tracked(study, workspace) as tracker,
            open_workshop(
                name, command, cluster, workspace, storage, dataset, resources, console
            ) as shop,
        ):
            tuning = _Tuning(plan, cook, shop, study, tracker)
            compared = grid | (tuning.explore(search) if search else {})
            tuning.score([(*each, seed) for seed in range(plan.seeds) for each in compared.items()])
            tracker.flush()
            tracker.attach(report := write_report(study, workspace))
    except KeyboardInterrupt:
        console.print("Stopped. Run the same command to continue from the finished stages.")
        return INTERRUPTED
    print_summary(study, console)
    console.print(f"Report: {report / 'report.html'}", soft_wrap=True)
    if args.json:
        print(json.dumps(summary_json(study), indent=2))
    failed = any(each.status == "failed" for each in study.trials if each.stage == "compare")
    return TRIALS_FAILED if failed else 0


class _Tuning:
    def __init__(
        self, plan: Plan, cook: Cook, shop: Workshop, study: Study, tracker: Tracker
    ) -> None:
        self.plan, self.cook, self.shop, self.study, self.tracker = plan, cook, shop, study, tracker

    def _gans(self, levels: Levels, seed: int) -> tuple[GanTask, ...]:
        settings = cast(GanSettings, self.plan.settings(levels))
        tasks = self.cook.gans(settings.gan, settings.synthetic, seed)
        return tuple(task.scored_on(settings.synthetic.sifid_layer) for task in tasks)

    def _digest(self, levels: Levels, seed: int = 0) -> str:
        return digest([[each.identity, each.sifid_layer] for each in self._gans(levels, seed)])

    def score(self, runs: list[tuple[str, Levels, int]], stage: Stage = "compare") -> list[Trial]:
        """Train each variant's GANs at that seed, and record their mean scores as one trial."""
        self.shop.run([task for _, levels, seed in runs for task in self._gans(levels, seed)])
        study, trials = self.study, []
        for name, levels, seed in runs:
            if name not in {variant.name for variant in study.variants}:
                settings = self.plan.settings(levels).keys(*GAN_KEYS)
                study.variants.append(
                    Variant(
                        name=name,
                        levels=dict(levels),
                        settings=settings,
                        initialisation="from scratch",
                        cost={},
                    )
                )
            parts = [self.shop.trials[task.identity] for task in self._gans(levels, seed)]
            trial = Trial(identity=self._digest(levels, seed), variant=name, seed=seed, stage=stage)
            trial.seconds, trial.device = sum(part.seconds for part in parts), parts[0].device
            trial.reused = all(part.reused for part in parts)
            if broken := [part for part in parts if GAN_METRIC not in part.metrics]:
                trial.status, trial.diverged = "failed", broken[0].diverged
                trial.error = broken[0].error or "Its samples are too small for SIFID."
            else:
                trial.status = "finished"
                trial.metrics = {m: fmean(p.metrics[m] for p in parts) for m in parts[0].metrics}
            study.trials.append(trial)
            self.tracker.update(trial)
            trials.append(trial)
        study.save(self.shop.workspace)
        return trials

    def explore(self, section: SearchSection) -> dict[str, Levels]:
        """The finalists: candidates that fewest others beat on both SIFID and diversity."""
        plan, cluster, baseline = self.plan, self.shop.cluster, self._digest(self.plan.baseline)
        rules = section.model_dump(mode="json", exclude={"trials", "hours", "finalists"})
        name = f"{plan.name}-{digest([rules, plan.space.factors, baseline])[:8]}"
        search = Search(
            plan,
            section,
            self.shop.workspace.optuna_database,
            name,
            lambda levels: Assessment(self._digest(levels), {}, [1]),
            costs=1,  # A standing is −SIFID to raise, then −diversity to lower.
        )
        devices = cluster.gpus * PER_GPU or cluster.cpus
        at_once = max(-(-devices // len(self._gans(plan.baseline, 0))), FEWEST_AT_ONCE)
        proposals = iter(search.propose, None)
        ended = [each for each in search.candidates if each.state != "running"]
        while batch := ended or list(islice(proposals, at_once)):
            runs = [(f"config-{each.number}", each.levels, SEARCH_SEED) for each in batch]
            for candidate, trial in zip(batch, self.score(runs, "search"), strict=True):
                if candidate.state == "running" and trial.status == "failed":
                    search.diverged(candidate)
                elif candidate.state == "running":
                    scores = trial.metrics
                    search.reached(candidate, [-scores[GAN_METRIC], -scores["diversity"]])
            ended = []
        self.study.search = records.Search(objectives=[GAN_METRIC, "diversity"])
        self.study.notes += search.notes()
        return {f"config-{each.number}": each.levels for each in search.finalists(but=baseline)}
