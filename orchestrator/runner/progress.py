"""The live table, and the estimate of the time left."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.study.record import Study, Trial
from orchestrator.study.schema import SearchSection
from orchestrator.trainers.contract import Task
from orchestrator.words import duration

MOST_ROWS = 32
SECONDS_FOR_AN_ESTIMATE = 2.0


@dataclass(eq=False)
class Work:
    """A task that is not done yet, and how far it has come."""

    task: Task
    _: KW_ONLY
    trial: Trial | None = None
    done: float = 0
    running: bool = False
    steps: int = 0
    """Reports of training since it last started."""
    heard: float = 0
    began: float = 0

    @property
    def label(self) -> str:
        if not (trial := self.trial):
            return self.task.label
        return trial.variant if trial.stage == "search" else f"{trial.variant}, {trial.which}"


class Progress:
    """Shows `works`, which its owner keeps up to date. The live table reads them on a thread."""

    def __init__(
        self, console: Console, study: Study, works: Mapping[str, Work], at_once: float
    ) -> None:
        self.console, self.study, self._works, self._at_once = console, study, works, at_once
        self._seconds = self._done = 0.0
        """Time spent, and epochs done weighted by their cost."""
        self._search = ""
        self._estimated = False
        self.prefix = ""
        """Starts what it says, where it is one of several."""

    def started(self, work: Work) -> None:
        if not (work.running or work.trial):
            self.tell("started", work.label)
        work.running, work.steps, work.began = True, 0, time.monotonic()

    def searching(self, proposed: int, seconds: float, budget: SearchSection) -> None:
        spent = [f"{proposed} of {budget.trials} configurations"] if budget.trials else []
        spent += [f"{seconds / 3600:.1f} of {budget.hours:g} hours"] if budget.hours else []
        self._search = f"Search: {', '.join(spent)}. "

    def advanced(self, work: Work, epochs: float | None = None) -> None:
        """By default, by one epoch."""
        task, now = work.task, time.monotonic()
        epochs = min(work.done + 1, task.until) if epochs is None else epochs
        # The first step includes warming up, so timing starts after it.
        if work.steps > 1 and task.epoch_cost:
            self._seconds += now - work.heard
            self._done += (epochs - work.done) * task.epoch_cost
        work.heard, work.done = now, epochs
        work.steps += epochs > 0  # Fitting new blocks before the first epoch is no step.
        if not self._estimated and (left := self._time_left()):
            self._estimated = True
            self.console.print(f"{self.prefix}Estimate, from the first steps: {left}.")

    def announce(self, trial: Trial, label: str) -> None:
        metric = self.study.metric
        if trial.status == "failed":
            outcome = f"failed: {trial.error}"
        elif trial.status == "pruned":
            outcome = f"stopped after epoch {len(trial.history)}"
        elif trial.status == "finished":
            score = trial.metrics.get(metric, float("nan"))
            work = "from its stored weights" if trial.reused else f"in {duration(trial.seconds)}"
            outcome = f"{metric} {_score(score)} {work}"
        else:
            return
        self.tell(outcome, label)

    def tell(self, news: str, label: str = "") -> None:
        self.console.print(
            Text(f"  {self.prefix}{label}: {news}" if label else news), soft_wrap=True
        )

    def seconds_left(self, works: Iterable[Work]) -> float:
        """Until these are done. 0 until enough steps have been timed."""
        left = [(work.task.until - work.done) * work.task.epoch_cost for work in works]
        return max([sum(left) / self._at_once, *left]) * self._pace()

    def _pace(self) -> float:
        timed = self._done and self._seconds >= SECONDS_FOR_AN_ESTIMATE * self._at_once
        return self._seconds / self._done if timed else 0

    def _time_left(self) -> str:
        if not (pace := self._pace()):
            return ""
        works = list(self._works.values())
        if searched := [work.task for work in works if work.trial and work.trial.stage == "search"]:
            whole = searched[0].epochs * searched[0].epoch_cost
            return f"about {duration(whole * pace)} per full trial"
        return f"about {duration(self.seconds_left(works))} left"

    def render(self) -> RenderableType:
        metric = self.study.metric
        running = [work for work in list(self._works.values()) if work.running]
        rows = (row for work in running if work.trial for row in work.trial.history[-1:])
        has_loss = metric != "loss" and any("loss" in row for row in rows)
        table = Table("Trial", "Epoch", *["Loss"] * has_loss, metric, box=None, header_style="bold")
        for work in running[:MOST_ROWS]:
            history = work.trial.history if work.trial else []
            scores = (_score(row[metric]) for row in reversed(history) if metric in row)
            loss = f"{history[-1]['loss']:.4f}" if history and "loss" in history[-1] else ""
            total = work.task.epochs
            epoch = f"{work.done:.1f}/{total}" if total else f"{work.done:g}"
            epoch = epoch if work.steps else "starting" if work.task.epoch_cost else "running"
            table.add_row(Text(work.label), epoch, *[loss] * has_loss, next(scores, ""))
        counts = Counter(trial.status for trial in list(self.study.trials))
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        return Group(
            table,
            Text(self.prefix + self._search + "; ".join(filter(None, [tally, self._time_left()]))),
        )


def live(shown: Sequence[Progress]) -> Live:
    return Live(
        console=shown[0].console,
        get_renderable=lambda: Group(*(each.render() for each in shown)),
        transient=True,
        refresh_per_second=1,
        redirect_stdout=False,
    )


def _score(value: float) -> str:
    """A metric of the user's own may be too small for three decimals."""
    return f"{value:.2e}" if 0 < abs(value) < 0.0005 else f"{value:.3f}"
