"""Everything that is settled, checked and shown before a sweep trains anything."""

import subprocess
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nets.errors import InputError
from nets.evaluation.caps import caps_notes
from nets.evaluation.detections import Detections
from nets.evaluation.metrics import score
from nets.hardware import DTYPES
from nets.recipes import configure
from nets.training.memory import training_bytes
from nets.training.schedule import Schedule
from orchestrator import __version__
from orchestrator.datasets.load import load_dataset
from orchestrator.execution.cluster import Cluster
from orchestrator.execution.placement import Placement, place
from orchestrator.study.plan import Plan
from orchestrator.study.record import Study
from orchestrator.trainers.consingan.folder import refuse_generated
from orchestrator.trainers.detector import latency
from orchestrator.trainers.detector.metrics import METRICS
from orchestrator.trainers.detector.settings import DetectorSettings
from orchestrator.trainers.detector.variants import Describer
from orchestrator.workspace import Workspace

MOST_LISTED = 24


class Preparation:
    def __init__(self, plan: Plan, cluster: Cluster, workspace: Workspace) -> None:
        self.plan, self.cluster, self.workspace = plan, cluster, workspace
        self.dataset = load_dataset(plan.base.data, workspace.datasets, progress=True)
        refuse_generated(self.dataset)
        self._check_metric()
        self.describer = Describer(plan, self.dataset, cluster.precision, workspace)
        self.grid = self.describer.grid()
        self.trials = len(self.grid) * plan.seeds
        # The extremes of a search are built too: to fail early, and to size the placement.
        self.extremes = self.grid + self.describer.extremes()
        if search := plan.search:
            self.trials = (search.trials or 0) + (search.finalists + 1) * plan.seeds
        self.placement = self._place()

    def _check_metric(self) -> None:
        metric = self.plan.metric
        if metric not in score(self.dataset.val.truth, Detections.joined([])).metrics:
            raise InputError(
                f"{self.plan.origin}: metric: the validation split has no box that counts for "
                f"'{metric}'. Choose another metric, such as map50_95."
            )

    def _place(self) -> Placement:
        memory, gflops = 0, 0.0
        for each in self.extremes:
            train = each.settings.train
            images = min(train.micro_batch, train.batch)
            total = len(self.dataset.train) + (each.addition.images if each.addition else 0)
            gpu_images = total if self.cluster.gpus else 0
            itemsize = DTYPES[train.precision].itemsize
            memory = max(memory, training_bytes(each.spec, images, itemsize, gpu_images))
            gflops = max(gflops, images * each.record.cost["gflops"])
        search = self.plan.search
        return place(
            self.cluster.nodes,
            self.plan.base.resources,
            trials=self.cluster.cpus if search else self.trials,
            memory=memory,
            gflops=gflops,
            exclusive=search is not None and "latency_ms" in search.minimize,
        )

    def notes(self) -> Iterator[str]:
        plan, baseline = self.plan, self.grid[0]
        if plan.demo:
            yield "The data are simulated SAR scenes, so this shows the workflow and is no result."
        elif plan.quick:
            yield "Quick settings: a small model and a short schedule, for a first look."
        yield from self.dataset.notes
        yield from self.describer.additions.notes
        splits = {"the validation split": self.dataset.val, "the test split": self.dataset.test}
        for name, part in (splits | self.dataset.sets).items():
            if part:
                notes = (caps_notes(part.truth, name, each.spec) for each in self.grid)
                yield from dict.fromkeys(chain(*notes))
        if (weights := plan.space.paper_weights) and not baseline.weights:
            yield (
                f"Training from scratch departs from the paper, which starts from {weights}. "
                "To follow it, set model.weights to that file and run at full size."
            )
        added = baseline.addition.images if baseline.addition else 0
        yield from warm_up_notes(baseline.settings, len(self.dataset.train) + added)

    def show(self, console: Console) -> None:
        plan, dataset, train = self.plan, self.dataset, self.grid[0].settings.train
        model = self.grid[0].settings.model
        parts = {"training": dataset.train, "validation": dataset.val, "test": dataset.test}
        sizes = ", ".join(f"{len(part.truth.names)} {name}" for name, part in parts.items() if part)
        seeds = f"{plan.seeds}{f' to {plan.max_seeds}' if plan.max_seeds else ''} seed(s)"
        work = f"{len(self.grid)} variant(s) × {seeds}"
        if search := plan.search:
            budget = [f"{search.trials} configurations"] * bool(search.trials)
            budget += [f"{search.hours} hours"] * bool(search.hours)
            work = (
                f"{search.sampler} search of {' or '.join(budget)}, then {search.finalists} "
                f"finalist(s) and the baseline × {seeds}"
            )
        images = len(dataset.train.truth.names)
        pflop = sum(each.training_pflop(images) for each in self.grid) / len(self.grid)
        lines = [
            f"Study {plan.name}: {work}; {self.placement.describe()}.",
            f"Data: {dataset.source}; {sizes} images; {len(dataset.classes)} class(es).",
            f"Baseline: {model.arch} at width {model.width:g}, "
            f"{train.epochs} epochs, batch {train.batch}, {train.image_size} px. "
            f"About {float(f'{pflop * 1000:.2g}'):,.10g} TFLOP per trial.",
            *self.notes(),
        ]
        for line in lines:
            console.print(Text(line), soft_wrap=True)
        table = Table("Variant", "Parameters", "GFLOPs", "Starts", box=None, header_style="bold")
        for record in (each.record for each in self.grid[:MOST_LISTED]):
            cost = f"{record.cost['parameters']:,.0f}", f"{record.cost['gflops']:.3g}"
            table.add_row(Text(record.name), *cost, Text(record.initialisation))
        if len(self.grid) > MOST_LISTED:
            table.add_row(f"and {len(self.grid) - MOST_LISTED} more")
        console.print(table)

    def as_json(self) -> dict[str, Any]:
        variants = [
            {
                "name": record.name,
                "parameters": int(record.cost["parameters"]),
                "parameters_folded": int(record.cost["parameters_folded"]),
                "gflops": record.cost["gflops"],
                "initialisation": record.initialisation,
            }
            for record in (each.record for each in self.grid)
        ]
        return {"name": self.plan.name, "trials": self.trials, "variants": variants}

    def study(self, command: str) -> Study:
        plan, space = self.plan, self.plan.space
        return Study(
            name=plan.name,
            question=space.question,
            notes=list(self.notes()),
            command=command,
            trainer="detector",
            registers=True,
            metrics=METRICS,
            metric=self.plan.metric,
            margin=space.margin,
            seeds=plan.seeds,
            max_seeds=plan.max_seeds,
            baseline=self.grid[0].record.name,
            factors={} if plan.search else plan.factors,
            variants=[each.record for each in self.grid],
            trials=[],
            dataset=self.dataset.source,
            dataset_digest=self.dataset.digest,
            validation_digest=self.dataset.val.digest,
            hardware=self.cluster.describe(),
            latency_method=latency.method(self.cluster),
            code_version=code_version(),
        )


