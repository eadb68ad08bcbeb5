"""Runs a search's candidates as trials, then compares its finalists with the baseline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from nets.training.schedule import Schedule
from orchestrator.runner.trials import Campaign, Order
from orchestrator.search.candidates import Assessment, Candidate, Search, levels_key
from orchestrator.search.halving import rungs, score
from orchestrator.storage.files import Result
from orchestrator.storage.trials import TrialStore
from orchestrator.study import record as records
from orchestrator.study.identity import SEARCH_SEED, digest
from orchestrator.study.plan import Levels
from orchestrator.study.schema import SearchSection
from orchestrator.trainers.detector.variants import Configuration, Describer

MOST_CRASHES = 10
"""So many in a row are the machine's fault or a shared setting's, and would use up the budget."""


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
        database = describer.workspace.optuna_database
        costs = len(section.minimize)
        self.search = Search(describer.plan, section, database, self._name(), self._assess, costs)

    def _name(self) -> str:
        """It changes with all that the stored scores depend on, but not with the budget."""
        plan, describer = self.describer.plan, self.describer
        rules = self.section.model_dump(mode="json", exclude={"trials", "hours", "finalists"})
        # The extremes use every level, and so depend on each one's weights and source code.
        contents = [each.digest for each in (self.baseline, *describer.extremes())]
        scoring = [self.study.metric, describer.dataset.val.digest]
        name = digest([rules, plan.factors, plan.space.factors, contents, scoring])
        return f"{plan.name}-{name[:8]}"

    def _describe(self, levels: Levels) -> Configuration:
        if (key := levels_key(levels)) not in self._described:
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
        campaign, search, study = self.campaign, self.search, self.study
        study.search = records.Search(objectives=[study.metric, *self.section.minimize])
        if not search.allows(self.baseline.record.cost):
            study.notes.append("The baseline exceeds search.limits, and can still be the champion.")
        for candidate in search.candidates:
            if candidate.state == "running":  # Entered now, to keep the record in proposal order.
                campaign.enter(self._order(candidate))
            else:  # Its stored result settles the order at once.
                campaign.submit(self._order(candidate))
        while campaign.crashes_in_a_row < MOST_CRASHES and (proposed := search.propose()):
            campaign.progress.searching(len(search.candidates), search.seconds, self.section)
            campaign.submit(self._order(proposed))
            yield True
        if campaign.crashes_in_a_row >= MOST_CRASHES:
            study.notes.append(f"The search stopped after {MOST_CRASHES} crashes in a row.")
        yield from campaign.drained()

        study.notes += search.notes()
        study.search.importance = search.importance()
        study.search.epochs_spent = sum(len(trial.history) for trial in study.trials)
        finalists = map(self._configuration, search.finalists(but=self.baseline.digest))
        yield from campaign.compare([self.baseline, *finalists])

    def _reached(self, candidate: Candidate, trial: records.Trial, result: Result) -> None:
        cost = self._configuration(candidate).record.cost
        cost.update(result.latency)
        if candidate.state == "running" and result.diverged:
            self.search.diverged(candidate)
        elif candidate.state == "running":
            # The kept weights may have been scored anew since the last epoch's row was written.
            history = [*result.history[:-1], result.history[-1] | trial.metrics]
            metric = score(history, self.study.metric, candidate.until)
            costs = [cost[key] for key in self.section.minimize]
            self.search.reached(candidate, None if metric is None else [metric, *costs])
        if candidate.state == "running":
            self.campaign.submit(self._order(candidate), first=True)
        elif not result.diverged:
            self.campaign.ledger.mark(trial, candidate.state)
            TrialStore(self.campaign.context.storage, trial.identity).drop_checkpoints()
