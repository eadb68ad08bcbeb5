"""`--hours`: which work still fits, and the balanced study that is left when time runs out."""

import math
import os
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from orchestrator.analysis.grid import Grid
from orchestrator.analysis.seeds import next_round, spare_trials
from orchestrator.analysis.timing import Pace
from orchestrator.runner.progress import Work
from orchestrator.study.record import Study

REPORT_SECONDS = 8
"""To stop Ray, close the MLflow runs and write the report."""
MODEL_SECONDS, VARIANT_SECONDS = 10, 1
"""To register the champion, and to time each variant's model."""
SPARE_SHARE, MOST_SPARE_SECONDS = 0.01, 600
"""Longer studies have larger models and more to report."""
MOST_SLOWDOWN = 4
FEWEST_ROUNDS = 2
"""That give the finalists an interval."""
FINALISTS_SHARES = 0.2, 0.5
"""The least and the most of a search's time that is kept for its finalists."""
SLACK = 1.5
"""Finalists may be slower than the typical candidate, and each trial takes time to start."""


@dataclass(frozen=True)
class Deadline:
    """In seconds of `time.time`."""

    began: float = 0
    training_ends: float = math.inf

    @classmethod
    def of(cls, study: Study, began: float) -> Self:
        """Training ends early enough to conclude the study within its `hours`."""
        if study.hours is None:
            return cls()
        models = MODEL_SECONDS + VARIANT_SECONDS * len(study.variants) if study.registers else 0
        # On a busy machine the report takes longer.
        slowdown = min(max(os.getloadavg()[0] / (os.cpu_count() or 1), 1), MOST_SLOWDOWN)
        kept = (REPORT_SECONDS + models) * study.dataset_count * slowdown
        seconds = 3600 * study.hours
        return cls(began, began + seconds - kept - min(SPARE_SHARE * seconds, MOST_SPARE_SECONDS))

    def __bool__(self) -> bool:
        return math.isfinite(self.training_ends)

    @property
    def left(self) -> float:
        return self.training_ends - time.time()

    def fits_seed(self, study: Study, seed: int, unfinished: Collection[Work]) -> bool:
        """Whether every variant in play can have this seed in time, after the work before it."""
        if not (self and seed and (pace := Pace(study))):
            return True
        trials = [(each, each.trial) for each in unfinished if each.trial]
        due = [(work, trial) for work, trial in trials if trial.seed <= seed]
        now = time.monotonic()
        seconds = [
            max(pace.of(trial.variant) - (now - work.began if work.running else trial.seconds), 0)
            for work, trial in due
        ]
        asked = {(trial.variant, trial.seed) for _, trial in due}
        ahead = seed - min((trial.seed for _, trial in trials), default=seed)
        wanted = (
            pair for pair in next_round(study, ahead) if pair[1] <= seed and pair not in asked
        )
        seconds += [pace.of(name) for name, _ in wanted] * max(study.folds, 1)
        return pace.together(seconds * study.dataset_count) <= self.left

    def fits_candidate(self, study: Study, finalists: int) -> bool:
        """Whether one more could finish and leave time for the finalists and the baseline.

        They get the time for their first `seeds` within `FINALISTS_SHARES`, and always for two.
        """
        if not (self and (pace := Pace(study))):
            return True
        one_seed = (
            [SLACK * pace.typical] * (finalists + 1) * max(study.folds, 1) * study.dataset_count
        )
        low, high = (share * (self.training_ends - self.began) for share in FINALISTS_SHARES)
        wanted = min(max(pace.together(one_seed * study.seeds), low), high)
        least = pace.together(one_seed * min(FEWEST_ROUNDS, study.seeds))
        return self.left > pace.typical + max(wanted, least)


def balance(study: Study) -> None:
    """Keep the seeds that every variant in play has. All other work becomes `spare`."""
    whole = int(Grid.of_study(study).ended.all(0).cumprod().sum())
    if whole < study.seeds:
        # No verdict has been looked at, so these are as good as seeds that were fixed in advance.
        study.seeds, study.max_seeds, study.out_of_time = whole, None, True
    elif wanted := next_round(study):
        whole, study.out_of_time = wanted[0][1], True
    later = [trial for trial in study.trials if trial.stage == "compare" and trial.seed >= whole]
    unfinished = [trial for trial in study.trials if trial.status == "pending"]
    for trial in (later if study.out_of_time else []) + spare_trials(study) + unfinished:
        trial.stage = "spare"
    # Those that never began have no work to show, and no run in MLflow.
    study.trials = [t for t in study.trials if t.status != "pending" or t.history or t.run_id]
