"""Everything that is settled, checked and shown before a sweep trains anything."""

import subprocess
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nets.diagram.text import as_text
from orchestrator import __version__
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.parts import Dataset
from orchestrator.datasets.simulated import PREFIX
from orchestrator.execution.cluster import Cluster
from orchestrator.execution.placement import Placement, place
from orchestrator.release import ROOT
from orchestrator.runner import variants
from orchestrator.study.plan import Plan
from orchestrator.study.record import Study
from orchestrator.trainers import trainer_class
from orchestrator.trainers.contract import Needs, PartsStudy, Trainer
from orchestrator.workspace import Workspace

MOST_LISTED = 24
COSTS = {"parameters": ("Parameters", ",.0f"), "gflops": ("GFLOPs", ".3g")}
"""Those that the plan shows, with their headings and formats."""


class Preparation:
    def __init__(self, plan: Plan, cluster: Cluster, workspace: Workspace) -> None:
        self.plan, self.cluster, self.workspace = plan, cluster, workspace
        self.dataset = load_dataset(plan.base.data, workspace.datasets, progress=True)
        self.origin = origin(self.dataset, cluster)
        kind = trainer_class(plan.kind)
        self.trainer: Trainer = kind(plan, self.dataset, cluster.hardware, workspace)
        self.grid = variants.grid(self.trainer)
        # The extremes of a search are built too: to fail early, and to size the placement.
        self.extremes = variants.extremes(self.trainer)
        self.trials = len(self.grid) * plan.seeds
        if search := plan.search:
            self.trials = (search.trials or 0) + (search.finalists + 1) * plan.seeds
        self.placement = self._place()

    def _place(self) -> Placement:
        needs, search = [each.needs() for each in self.grid + self.extremes], self.plan.search
        return place(
            self.cluster.nodes,
            self.plan.base.resources,
            Needs(
                memory=max(each.memory for each in needs),
                gflops=max(each.gflops for each in needs),
                shares=max(each.shares for each in needs),
            ),
            trials=self.cluster.cpus if search else self.trials,
            exclusive=search is not None and "latency_ms" in search.minimize,
        )

    def some_files(self) -> list[str]:
        """The first and last of each set: a node may have a folder and still lack them."""
        data = self.dataset
        parts = filter(None, (data.train, data.val, data.test, *data.sets.values()))
        files = [part.pool.files[end] for part in parts for end in (0, -1)]
        files += self.trainer.files(self.grid + self.extremes)
        return sorted({file for file in files if not file.startswith(PREFIX)})

    def notes(self) -> Iterator[str]:
        if self.plan.demo:
            yield "The data are simulated SAR scenes, so this shows the workflow and is no result."
        elif self.plan.quick:
            yield "Quick settings: a small model and a short schedule, for a first look."
        yield from self.dataset.notes
        yield from self.trainer.notes(self.grid)

    def show(self, console: Console) -> None:
        plan, dataset = self.plan, self.dataset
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
        lines = [
            f"Study {plan.name}: {work}; {self.placement.describe()}.",
            f"Data: {dataset.source}; {sizes} images; {len(dataset.classes)} class(es).",
            self.trainer.summary(self.grid),
            *self.notes(),
        ]
        for line in lines:
            console.print(Text(line), soft_wrap=True)
        costs = {name: COSTS[name] for name in COSTS if name in self.grid[0].record.cost}
        headings = (heading for heading, _ in costs.values())
        crossed = "+".join(plan.factors) if len(plan.factors) > 1 and not search else ""
        table = Table(crossed or "Variant", *headings, "Starts", box=None, header_style="bold")
        for record in (each.record for each in self.grid[:MOST_LISTED]):
            cells = (format(record.cost[name], form) for name, (_, form) in costs.items())
            table.add_row(Text(record.name), *cells, Text(record.initialisation))
        if len(self.grid) > MOST_LISTED:
            table.add_row(f"and {len(self.grid) - MOST_LISTED} more")
        console.print(table)

    def draw(self, console: Console) -> None:
        models = {each.record.name: each.record.blocks for each in self.grid}
        console.print(Text(as_text(models, console.width)), soft_wrap=True, end="")

    def as_json(self) -> dict[str, Any]:
        records = (each.record for each in self.grid)
        rows = [{"name": r.name, **r.cost, "initialisation": r.initialisation} for r in records]
        return {"name": self.plan.name, "trials": self.trials, "variants": rows}

    def study(self, command: str) -> Study:
        plan, space = self.plan, self.plan.space
        return Study(
            name=plan.name,
            question=space.question,
            notes=list(self.notes()),
            command=command,
            trainer=plan.kind,
            registers=self.trainer.package is not None,
            metrics=list(self.trainer.metrics),
            metric=plan.metric,
            margin=space.margin,
            seeds=plan.seeds,
            max_seeds=plan.max_seeds,
            baseline=self.grid[0].record.name,
            factors={} if plan.search else plan.factors,
            variants=[each.record for each in self.grid],
            trials=[],
            **self.origin,
        )


def parts_study(kind: PartsStudy, name: str, command: str, origin: dict[str, Any]) -> Study:
    """An empty record, whose variants will be no rivals."""
    return Study(
        name=name,
        question=kind.question,
        command=command,
        trainer=kind.trainer,
        metrics=list(kind.metrics),
        metric=kind.metrics[0].name,
        margin=None,
        seeds=1,
        baseline="",
        factors={},
        variants=[],
        trials=[],
        **origin,
    )


def origin(dataset: Dataset, cluster: Cluster) -> dict[str, Any]:
    """The fields of a `Study` that say what it ran on."""
    return {
        "dataset": dataset.source,
        "dataset_digest": dataset.digest,
        "validation_digest": dataset.val.digest,
        "hardware": cluster.describe(),
        "code_version": code_version(),
    }


def code_version() -> str:
    """The release, and the commit when running from a checkout."""
    if not (ROOT / ".git").exists():
        return __version__
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return __version__
    return f"{__version__}+{commit.strip()}"
