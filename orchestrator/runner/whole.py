"""A study as the user wrote it: one sweep, or one for each of its `datasets` and an overview."""

from typing import Any

from orchestrator.reporting.datasets import DatasetsResult
from orchestrator.reporting.result import StudyResult
from orchestrator.runner.preparation import Preparation
from orchestrator.runner.session import Session
from orchestrator.study.plan import Plan


class WholeStudy:
    def __init__(self, plan: Plan, session: Session) -> None:
        self.plan, self.session, self.workspace = plan, session, session.context.workspace
        sessions = session.for_each({name: own.base.data for name, own in plan.by_dataset.items()})
        self.prepared = [Preparation(plan.by_dataset[name], sessions[name]) for name in sessions]
        self.prepared = self.prepared or [Preparation(plan, session)]
        for each in self.prepared:
            each.placement = each.place(self.prepared)

    def show(self) -> None:
        """Say what will be trained, and check that every node has the files for it."""
        for each in self.prepared:
            each.show()
            self.session.cluster.check_paths(each.some_files(), self.workspace.datasets)

    def draw(self) -> None:
        self.prepared[0].draw()

    def as_json(self) -> dict[str, Any]:
        plans = {each.plan.dataset: each.as_json() for each in self.prepared}
        if not self.plan.datasets:
            return plans[""]
        rows = [{"dataset": name} | row for name in plans for row in plans[name]["variants"]]
        trials = sum(each["trials"] for each in plans.values())
        return {"name": self.plan.name, "trials": trials, "variants": rows}

    def run(self) -> StudyResult:
        from orchestrator.runner.sweep import Sweep, run_sweeps  # A dry run needs none of it.

        sweeps, session, workspace = list(map(Sweep, self.prepared)), self.session, self.workspace
        if not self.plan.datasets:
            run_sweeps(sweeps)
            return StudyResult(sweeps[0].study, workspace)
        studies = {sweep.prepared.plan.dataset: sweep.study for sweep in sweeps}
        whole = session.study(
            name=self.plan.name,
            datasets={name: study.name for name, study in studies.items()},
            **sweeps[0].study.model_dump(include={"question", "trainer", "metrics", "metric"}),
        )
        run_sweeps(sweeps, whole)
        result = DatasetsResult(whole, workspace)
        session.say("")
        result.print_summary(session.console)
        session.say(f"Report: {workspace.report(whole.name) / 'report.html'}")
        return result
