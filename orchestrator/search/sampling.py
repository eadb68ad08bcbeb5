"""A search's factors and dimensions as Optuna distributions, and draws from them."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import JsonValue

from orchestrator.study.plan import Levels, Plan
from orchestrator.study.schema import Dimension, SearchSection

Params = dict[str, Any]
"""A point as Optuna stores it: numbers, and the labels of choices."""
NEAR_DRAWS = 8
"""Draws near a point before one more of its parameters is let go."""
FEWEST_FOR_IMPORTANCE = 4


class Space:
    def __init__(self, plan: Plan, section: SearchSection) -> None:
        self.plan, self.dimensions = plan, section.space
        self.distributions: dict[str, BaseDistribution] = {
            factor: CategoricalDistribution(names) for factor, names in plan.factors.items()
        }
        # Optuna warns when it lowers `high` to the last whole step, which is what is meant.
        with warnings.catch_warnings(action="ignore"):
            for name, dimension in section.space.items():
                self.distributions[name] = _distribution(dimension)

    def draw(self, choose: Callable[[str], Any]) -> tuple[Params, Levels]:
        """`choose` is asked only for the parameters that take effect, given the earlier ones."""
        params = {factor: choose(factor) for factor in self.plan.factors}
        levels = dict(params)
        variables = self.plan.variables(levels)
        for name, dimension in self.dimensions.items():
            met = all(key in levels and levels[key] in met for key, met in dimension.when.items())
            if met and (self.plan.is_key(name) or name in variables):
                params[name] = choose(name)
                levels[name] = _level(dimension, params[name])
        return params, levels

    def suggest(self, trial: optuna.Trial, name: str) -> Any:
        match self.distributions[name]:
            case CategoricalDistribution(choices=choices):
                return trial.suggest_categorical(name, choices)
            case IntDistribution(low=low, high=high, step=step, log=log):
                return trial.suggest_int(name, low, high, step=step, log=log)
            case FloatDistribution() as each:
                return trial.suggest_float(name, each.low, each.high, step=each.step, log=each.log)

    def random_draws(self, seed: int, near: Params) -> Iterator[tuple[Params, Levels]]:
        """Endless. They first differ from `near` in one parameter, then in two, up to all."""
        random, sampler = np.random.default_rng(seed), optuna.samplers.RandomSampler(seed)
        study, trial = optuna.create_study(sampler=sampler), create_trial(state=TrialState.RUNNING)
        kept: Params = {}

        def choose(name: str) -> Any:
            if name in kept:
                return kept[name]
            return sampler.sample_independent(study, trial, name, self.distributions[name])

        for count in itertools.count():
            names = random.permutation(list(near))[1 + count // NEAR_DRAWS :]
            kept = {name: near[name] for name in names}
            yield self.draw(choose)

    def trial(self, params: Params, state: TrialState, values: Sequence[float] = ()) -> FrozenTrial:
        known = {name: self.distributions[name] for name in params}
        return create_trial(state=state, values=values or None, params=params, distributions=known)

    def importance(self, scores: Sequence[tuple[Params, float]]) -> dict[str, float]:
        """Each parameter's share in reaching the highest scores, by conditional PED-ANOVA."""
        if len({value for _, value in scores}) < FEWEST_FOR_IMPORTANCE:
            return {}
        table = optuna.create_study(direction="maximize")
        table.add_trials(self.trial(params, TrialState.COMPLETE, [v]) for params, v in scores)
        # The method contrasts the best tenth with the rest, and needs about five among the best.
        best = min(max(0.1, 5 / len(scores)), 0.5)
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=best)
        with warnings.catch_warnings(action="ignore"):  # Of parameters that were active only once.
            shares = optuna.importance.get_param_importances(table, evaluator=evaluator)
        return {name: float(share) for name, share in shares.items()}


def _labelled(dimension: Dimension) -> dict[str, JsonValue]:
    """Optuna stores only plain values, and a choice may be a list or a map."""
    return {
        c if isinstance(c, str) else json.dumps(c, sort_keys=True): c for c in dimension.choices
    }


def _distribution(dimension: Dimension) -> BaseDistribution:
    low, high, step = dimension.low, dimension.high, dimension.step
    if low is None or high is None:
        return CategoricalDistribution(list(_labelled(dimension)))
    if isinstance(low, int) and isinstance(high, int) and isinstance(step, int | None):
        return IntDistribution(low, high, step=step or 1, log=dimension.log)
    return FloatDistribution(low, high, step=step, log=dimension.log)


def _level(dimension: Dimension, value: Any) -> JsonValue:
    if dimension.low is None or dimension.high is None:
        return _labelled(dimension)[value]
    if isinstance(value, int):
        return value
    # Short enough to copy from a report. A step needs only its binary rounding error removed.
    rounded = float(f"{value:.{12 if dimension.step else 4}g}")
    return float(min(max(rounded, dimension.low), dimension.high))
