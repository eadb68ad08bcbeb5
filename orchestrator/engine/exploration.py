"""Runs a search's candidates as trials, then compares its finalists with the baseline."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import optuna

from nets.training.schedule import Schedule
from orchestrator import records
from orchestrator.engine.campaign import Campaign, Order
from orchestrator.engine.halving import rungs
from orchestrator.engine.jobs import CHECKPOINT, Result
from orchestrator.engine.search import Assessment, Candidate, Search
from orchestrator.spaces.identity import digest
from orchestrator.spaces.plan import Levels
from orchestrator.spaces.schema import SearchSection
from orchestrator.spaces.variants import Configuration, Describer

SEARCH_SEED = 1_000_000
"""Beyond any comparison's seeds, so that a finalist's luck in the search is not counted again."""
TIE_BREAK = 1e-9
"""Early scores are often all zero. This much of the loss then decides."""


class Exploration:
    def __init__(
        self,
        section: SearchSection,
        describer: Describer,
        baseline: Configuration,
        campaign: Campaign,
    ) -> None:
        self.section, self.describer, self.baseline = section, describer, baseline
        self.campaign, self.study = campaign, campaign.ledger.study
        self._described: dict[str, Configuration] = {}
        self._named: dict[int, Configuration] = {}
        plan, database = describer.plan, describer.workspace.optuna_database
        # The budget and the number of finalists may change without starting a new search.
        rules = section.model_dump(mode="json", exclude={"trials", "hours", "finalists"})
        name = digest([baseline.digest, self.study.metric, plan.space.factors, rules])
        storage = optuna.storages.RDBStorage(f"sqlite:///{database}")
        self.search = Search(plan, section, storage, f"{plan.name}-{name[:8]}", self._assess)

    def _describe(self, levels: Levels) -> Configuration:
        key = json.dumps(levels, sort_keys=True)
        if key not in self._described:
            self._described[key] = self.describer.describe(key, levels)
        return self._described[key]

    def _assess(self, levels: Levels) -> Assessment:
        configuration, section = self._describe(levels), self.section
        train = configuration.settings.train
        schedule = Schedule(train, len(self.describer.dataset.train.truth.names))
        warmup = schedule.warmup_batches / schedule.batches_per_epoch
        epochs = rungs(train.epochs, warmup, section.halving, section.grace_epochs)
        return Assessment(configuration.digest, configuration.record.cost, epochs)

    def _configuration(self, candidate: Candidate) -> Configuration:
        if candidate.number not in self._named:
            found = self._describe(candidate.levels)
            record = found.record.model_copy(update={"name": f"config-{candidate.number}"})
            self._named[candidate.number] = replace(found, record=record)
        return self._named[candidate.number]

    def _order(self, candidate: Candidate) -> Order:
        return Order(
            self._configuration(candidate),
            SEARCH_SEED,
            stage="search",
            until=candidate.until,
            measure_latency="latency_ms" in self.section.minimize,
            then=partial(self._reached, candidate),
        )

    def steps(self) -> Iterator[bool]:
        campaign, search = self.campaign, self.search
        self.study.search = records.Search(objectives=[self.study.metric, *self.section.minimize])
        for candidate in search.candidates:
            if candidate.state != "running":
                trial, result = campaign.enter(self._order(candidate))
                self._configuration(candidate).record.cost.update(result.latency)
                campaign.ledger.mark(trial, candidate.state, result.diverged)
        while proposed := search.propose():
            campaign.progress.searching(len(search.candidates), search.seconds, self.section)
            campaign.submit(self._order(proposed))
            yield True
        yield from campaign.drained()

        self.study.notes += search.notes()
        self.study.search.importance = search.importance()
        self.study.search.epochs_spent = sum(len(trial.history) for trial in self.study.trials)
        finalists = map(self._configuration, search.finalists(but=self.baseline.digest))
        yield from campaign.compare([self.baseline, *finalists])

    def _reached(self, candidate: Candidate, trial: records.Trial, result: Result) -> None:
        if result.diverged:
            self.search.diverged(candidate)
            return
        cost, metric = self._configuration(candidate).record.cost, self.study.metric
        cost.update(result.latency)
        rows = [row for row in result.history[: candidate.until] if metric in row]
        score = rows[-1][metric] - TIE_BREAK * rows[-1]["loss"] if rows else 0.0
        self.search.reached(candidate, [score, *(cost[name] for name in self.section.minimize)])
        if candidate.state == "running":
            self.campaign.submit(self._order(candidate), first=True)
            return
        self.campaign.ledger.mark(trial, candidate.state)
        self.campaign.context.storage.delete(f"trials/{trial.identity}/{CHECKPOINT}")