def warm_up_notes(settings: DetectorSettings, images: int) -> Iterator[str]:
    """Says if training never leaves its warm-up, with only those remedies that would help."""
    train = settings.train
    schedule = Schedule(train, images)
    batches = train.epochs * schedule.batches_per_epoch
    if schedule.warmup_batches < batches:
        return
    lengths = {
        "train.warmup_min_batches": train.warmup_min_batches,
        "train.warmup_epochs": round(train.warmup_epochs * schedule.batches_per_epoch),
    }
    too_long = " and ".join(key for key, length in lengths.items() if length >= batches)
    remedies = f"Raise train.epochs or lower {too_long}"

    def warm_up_of(recipe: str) -> int:
        own = configure({"model.arch": settings.model.arch, "train.recipe": recipe}).train
        return Schedule(own.model_copy(update={"batch": train.batch}), images).warmup_batches

    # A warm-up that the user set would outlast a change of recipe.
    if schedule.warmup_batches == warm_up_of(train.recipe) and warm_up_of("sprint") < batches:
        remedies += ", or use train.recipe=sprint"
    yield f"Training ends within its {schedule.warmup_batches}-batch warm-up. {remedies}."


def code_version() -> str:
    """The release, and the commit when running from a checkout."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return __version__
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return __version__
    return f"{__version__}+{commit.strip()}"
