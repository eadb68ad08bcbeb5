import pytest

from orchestrator.runner.judging import Rungs
from orchestrator.study.record import Trial
from orchestrator.study.schema import SearchSection


def trial(epochs):
    history = [{"epoch": epoch, "score": 1} for epoch in epochs]
    return Trial(identity="", variant="", seed=0, history=history)


@pytest.mark.parametrize(
    ("epochs", "grace", "reported", "judged"),
    [
        (18, None, range(1, 19), [2, 6]),
        (18, None, range(5, 19, 5), [5, 10]),
        (0, None, range(1, 19), [2, 6]),
        (0, None, range(100, 1000, 100), [100, 300]),
        (0, 2, range(1, 21), [2, 6]),
        (0, None, [1], []),
        (18, None, [1], []),
    ],
)
def test_rungs_fall_on_early_rows_whatever_is_known_of_the_length(epochs, grace, reported, judged):
    rungs = Rungs(SearchSection(trials=9, grace_epochs=grace), "score")
    rungs.finished(epochs, trial(reported))
    rows = (rungs.row(epochs, rung, trial(reported)) for rung in rungs.of(epochs, 0)[:-1])
    assert [row["epoch"] for row in rows if row] == judged


def test_no_trial_of_unknown_length_is_judged_before_one_has_finished():
    assert Rungs(SearchSection(trials=9), "score").row(0, 1, trial(range(1, 50))) is None
