"""The estimate of the time left."""

import io
from types import SimpleNamespace

from rich.console import Console

from orchestrator.runner.progress import Progress, Work
from orchestrator.words import duration


def test_fitting_before_the_first_epoch_does_not_count_as_slow_training():
    work, output = Work(SimpleNamespace(until=100, epoch_cost=1)), io.StringIO()
    progress = Progress(Console(file=output), None, {"trial": work}, 1)
    for epochs in (0, 0, 0, 0, 1, 2, 3):
        work.heard -= 60 if epochs else 600
        progress.advanced(work, epochs)
    assert f"about {duration(97 * 60)} left" in output.getvalue()
