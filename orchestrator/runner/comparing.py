"""Training variants over the same seeds, and adding seeds in rounds."""

from collections.abc import Iterator, Sequence

from orchestrator.analysis.verdicts import next_round
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.trainers.contract import Configuration


def compare(configurations: Sequence[Configuration], queue: TaskQueue) -> Iterator[bool]:
    """Steps for the queue. Seed by seed, so that a sweep stopped early still has whole pairs."""
    named, study = {each.record.name: each for each in configurations}, queue.recorder.study
    wanted = [(name, seed) for seed in range(study.seeds) for name in named]
    while wanted:
        for name, seed in wanted:
            each = named[name]
            queue.submit(Request(each.task(seed, each.epochs), each.record, seed))
        yield from queue.drained()
        wanted = next_round(study)
