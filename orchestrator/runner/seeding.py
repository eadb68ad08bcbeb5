"""Trains the compared variants on their seeds, and on more while a verdict needs them."""

from collections.abc import Callable, Iterator, Sequence

from orchestrator.analysis.seeds import next_round, spare_trials
from orchestrator.runner.queue import TaskQueue


def seed_steps(
    queue: TaskQueue, variants: Sequence[str], submit: Callable[[str, int], None], at_once: int
) -> Iterator[bool]:
    """Steps for `TaskQueue.follow`. `submit` asks for one variant's seed.

    A device that would wait for a look trains the next seeds meanwhile. Those that no look comes to
    need are set aside, so that the results are the same on any number of devices.
    """
    study, asked = queue.recorder.study, set[tuple[str, int]]()

    def unasked(pairs: list[tuple[str, int]]) -> list[tuple[str, int]]:
        return [pair for pair in pairs if pair not in asked]

    # Seed by seed, so that a sweep stopped early still has whole pairs.
    new = [(name, seed) for seed in range(study.seeds) for name in variants]
    ahead = False
    while new or queue.busy:
        asked.update(new)
        for pair in new:
            submit(*pair)
        if not new:
            yield from queue.one_ended()
        elif queue.busy:
            yield ahead
        new = unasked(next_round(study))
        if ahead := not new and queue.busy:
            # Only a free device resumes these steps, so this never delays a trial that is needed.
            new = unasked(next_round(study, at_once // 2))[:1]
    for trial in spare_trials(study):
        trial.stage = "spare"
        queue.recorder.mark(trial, trial.status, trial.error)
