"""Everything that is settled, checked and shown before a sweep trains anything."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.table import Table

from nets.diagram.text import as_text
from orchestrator.datasets.simulated import PREFIX
from orchestrator.execution.placement import Placement, place
from orchestrator.runner import variants
from orchestrator.runner.session import Session
from orchestrator.runner.trainers import Trainers
from orchestrator.study.plan import Plan
from orchestrator.study.record import Study
from orchestrator.study.settings import OpenSettings
from orchestrator.trainers.contract import Needs

MOST_LISTED = 24
COSTS = {"parameters": ("Parameters", ",.0f"), "gflops": ("GFLOPs", ".3g")}
"""Those that the plan shows, with their headings and formats."""


class Preparation:
    def __init__(self, plan: Plan, session: Session) -> None:
        self.plan, self.session, self.dataset = plan, session, session.context.dataset
        hardware, workspace = session.cluster.hardware, session.context.workspace
        self._chosen = plan.suit(self.dataset)
        self.trainer = Trainers(plan, self.dataset, hardware, workspace)
        self.grid = variants.grid(self.trainer)
        # The extremes of a search are built too: to fail early, and to size the placement.
        self.extremes = variants.extremes(self.trainer)
        self.trainer.check_folds(self.grid)
        repeats = plan.seeds * (plan.folds or 1)
        self.trials = len(self.grid) * repeats
        if search := plan.search:
            self.trials = (search.trials or 0) + (search.finalists + 1) * repeats
        self.placement = self.place([self])

    def place(self, sharing: Sequence["Preparation"]) -> Placement:
        """`sharing` are all that use the devices: itself, or each dataset of its study."""
        needs = [each.needs() for one in sharing for each in one.grid + one.extremes]
        search = self.plan.search
        return place(
            self.session.cluster.nodes,
            self.plan.base.resources,
            Needs(
                memory=max(each.memory for each in needs),
                gflops=max(each.gflops for each in needs),
                shares=max(each.shares for each in needs),
            ),
            trials=self.session.cluster.cpus if search else sum(each.trials for each in sharing),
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
            own = isinstance(self.plan.base, OpenSettings)
            what = "" if own else ": a small model and a short schedule"
            yield f"Quick settings{what}, for a first look."
            yield from self._chosen
        yield from self.dataset.notes
        has_epochs = all("equal_updates" not in t.refused for t in self.trainer.by_kind.values())
        equal = any(each.record.settings.get("data.equal_updates") for each in self.grid)
        if self.plan.fraction_factor and not equal and has_epochs:
            yield (
                "A smaller fraction also trains for fewer updates. To vary only the number of "
                "images, set data.equal_updates=true."
            )
        if self.plan.folds and self.plan.search:
            yield "The search uses the first fold. Its finalists are compared on every fold."
        yield from self.trainer.notes(self.grid)

    def show(self) -> None:
        plan, dataset = self.plan, self.dataset
        parts = {"training": dataset.train, "validation": dataset.val, "test": dataset.test}
        sizes = ", ".join(f"{len(part.truth.names)} {name}" for name, part in parts.items() if part)
        seeds = f"{plan.seeds}{f' to {plan.max_seeds}' if plan.max_seeds else ''} seed(s)"
        seeds += f" × {plan.folds} folds" if plan.folds else ""
        seeds += f", within {plan.hours:g} h" if plan.hours else ""
        work = f"{len(self.grid)} variant(s) × {seeds}"
        if search := plan.search:
            budget = [f"{search.trials} configurations"] * bool(search.trials)
            budget += [f"{search.hours} hours"] * bool(search.hours)
            work = (
                f"{search.sampler} search of {' or '.join(budget)}, then {search.finalists} "
                f"finalist(s) and the baseline × {seeds}"
            )
        sizes += " images in the first fold" if plan.folds else " images"
        data = f"Data: {dataset.source}; {sizes}; {len(dataset.classes)} class(es)."
        self.session.say(
            f"Study {plan.name}: {work}; {self.placement.describe()}.",
            *([data] if plan.has_data else []),
            self.trainer.summary(self.grid),
            *self.notes(),
        )
        records = [each.record for each in self.grid[:MOST_LISTED]]
        columns = {
            heading: [format(r.cost[name], form) if name in r.cost else "" for r in records]
            for name, (heading, form) in COSTS.items()
        }
        columns["Images"] = [f"{record.images:,}" if record.images else "" for record in records]
        columns["Starts"] = [record.initialisation for record in records]
        columns = {heading: cells for heading, cells in columns.items() if any(cells)}
        crossed = "+".join(plan.factors) if len(plan.factors) > 1 and not search else ""
        table = Table(crossed or "Variant", *columns, box=None, header_style="bold")
        for record, *cells in zip(records, *columns.values(), strict=True):
            table.add_row(record.name, *cells)
        if len(self.grid) > MOST_LISTED:
            table.add_row(f"and {len(self.grid) - MOST_LISTED} more")
        self.session.console.print(table)

    def draw(self) -> None:
        models = {each.record.name: each.record.blocks for each in self.grid}
        self.session.say(*as_text(models, self.session.console.width).splitlines())

    def as_json(self) -> dict[str, Any]:
        records = (each.record for each in self.grid)
        rows = [{"name": r.name, **r.cost, "initialisation": r.initialisation} for r in records]
        for row, each in zip(rows, self.grid, strict=True):
            row |= {"training_images": each.record.images} if each.record.images else {}
        return {"name": self.plan.name, "trials": self.trials, "variants": rows}

    def study(self) -> Study:
        plan, space = self.plan, self.plan.space
        offered = [each.views for each in self.grid + self.extremes]
        return self.session.study(
            name=plan.name,
            question=space.question,
            notes=list(self.notes()),
            trainer=plan.kind,
            registers=any(each.package for each in self.trainer.by_kind.values()),
            any_metric=plan.schema.metrics is None,
            metrics=list(self.trainer.metrics),
            metric=plan.metric,
            views=[view for view in offered[0] if all(view in each for each in offered)],
            margin=space.margin,
            seeds=plan.seeds,
            max_seeds=plan.max_seeds,
            hours=plan.hours,
            at_once=self.placement.at_once,
            workers=self.placement.workers,
            baseline=self.grid[0].record.name,
            factors={} if plan.search else plan.factors,
            variants=[each.record for each in self.grid],
            folds=plan.folds,
            fraction_factor="" if plan.search else plan.fraction_factor,
            part_of=plan.part_of,
            libraries=self.trainer.libraries(self.grid + self.extremes),
            dataset_count=len(plan.datasets) or 1,
        )
