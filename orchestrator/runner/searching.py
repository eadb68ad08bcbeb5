"""Training a search's candidates, to find the finalists that are compared with the baseline."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.runner.judging import Row, Rungs
from orchestrator.runner.preparation import Preparation
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.search.candidates import Candidate, Search
from orchestrator.search.database import is_stored
from orchestrator.search.halving import score
from orchestrator.search.proposals import Assessment, levels_key
from orchestrator.storage.files import Result
from orchestrator.storage.trials import TrialStore
from orchestrator.study import record
from orchestrator.study.identity import SEARCH_SEED, digest
from orchestrator.study.plan import Levels
from orchestrator.study.schema import SearchSection
from orchestrator.trainers.contract import NOT_FINITE, Configuration

MOST_CRASHES = 10
"""So many in a row are the machine's fault or a shared setting's, and would use up the budget."""


class SearchRun:
    def __init__(self, section: SearchSection, prepared: Preparation, queue: TaskQueue) -> None:
        self.section, self.trainer, self.queue = section, prepared.trainer, queue
        self.study, self.baseline = queue.recorder.study, prepared.grid[0]
        self._at_once = prepared.placement.at_once
        self._guards = [metric for metric in self.study.metrics if metric.keep]
        self._described: dict[str, Configuration] = {}
        self._rungs = Rungs(section, self.study.metric)
        # The name changes with all that the stored scores depend on, but not with the budget.
        rules = section.model_dump(mode="json", exclude={"trials", "hours", "finalists"})
        plan, database = prepared.plan, queue.context.workspace.optuna_database

        def name(key: list[Any]) -> str:
            return f"{plan.name}-{digest([rules, *key])[:8]}"

        checked = [self.baseline, *prepared.extremes]
        key = self.trainer.search_key(checked, lambda key: is_stored(database, name(key)))
        others = len(self._guards) + len(section.minimize)
        self.search = Search(plan, section, database, name(key), self._assess, others)

    def _describe(self, levels: Levels) -> Configuration:
        if (key := levels_key(levels)) not in self._described:
            self._described[key] = self.trainer.describe(key, levels)
        return self._described[key]

    def _assess(self, levels: Levels) -> Assessment:
        found = self._describe(levels)
        epochs = self._rungs.of(found.epochs, found.warmup_epochs)
        return Assessment(found.digest, found.record.cost, epochs, found.pauses)

    def _configuration(self, candidate: Candidate) -> Configuration:
        """Under the candidate's name. Its costs are still the described one's own dict."""
        found, name = self._describe(candidate.levels), f"config-{candidate.number}"
        return replace(found, record=found.record.model_copy(update={"name": name}))

    def _request(self, candidate: Candidate) -> Request:
        found = self._configuration(candidate)
        task = self.trainer.task(found, SEARCH_SEED, candidate.until, self.section.minimize)
        request = partial(Request, task, found.record, SEARCH_SEED, "search")
        if found.pauses:
            return request(partial(self._reached, candidate))
        return request(partial(self._ended, candidate), partial(self._loses, candidate))

    def steps(self) -> Generator[bool, None, list[Configuration]]:
        """Steps for the queue. They end with the finalists."""
        queue, search, study = self.queue, self.search, self.study
        guards = (metric.name for metric in self._guards)
        study.search = record.Search(objectives=[study.metric, *guards, *self.section.minimize])
        if not search.proposals.allows(self.baseline.record.cost):
            study.notes.append("The baseline exceeds search.limits, and can still be the champion.")
        for candidate in search.candidates:
            if candidate.state == "running":  # Entered now, to keep the record in proposal order.
                queue.enter(self._request(candidate))
            elif candidate.assessment.pauses or candidate.state == "finished":
                queue.submit(self._request(candidate))  # Its stored result settles it at once.
            else:  # It was stopped, and to submit it would start it again.
                result = queue.enter(request := self._request(candidate))
                assert request.trial
                self._ended(candidate, request.trial, result)
        while queue.crashes_in_a_row < MOST_CRASHES:
            if not queue.deadline.fits_candidate(study, self.section.finalists):
                study.search.cut_short = search.unfinished
                break
            if not (proposed := search.propose()):
                if not queue.busy:
                    break
                yield False  # A result that is still to come may let a pruned candidate go on.
                continue
            queue.progress.searching(len(search.candidates), search.seconds, self.section)
            queue.submit(self._request(proposed))
            yield True
            # Candidates that are proposed before there is room learn nothing from those ahead.
            while queue.blocked() >= self._at_once:
                yield False
        if queue.crashes_in_a_row >= MOST_CRASHES:
            study.notes.append(f"The search stopped after {MOST_CRASHES} crashes in a row.")
        yield from queue.drained()
        for trial in (trial for trial in study.trials if trial.status == "pruned"):
            TrialStore(queue.context.storage, trial.identity).drop_checkpoints()

        study.notes += search.notes()
        study.search.importance = search.importance()
        study.search.epochs_spent = sum(len(trial.history) for trial in study.trials)
        return [self._configuration(each) for each in search.finalists(but=self.baseline.digest)]

    def _reached(self, candidate: Candidate, trial: record.Trial, result: Result) -> None:
        cost = self._configuration(candidate).record.cost
        cost.update(result.latency)
        if candidate.state == "running" and result.diverged:
            self.search.diverged(candidate)
        elif candidate.state == "running":
            # The kept weights may have been scored anew since the last epoch's row was written.
            *earlier, last = trial.history or [{}]
            row = [*earlier, last | trial.metrics][candidate.until - 1]
            self.search.reached(candidate, self._standing(row, cost))
        if candidate.state == "running":
            self.queue.submit(self._request(candidate), first=True)
        elif not result.diverged:
            self.queue.recorder.mark(trial, candidate.state)
            if not self.search.near_miss(candidate):
                TrialStore(self.queue.context.storage, trial.identity).drop_checkpoints()

    def _loses(self, candidate: Candidate, trial: record.Trial, *, ended: bool = False) -> bool:
        """Judge a trial that does not pause, at each rung that it has passed but its last."""
        found = self._describe(candidate.levels)
        while candidate.state == "running" and candidate.until < candidate.assessment.rungs[-1]:
            row = self._rungs.row(found.epochs, candidate.until, trial)
            if row is None and not ended:
                break
            if NOT_FINITE + self.study.metric in (row or {}) and not ended:
                self.search.diverged(candidate)
            else:
                standing = self._standing(row or {}, found.record.cost)
                self.search.reached(candidate, standing, prune=not ended)
        return candidate.state != "running"

    def _ended(self, candidate: Candidate, trial: record.Trial, result: Result) -> None:
        """A trial that does not pause has run to its end, or has been stopped."""
        found, mark = self._describe(candidate.levels), self.queue.recorder.mark
        found.record.cost.update(result.latency)
        if trial.metrics:
            self._rungs.finished(found.epochs, trial)
        if candidate.state == "running" and result.diverged:
            self.search.diverged(candidate)
        elif not self._loses(candidate, trial, ended=True):
            self.search.reached(candidate, self._standing(trial.metrics, found.record.cost))
        if trial.diverged or candidate.state == "failed":
            trial.diverged = True
            mark(trial, "failed", result.diverged or f"Its {self.study.metric} was not finite.")
        else:
            mark(trial, candidate.state)

    def _standing(self, row: Row, cost: dict[str, float]) -> list[float] | None:
        """A score to raise, then the guards and costs, each turned so that lower is better."""
        if (first := score(row, self.study.metric, self.study.better == "higher")) is None:
            return None
        guards = [row[m.name] * (-1 if m.better == "higher" else 1) for m in self._guards]
        return [first, *guards, *(cost[name] for name in self.section.minimize)]
