"""Optuna's side of a search: which configuration comes next, and which trials stop early.

All of its state is in the Optuna study, and each decision is one write, so a search that is killed
at any point or given a larger budget goes on from there. It trains nothing itself.

A candidate is an Optuna trial. Optuna lets a later process end a trial but not add to it, so the
candidates' progress is kept among the study's attributes. One that was pruned, and later went on
to finish, has a second trial for its result.
"""

import copy
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nets.errors import InputError
from orchestrator.search.database import open_database
from orchestrator.search.halving import Rung, Standing, as_good
from orchestrator.search.proposals import Assessment, Proposals
from orchestrator.search.sampling import Params, Space
from orchestrator.study.identity import digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Status
from orchestrator.study.schema import SearchSection

FORMAT = 4
"""In format 2, a candidate's progress is an attribute of its trial. Up to 3, pruning is final."""
RANDOM_START = 10
"""Candidates that must have ended before TPE has enough to learn from."""
Progress = tuple[Status, list[Standing | None]]


@dataclass
class Candidate:
    number: int
    """From 1, in the order of proposal."""
    params: Params
    levels: Levels
    assessment: Assessment
    trial_number: int
    """Optuna's, which also counts the points that were refused."""
    standings: list[Standing | None] = field(default_factory=list)
    """One per rung reached. None where it has no score at the rung's epoch."""
    state: Status = "running"
    """`failed` means diverged. One that crashed stays `running`, for the next run to try again."""

    @property
    def until(self) -> int:
        """The epoch of its next rung, or of the one that ended it."""
        return self.assessment.rungs[len(self.standings) - (self.state in ("finished", "pruned"))]

    @property
    def last(self) -> Standing:
        """Its standing at the latest rung that judged it."""
        return [each for each in self.standings if each][-1]


