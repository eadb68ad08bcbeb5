import random

import pytest

from orchestrator.search.halving import Rung, as_good, rungs, score


def survives(standing, earlier, factor):
    rung = Rung(factor)
    for number, each in enumerate([*earlier, standing]):
        rung.add(number, each)
    return rung.admits(len(earlier))


@pytest.mark.parametrize(
    ("epochs", "warmup", "factor", "grace", "expected"),
    [
        (27, 1, 3, None, [3, 9, 27]),
        (300, 3, 3, None, [34, 102, 300]),
        (300, 66.7, 3, None, [68, 300]),
        (16, 20, 3, None, [16]),
        (27, 1, 3, 20, [20, 27]),
        (27, 1, 3, 27, [27]),
        (27, 1, False, 3, [27]),
        (1, 0, 3, None, [1]),
    ],
)
def test_rungs(epochs, warmup, factor, grace, expected):
    assert rungs(epochs, warmup, factor, grace) == expected


def test_no_trial_is_stopped_during_warm_up():
    draw = random.Random(0)
    for _ in range(500):
        epochs, warmup = draw.randint(1, 400), draw.uniform(0, 50)
        found = rungs(epochs, warmup, draw.randint(2, 5), None)
        assert found == sorted(set(found)) and found[-1] == epochs
        assert all(epoch > warmup for epoch in found[:-1])


def test_the_best_third_survives():
    earlier = [[value] for value in range(8)]
    assert [value for value in range(8) if survives([value + 0.5], earlier, 3)] == [5, 6, 7]
    assert survives([0], [], 3)


def test_a_cheaper_trial_survives_more_accurate_ones():
    earlier = [[0.9, 100], [0.8, 90]]
    assert survives([0.1, 50], earlier, 3)
    assert not survives([0.7, 95], earlier, 3)


def test_a_rung_counts_those_ahead_in_whatever_order_they_came():
    draw = random.Random(0)
    for costs in (0, 1, 2):
        rung = Rung(3)
        standings = [[draw.randint(0, 9) for _ in range(1 + costs)] for _ in range(60)]
        for number, standing in enumerate(standings):
            rung.add(number, standing)
        ahead = [sum(as_good(other, own) for other in standings) - 1 for own in standings]
        assert [rung.ahead_of(number) for number in range(60)] == ahead


def test_the_loss_decides_only_between_equal_scores():
    def at(metric, loss):
        return score({"epoch": 1, "map50": metric, "loss": loss}, "map50")

    assert at(0, 0.1) > at(0, 0.2)
    assert at(0.0001, 50) > at(0, 0.1)


def test_a_rung_is_scored_from_its_own_epoch_or_not_at_all():
    draw = random.Random(0)
    for _ in range(100):
        scores = {epoch: draw.random() for epoch in draw.sample(range(1, 11), draw.randint(0, 10))}
        history = [{"epoch": epoch, "loss": 0} for epoch in range(1, 11)]
        for epoch, value in scores.items():
            history[epoch - 1]["map50"] = value
        assert all(
            score(history[epoch - 1], "map50") == scores.get(epoch) for epoch in range(1, 11)
        )


def test_a_trial_without_a_score_at_a_rung_goes_on_and_sways_no_other(bench):
    def reopened():
        return bench.open({"train.lr": {"low": 0.001, "high": 0.1}}, trials=20)

    search = reopened()
    search.reached(search.propose(), [0.5])
    for _ in range(5):
        search.reached(unscored := search.propose(), None)
        assert (unscored.state, unscored.until) == ("running", 9)

    # Counted as zeros, those five would have made room at the rung for a second best.
    search.reached(second := search.propose(), [0.4])
    assert second.state == "pruned"
    search = reopened()
    *resumed, new = (search.propose() for _ in range(7))
    search.reached(new, [0.45])
    assert new.state == "pruned"

    for standing in ([0.6], [0.7]):
        search.reached(resumed[-1], standing)
    assert [each.standings for each in search.finalists()] == [[None, [0.6], [0.7]]]
