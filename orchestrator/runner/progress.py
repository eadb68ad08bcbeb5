"""The live table, and the estimate of the time left."""

import threading
import time
from collections import Counter
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.engine.jobs import Job
from orchestrator.study.record import Study, Trial
from orchestrator.study.schema import SearchSection
from orchestrator.words import duration

MOST_ROWS = 32
SECONDS_FOR_AN_ESTIMATE = 2.0


@dataclass
class _Work:
    trial: Trial
    until: int
    epochs: int
    gflops: float
    done: float
    heard: float | None = None
    """When it last reported. None until it has taken a step."""
    started: bool = False


class Progress:
    def __init__(self, console: Console, study: Study, slots: int) -> None:
        self.console, self.study, self.slots = console, study, slots
        self._lock = threading.RLock()
        self._work: dict[str, _Work] = {}
        self._seconds = self._done = 0.0
        """Time spent, and epochs done weighted by their model's GFLOPs."""
        self._search = ""
        self._estimated = False

    def live(self) -> Live:
        return Live(
            console=self.console,
            get_renderable=self._render,
            transient=True,
            refresh_per_second=1,
            redirect_stdout=False,
        )

    def expect(self, job: Job, trial: Trial, gflops: float) -> None:
        with self._lock:
            epochs = job.config.train.epochs
            self._work[job.identity] = _Work(trial, job.until, epochs, gflops, len(trial.history))

    def started(self, job: Job) -> None:
        work = self._work[job.identity]
        work.heard, work.started = None, False

    def forget(self, job: Job) -> None:
        with self._lock:
            del self._work[job.identity]

    def searching(self, proposed: int, seconds: float, budget: SearchSection) -> None:
        spent = [f"{proposed} of {budget.trials} configurations"] if budget.trials else []
        spent += [f"{seconds / 3600:.1f} of {budget.hours:g} hours"] if budget.hours else []
        self._search = f"Search: {', '.join(spent)}. "

    def advanced(self, job: Job, epochs: float) -> None:
        work, now = self._work[job.identity], time.monotonic()
        if work.heard is not None:
            self._seconds += now - work.heard
            self._done += (epochs - work.done) * work.gflops
        # The first step includes warming up, so timing starts after it.
        work.heard = now if work.started else None
        work.started, work.done = True, epochs
        if not self._estimated and (left := self._time_left()):
            self._estimated = True
            self.console.print(f"Estimate, from the first steps: {left}.")

    def announce(self, trial: Trial) -> None:
        metric = self.study.metric
        if trial.status == "failed":
            outcome = f"failed: {trial.error}"
        elif trial.status == "pruned":
            outcome = f"stopped after epoch {len(trial.history)}"
        elif trial.status == "finished":
            score = trial.metrics.get(metric, float("nan"))
            work = "from its stored weights" if trial.reused else f"in {duration(trial.seconds)}"
            outcome = f"{metric} {score:.3f} {work}"
        else:
            return
        self.tell(outcome, trial)

    def tell(self, news: str, trial: Trial | None = None) -> None:
        self.console.print(Text(f"  {_label(trial)}: {news}" if trial else news), soft_wrap=True)

    def _time_left(self) -> str:
        if self._seconds < SECONDS_FOR_AN_ESTIMATE * self.slots or not self._done:
            return ""
        with self._lock:
            left = [(work.until - work.done) * work.gflops for work in self._work.values()]
            searched = [work for work in self._work.values() if work.trial.stage == "search"]
        pace = self._seconds / self._done
        if searched:
            return (
                f"about {duration(searched[0].epochs * searched[0].gflops * pace)} per full trial"
            )
        return f"about {duration(max([sum(left) / self.slots, *left]) * pace)} left"

    def _render(self) -> RenderableType:
        metric = self.study.metric
        table = Table("Trial", "Epoch", "Loss", metric, box=None, header_style="bold")
        with self._lock:
            running = [work for work in self._work.values() if work.trial.status == "running"]
        for work in running[:MOST_ROWS]:
            history = work.trial.history
            scores = (f"{row[metric]:.3f}" for row in reversed(history) if metric in row)
            loss = f"{history[-1]['loss']:.4f}" if history else ""
            epoch = f"{work.done:.1f}/{work.epochs}" if work.started else "starting"
            table.add_row(Text(_label(work.trial)), epoch, loss, next(scores, ""))
        counts = Counter(trial.status for trial in list(self.study.trials))
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        return Group(
            table, Text(self._search + "; ".join(filter(None, [tally, self._time_left()])))
        )


def _label(trial: Trial) -> str:
    return trial.variant if trial.stage == "search" else f"{trial.variant}, seed {trial.seed}"
