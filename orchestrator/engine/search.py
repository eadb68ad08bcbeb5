"""Optuna's side of a search: which configuration comes next, and which trials stop early.

All of its state is in the Optuna study, so a search that is killed or given a larger budget goes
on from there. It trains nothing itself.
"""

import json
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import optuna
from optuna.trial import TrialState
from pydantic import JsonValue

from nets.errors import InputError
from orchestrator.engine.halving import Standing, beats, survives
from orchestrator.records import Status
from orchestrator.spaces.plan import Levels, Plan
from orchestrator.spaces.schema import Dimension, SearchSection

SAMPLER_TRIES = 3
RANDOM_TRIES = 1000
"""When this many draws in a row give nothing new, the space counts as exhausted."""
IMPOSSIBLE_TRIES = 200
"""A search whose first draws are all refused, this many, is taken for a mistake."""


@dataclass(frozen=True)
class Assessment:
    """What is known of a configuration before training it."""

    digest: str
    cost: dict[str, float]
    rungs: list[int]


@dataclass
class Candidate:
    number: int
    """From 1, in the order of proposal."""
    levels: Levels
    assessment: Assessment
    trial: optuna.Trial
    standings: list[Standing] = field(default_factory=list)
    """One per rung passed or failed."""
    state: Status = "running"

    @property
    def until(self) -> int:
        """The epoch of its next rung, or of the one that ended it."""
        return self.assessment.rungs[len(self.standings) - (self.state in ("finished", "pruned"))]


STATES: dict[TrialState, Status] = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}


