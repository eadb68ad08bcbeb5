"""How long more trials would take, at the pace of those that have finished."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from orchestrator.study.record import Study


class Pace:
    """False until some trial has finished with a recorded time."""

    def __init__(self, study: Study) -> None:
        times = defaultdict(list)
        for trial in study.trials:
            if trial.status == "finished" and trial.seconds:
                times[trial.variant].append(trial.seconds / study.workers)
        self._at_once = max(study.at_once, 1)
        self._means = {name: fmean(seconds) for name, seconds in times.items()}
        self.typical = fmean(self._means.values() or [0])
        """One whole trial's seconds."""

    def __bool__(self) -> bool:
        return bool(self._means)

    def of(self, variant: str) -> float:
        return self._means.get(variant, self.typical)

    def together(self, seconds: Iterable[float]) -> float:
        """Until the last of these trials ends, when each in turn takes the first free device."""
        free = [0.0] * self._at_once
        for each in seconds:
            heapq.heapreplace(free, free[0] + each)
        return max(free)