class Search:
    def __init__(
        self,
        plan: Plan,
        section: SearchSection,
        database: Path | None,
        name: str,
        assess: Callable[[Levels], Assessment],
        costs: int = 0,
    ) -> None:
        """A standing is a score to raise, then that many `costs` to lower.

        `database` is a SQLite file, created if need be. With None, nothing is stored.
        `assess` raises `InputError` for a configuration that cannot be built.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = open_database(database) if database else None
        self.section, self.space = section, Space(plan, section)
        self.proposals = Proposals(self.space, section, assess)
        directions = [StudyDirection.MAXIMIZE] + [StudyDirection.MINIMIZE] * costs
        self.study = optuna.create_study(
            storage=storage, study_name=name, directions=directions, load_if_exists=True
        )
        stored = self.study.user_attrs
        if stored.get("format", FORMAT) > FORMAT:
            raise InputError(
                f"The search '{name}' was written by a newer release. Upgrade, or use --name."
            )

        self.candidates: list[Candidate] = []
        self._rungs: dict[int, Rung] = defaultdict(partial(Rung, section.halving))
        """What each epoch's rung has seen. Scores of different epochs are never compared."""
        trials = self.study.get_trials(deepcopy=False)
        self._continued = {trial.user_attrs.get("continues") for trial in trials}
        for trial in trials:
            self._adopt(trial, stored.get(f"progress/{trial.number}"))
        if stored.get("format", FORMAT) < 4:
            self.study.set_user_attr("inherited", len(self.candidates))
        self._inherited = self.study.user_attrs.get("inherited", 0)
        """The candidates of an earlier format. Such a search stays finished until extended."""
        self.study.set_user_attr("format", FORMAT)
        self._unfinished = deque(each for each in self.candidates if each.state == "running")
        self._began = monotonic() - stored.get("seconds", 0)

    def _adopt(self, trial: FrozenTrial, progress: Progress | None) -> None:
        if "levels" not in trial.user_attrs:
            if trial.state == TrialState.RUNNING:  # In format 2: killed while it was being sampled.
                self.study.tell(trial.number, state=TrialState.FAIL)
            return
        candidate = self._add(trial.params, trial.user_attrs["levels"], trial.number)
        state, standings = progress or trial.user_attrs.get("progress", ("running", []))
        candidate.state, candidate.standings = state, list(standings)
        for epoch, standing in zip(candidate.assessment.rungs[:-1], standings, strict=False):
            if standing:
                self._rungs[epoch].add(candidate.number, standing)
        self._close(candidate, trial.state)

    def _add(self, params: Params, levels: Levels, trial_number: int) -> Candidate:
        number = len(self.candidates) + 1
        candidate = Candidate(number, params, levels, self.proposals.take(levels), trial_number)
        self.candidates.append(candidate)
        return candidate

    @property
    def seconds(self) -> float:
        """Wall-clock time spent, over all runs of this search."""
        return monotonic() - self._began

    @property
    def unfinished(self) -> bool:
        """Whether its budget would allow more training."""
        trials, hours = self.section.trials or math.inf, self.section.hours or math.inf
        more = len(self.candidates) < trials and not self.proposals.exhausted
        return bool(self._unfinished or (self.seconds < 3600 * hours and (more or self.overdue())))

    def propose(self) -> Candidate | None:
        """An unfinished candidate, else an overdue one, else a new one while the budget lasts.

        After None, the result of a candidate that is still training may make another overdue.
        """
        if self._unfinished:
            return self._unfinished.popleft()
        trials, hours = self.section.trials, self.section.hours
        if hours and self.seconds >= 3600 * hours:
            self.study.set_user_attr("seconds", self.seconds)
            return None
        if candidate := self.overdue():
            candidate.state = "running"
            self._store(candidate)
            return candidate
        if self.proposals.exhausted or (trials and len(self.candidates) >= trials):
            return None
        self.study.set_user_attr("seconds", self.seconds)
        # A seed per proposal makes a resumed search draw what an unbroken one would have.
        seed = int(digest([self.section.seed, len(self.candidates)])[:8], 16)
        ended = sum(candidate.state != "running" for candidate in self.candidates)
        if self.section.sampler == "tpe" and ended >= RANDOM_START:
            found = self.proposals.by_tpe(self.study, self._ranked_trials(), seed)
        else:
            found = self.proposals.at_random(seed, near={})
        return self._start(*found) if found else None

    def overdue(self) -> Candidate | None:
        """The furthest and then the best of the pruned candidates that their rung now admits.

        TPE tries fast starters first, so a good slow one meets a bar that is only high for a while.
        """
        if len(self.candidates) <= self._inherited:
            return None
        pruned = (each for each in self.candidates if each.state == "pruned")
        pruned = (each for each in pruned if each.assessment.pauses)
        admitted = (each for each in pruned if self._rungs[each.until].admits(each.number))
        return max(admitted, key=lambda each: (len(each.standings), each.last[0]), default=None)

    def near_miss(self, candidate: Candidate) -> bool:
        """Whether it was pruned so narrowly that it may well go on later."""
        pruned = candidate.state == "pruned"
        return pruned and self._rungs[candidate.until].admits(candidate.number, slack=2)

    def _ranked_trials(self) -> list[FrozenTrial]:
        """TPE ranks pruned trials by rung and then score, and last of all those with neither."""
        trials = [copy.copy(trial) for trial in self.study.get_trials(deepcopy=False)]
        for each in self.candidates:
            # With several objectives, TPE raises on an intermediate value.
            if each.state == "pruned" and len(self.study.directions) == 1:
                trials[each.trial_number].intermediate_values = {len(each.standings): each.last[0]}
            elif each.state == "running" and trials[each.trial_number].state.is_finished():
                trials[each.trial_number] = self.space.trial(each.params, TrialState.RUNNING)
        return [trial for trial in trials if trial.number not in self._continued]

    def _start(self, trial: FrozenTrial, levels: Levels) -> Candidate:
        trial.set_user_attr("levels", levels)
        self.study.add_trial(trial)
        return self._add(trial.params, levels, self.study.get_trials(deepcopy=False)[-1].number)

    def reached(self, candidate: Candidate, standing: Standing | None, prune: bool = True) -> None:
        """Record its result at epoch `candidate.until`, and decide its `state`.

        Without a standing it goes on to the next rung, and counts for no other trial at this one.
        Without `prune` it goes on whatever its standing, as one that has already finished does.
        """
        epoch = candidate.until
        if epoch == candidate.assessment.rungs[-1]:
            candidate.state = "finished"
        elif standing:
            self._rungs[epoch].add(candidate.number, standing)
            if prune and not self._rungs[epoch].admits(candidate.number):
                candidate.state = "pruned"
        candidate.standings.append(standing)
        self._store(candidate)

    def diverged(self, candidate: Candidate) -> None:
        candidate.state = "failed"
        self._store(candidate)

    def _store(self, candidate: Candidate) -> None:
        progress = [candidate.state, list(candidate.standings)]
        self.study.set_user_attr(f"progress/{candidate.trial_number}", progress)
        self.study.set_user_attr("seconds", self.seconds)
        self._close(candidate, self.study.get_trials(deepcopy=False)[candidate.trial_number].state)

    def _close(self, candidate: Candidate, told: TrialState) -> None:
        """Tell Optuna how it ended, unless it has not or Optuna knows."""
        number = candidate.trial_number
        if candidate.state == "running" or number in self._continued:
            return
        if told == TrialState.RUNNING and candidate.state == "finished":
            self.study.tell(number, candidate.last)
        elif told == TrialState.RUNNING:
            self.study.tell(number, state=TrialState.PRUNED)
        elif told == TrialState.PRUNED and candidate.state == "finished":
            second = self.space.trial(candidate.params, TrialState.COMPLETE, candidate.last)
            second.set_user_attr("continues", number)
            self.study.add_trial(second)
            self._continued.add(number)

    def notes(self) -> Iterator[str]:
        return self.proposals.notes(len(self.candidates))

    def finalists(self, but: str = "") -> list[Candidate]:
        """The finished candidates that fewest others match, leaving out the digest `but`."""
        done = [c for c in self.candidates if c.state == "finished" and c.assessment.digest != but]

        def rank(candidate: Candidate) -> tuple[int, float]:
            own = candidate.last
            return sum(as_good(other.last, own) for other in done), -own[0]

        return sorted(done, key=rank)[: self.section.finalists]

    def importance(self) -> dict[str, float]:
        """By each candidate's last score."""
        worst = min([0.0, *(each.last[0] for each in self.candidates if any(each.standings))]) - 1
        scores = [
            (each.params, worst if each.state == "failed" else each.last[0])
            for each in self.candidates
            if each.state != "running"
        ]
        return self.space.importance(scores)