class Search:
    def __init__(
        self,
        plan: Plan,
        section: SearchSection,
        storage: optuna.storages.BaseStorage,
        name: str,
        assess: Callable[[Levels], Assessment],
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.plan, self.section, self.assess = plan, section, assess
        directions = ["maximize"] + ["minimize"] * len(section.minimize)
        self.study = optuna.create_study(
            storage=storage, study_name=name, directions=directions, load_if_exists=True
        )
        earlier = self.study.get_trials(deepcopy=False)
        # The same seed would replay the draws that were made before the search was resumed.
        seed = (section.seed + 1_000_003 * len(earlier)) % 2**32
        self._random = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed + 1))
        self.study.sampler = (
            optuna.samplers.TPESampler(seed=seed, constant_liar=True)
            if section.sampler == "tpe"
            else optuna.samplers.RandomSampler(seed)
        )
        self.candidates: list[Candidate] = []
        self._rungs: dict[int, list[Standing]] = defaultdict(list)
        self._adopt(earlier, storage)
        self._digests = {candidate.assessment.digest for candidate in self.candidates}
        self._drawn = {_text(candidate.levels) for candidate in self.candidates}
        self._unfinished = deque(each for each in self.candidates if each.state == "running")
        self._began = time.monotonic() - self.study.user_attrs.get("seconds", 0)
        self._impossible: list[str] = []
        self.exhausted = False

    def _adopt(
        self, earlier: list[optuna.trial.FrozenTrial], storage: optuna.storages.BaseStorage
    ) -> None:
        study_id = storage.get_study_id_from_name(self.study.study_name)
        for frozen in earlier:
            if "levels" not in frozen.user_attrs:
                if frozen.state == TrialState.RUNNING:  # Killed while it was being sampled.
                    self.study.tell(frozen.number, state=TrialState.FAIL)
                continue
            trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, frozen.number)
            candidate = self._add(frozen.user_attrs["levels"], optuna.Trial(self.study, trial_id))
            candidate.standings = list(frozen.user_attrs.get("standings", []))
            candidate.state = STATES.get(frozen.state, "running")
            if "diverged" in frozen.user_attrs:
                candidate.state = "failed"
            if candidate.state == "running":
                # Its latest rung is judged again, since the kill may have come before the verdict.
                del candidate.standings[-1:]
            for rung, standing in enumerate(candidate.standings):
                self._rungs[rung].append(standing)

    def _add(self, levels: Levels, trial: optuna.Trial) -> Candidate:
        self.candidates.append(
            Candidate(len(self.candidates) + 1, levels, self.assess(levels), trial)
        )
        return self.candidates[-1]

    @property
    def seconds(self) -> float:
        """Wall-clock time spent, over all runs of this search."""
        return time.monotonic() - self._began

    def propose(self) -> Candidate | None:
        """An unfinished candidate of an earlier run, else a new one while the budget lasts."""
        if self._unfinished:
            return self._unfinished.popleft()
        trials, hours = self.section.trials, self.section.hours
        spent = (trials and len(self.candidates) >= trials) or (
            hours and self.seconds > 3600 * hours
        )
        if spent or self.exhausted:
            return None
        for _ in range(SAMPLER_TRIES):
            trial = self.study.ask()
            verdict = self._judge(levels := self._sample(trial))
            if verdict == "new":
                return self._start(levels, trial)
            # The sampler ignores failed trials, and learns to avoid pruned ones.
            self.study.tell(
                trial, state=TrialState.FAIL if verdict == "seen" else TrialState.PRUNED
            )
        for _ in range(RANDOM_TRIES):
            draw = self._random.ask()
            if self._judge(levels := self._sample(draw)) == "new":
                self.study.enqueue_trial(draw.params)
                trial = self.study.ask()
                return self._start(self._sample(trial), trial)
        self.exhausted = True
        if not self.candidates:
            raise InputError(self._nothing_possible())
        return None

    def _start(self, levels: Levels, trial: optuna.Trial) -> Candidate:
        candidate = self._add(levels, trial)
        self._digests.add(candidate.assessment.digest)
        trial.set_user_attr("levels", levels)
        return candidate

    def _judge(self, levels: Levels) -> Literal["new", "seen", "refused"]:
        if _text(levels) in self._drawn:
            return "seen"
        self._drawn.add(_text(levels))
        try:
            assessment = self.assess(levels)
        except InputError as error:
            self._impossible.append(str(error))
        else:
            if assessment.digest in self._digests:
                return "seen"
            if all(assessment.cost[name] <= most for name, most in self.section.limits.items()):
                return "new"
        if not self.candidates and len(self._drawn) >= IMPOSSIBLE_TRIES:
            raise InputError(self._nothing_possible())
        return "refused"

    def _nothing_possible(self) -> str:
        if self._impossible:
            return self._impossible[0]
        return f"{self.plan.path}: no configuration is within search.limits. Raise them."

    def notes(self) -> Iterator[str]:
        if self.exhausted:
            yield f"The search ran out of new configurations after {len(self.candidates)}."
        if skipped := self._impossible:
            yield f"{len(skipped)} sampled configuration(s) could not be built. First: {skipped[0]}"

    def _sample(self, trial: optuna.Trial) -> Levels:
        levels: dict[str, JsonValue] = {
            factor: trial.suggest_categorical(factor, names)
            for factor, names in self.plan.factors.items()
        }
        variables = self.plan.variables(levels)
        for name, dimension in self.section.space.items():
            met = all(
                key in levels and levels[key] in any_of for key, any_of in dimension.when.items()
            )
            if met and ("." in name or name in variables):
                levels[name] = _suggest(trial, name, dimension)
        return levels

    def reached(self, candidate: Candidate, standing: Standing) -> None:
        """Record its result at epoch `candidate.until`, and decide its `state`."""
        rung, trial = len(candidate.standings), candidate.trial
        if not self.section.minimize:
            trial.report(standing[0], step=rung)
        candidate.standings.append(standing)
        trial.set_user_attr("standings", candidate.standings)
        self.study.set_user_attr("seconds", self.seconds)
        if rung == len(candidate.assessment.rungs) - 1:
            candidate.state = "finished"
            self.study.tell(trial, standing)
        elif not survives(standing, self._rungs[rung], self.section.halving):
            candidate.state = "pruned"
            self.study.tell(trial, state=TrialState.PRUNED)
        self._rungs[rung].append(standing)

    def diverged(self, candidate: Candidate) -> None:
        """The sampler takes it as the worst kind of result, and steers away."""
        candidate.state = "failed"
        candidate.trial.set_user_attr("diverged", True)
        self.study.tell(candidate.trial, state=TrialState.PRUNED)

    def finalists(self, but: str) -> list[Candidate]:
        """The finished candidates that fewest others beat, leaving out the digest `but`."""
        done = [c for c in self.candidates if c.state == "finished" and c.assessment.digest != but]

        def rank(candidate: Candidate) -> tuple[int, float]:
            own = candidate.standings[-1]
            return sum(beats(other.standings[-1], own) for other in done), -own[0]

        return sorted(done, key=rank)[: self.section.finalists]

    def importance(self) -> dict[str, float]:
        """Each parameter's share in the metric at the first rung, which all candidates reach."""
        table = optuna.create_study(direction="maximize")
        table.add_trials(
            optuna.trial.create_trial(
                params=candidate.trial.params,
                distributions=candidate.trial.distributions,
                value=candidate.standings[0][0],
            )
            for candidate in self.candidates
            if candidate.standings
        )
        if len({trial.value for trial in table.trials}) < 4:
            return {}
        return {k: float(v) for k, v in optuna.importance.get_param_importances(table).items()}


def _text(levels: Levels) -> str:
    return json.dumps(levels, sort_keys=True)


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> JsonValue:
    if dimension.choices:
        # Optuna stores only plain values, and a choice may be a list or a map.
        labels = {c if isinstance(c, str) else json.dumps(c): c for c in dimension.choices}
        return labels[trial.suggest_categorical(name, list(labels))]
    low, high, step = dimension.low, dimension.high, dimension.step
    assert low is not None and high is not None
    if isinstance(low, int) and isinstance(high, int) and isinstance(step, int | None):
        return trial.suggest_int(name, low, high, step=step or 1, log=dimension.log)
    return float(f"{trial.suggest_float(name, low, high, step=step, log=dimension.log):.4g}")
