"""Finding a configuration that is new, can be built, and is within a search's limits."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal

import optuna
from optuna.trial import FrozenTrial, TrialState

from nets.errors import InputError
from orchestrator.search.sampling import Params, Space
from orchestrator.study.plan import Levels
from orchestrator.study.schema import SearchSection

DRAWS_PER_KNOWN = 20
"""The space is exhausted when this many draws for each known point give nothing new."""
MOST_REFUSALS = 300
"""Or when this many new points in a row cannot be trained."""
Proposal = tuple[FrozenTrial, Levels]


@dataclass(frozen=True)
class Assessment:
    """What is known of a configuration before training it."""

    digest: str
    cost: dict[str, float]
    rungs: list[int]
    pauses: bool = True
    """Otherwise it would have to start again to go on, so once pruned it stays so."""


class Proposals:
    """`assess` raises `InputError` for a configuration that cannot be built."""

    def __init__(
        self, space: Space, section: SearchSection, assess: Callable[[Levels], Assessment]
    ) -> None:
        self._space, self._limits, self._assess = space, section.limits, assess
        self.exhausted = False
        self._drawn: set[str] = set()
        self._digests: set[str] = set()
        self._impossible: list[str] = []

    def take(self, levels: Levels) -> Assessment:
        """It is a candidate now, so neither it nor one that resolves to the same is proposed."""
        assessment = self._assess(levels)
        self._drawn.add(levels_key(levels))
        self._digests.add(assessment.digest)
        return assessment

    def by_tpe(self, study: optuna.Study, trials: list[FrozenTrial], seed: int) -> Proposal | None:
        """TPE learns from `trials`. A point that is refused is stored in `study`."""
        if trials[-1].state == TrialState.PRUNED and "levels" not in trials[-1].user_attrs:
            # The last run ended between refusing this point and finding its neighbour.
            return self.at_random(seed, near=trials[-1].params)
        # Sampling takes several writes, so it is done in memory and stored in one.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0)
        scratch = optuna.create_study(directions=study.directions, sampler=sampler)
        scratch.add_trials(trials)
        params, levels = self._space.draw(partial(self._space.suggest, scratch.ask()))
        verdict = self._judge(levels)
        if verdict == "new":
            return scratch.get_trials(deepcopy=False)[-1], levels
        if verdict == "refused":  # TPE learns to avoid pruned trials.
            study.add_trial(self._space.trial(params, TrialState.PRUNED))
        # Asked again, it would mostly repeat itself. A neighbour keeps most of what it knows.
        return self.at_random(seed, near=params)

    def at_random(self, seed: int, near: Params) -> Proposal | None:
        known = len(self._drawn)
        draws = self._space.random_draws(seed, near)
        for params, levels in islice(draws, DRAWS_PER_KNOWN * known + 2 * MOST_REFUSALS):
            if self._judge(levels) == "new":
                return self._space.trial(params, TrialState.RUNNING), levels
            if len(self._drawn) - known >= MOST_REFUSALS:
                break
        if not self._digests:
            origin = self._space.plan.origin
            limits = f"{origin}: no configuration is within search.limits. Raise them."
            unbuildable = len(self._impossible) == len(self._drawn)
            raise InputError(self._impossible[0] if unbuildable else limits)
        self.exhausted = True
        return None

    def _judge(self, levels: Levels) -> Literal["new", "seen", "refused"]:
        if (key := levels_key(levels)) in self._drawn:
            return "seen"
        self._drawn.add(key)
        try:
            assessment = self._assess(levels)
        except InputError as error:
            self._impossible.append(str(error))
            return "refused"
        if assessment.digest in self._digests:
            return "seen"
        return "new" if self.allows(assessment.cost) else "refused"

    def allows(self, cost: dict[str, float]) -> bool:
        return all(cost[name] <= most for name, most in self._limits.items())

    def notes(self, candidates: int) -> Iterator[str]:
        if self.exhausted:
            yield f"The search found no new configuration to train after {candidates}."
        if skipped := self._impossible:
            yield f"{len(skipped)} sampled configuration(s) could not be built. First: {skipped[0]}"


def levels_key(levels: Levels) -> str:
    return json.dumps(levels, sort_keys=True)
