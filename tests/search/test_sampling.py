import statistics

import pytest

from nets.errors import InputError

# Past the random start, so that both ways of drawing are used.
TRIALS = 24
ATTENTION = {
    "attention": {"none": {}, "se": {"model.attention": [{"kind": "se", "at": "$place"}]}},
}


def values(candidates, key):
    return [each.levels[key] for each in candidates if key in each.levels]


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_ranges_steps_and_choices(bench, sampler):
    space = {
        "train.lr": {"low": 1e-5, "high": 0.1, "log": True},
        "train.momentum": {"low": 0.999_91, "high": 0.999_99},
        "augment.scale": {"low": 0.1, "high": 0.75, "step": 0.2},
        "train.warmup_min_batches": {"low": 10, "high": 45, "step": 10},
        "loss.object_gain": {"low": 1, "high": 2},
        "model.attention": {"choices": [[], [{"kind": "se", "at": 12}]]},
    }
    search = bench.open(space, trials=TRIALS, sampler=sampler)
    found = bench.run(search)
    assert len(found) == TRIALS and not list(search.notes())
    rates = values(found, "train.lr")
    assert 1e-5 <= min(rates) < max(rates) <= 0.1 and statistics.median(rates[:10]) < 0.02
    assert all(0.999_91 <= value <= 0.999_99 for value in values(found, "train.momentum"))
    assert set(values(found, "augment.scale")) == {0.1, 0.3, 0.5, 0.7}
    assert set(map(repr, values(found, "train.warmup_min_batches"))) == {"10", "20", "30", "40"}
    assert len(set(values(found, "loss.object_gain"))) > 2
    assert {len(value) for value in values(found, "model.attention")} == {0, 1}


def test_conditions_and_variables(bench):
    space = {
        "place": {"choices": [12, "neck.p3"]},
        "augment.mosaic": {"choices": [0.0, 1.0]},
        "augment.mixup": {"low": 0.0, "high": 0.3, "when": {"augment.mosaic": [1.0]}},
        "train.lr": {"low": 0.001, "high": 0.01, "when": {"attention": ["se"]}},
    }
    search = bench.open(space, ATTENTION, trials=TRIALS)
    found = bench.run(search)
    for levels in (each.levels for each in found):
        assert ("place" in levels) == ("train.lr" in levels) == (levels["attention"] == "se")
        assert ("augment.mixup" in levels) == (levels["augment.mosaic"] == 1)
        assert len(search.space.plan.settings(levels).model.attention) == ("place" in levels)
    assert set(values(found, "place")) == {12, "neck.p3"}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_finite_space_is_covered_once_and_then_exhausted(bench, sampler):
    space = {
        "place": {"choices": [12, 64, 76]},
        "augment.mosaic": {"choices": [0.0, 1.0]},
        # Without mosaic, mixup does nothing: its two values are then one configuration.
        "augment.mixup": {"choices": [0.0, 0.1]},
    }
    for _ in range(2):
        search = bench.open(space, ATTENTION, trials=100, sampler=sampler)
        found = bench.run(search)
        assert len({each.assessment.digest for each in found}) == len(found) == 4 * 3
        assert list(search.notes()) == ["The search found no new configuration to train after 12."]


def test_limits_hold_and_cost_no_budget(bench):
    space = {"model.width": {"low": 0.125, "high": 1.0}}
    search = bench.open(space, trials=TRIALS, limits={"parameters": 300})
    widths = values(bench.run(search, lambda levels, epoch: levels["model.width"]), "model.width")
    assert len(widths) == TRIALS and 0.28 < max(widths) <= 0.3


def test_limits_that_nothing_meets_are_an_error(bench):
    space = {"model.width": {"low": 0.125, "high": 1.0}}
    with pytest.raises(InputError, match=r"search\.limits"):
        bench.open(space, trials=5, limits={"parameters": 1}).propose()


def test_values_that_are_impossible_together_are_skipped_and_noted(bench):
    space = {"train.batch": {"choices": [16, 24]}, "train.micro_batch": {"choices": [8, 16]}}
    search = bench.open(space, trials=10)
    assert len(bench.run(search)) == 3
    assert any("1 sampled configuration(s) could not be built" in note for note in search.notes())


def test_a_space_that_cannot_be_built_gives_the_reason(bench):
    space = {"train.batch": {"choices": [24]}, "train.micro_batch": {"choices": [16]}}
    with pytest.raises(InputError, match="micro_batch"):
        bench.open(space, trials=10).propose()


def test_the_seed_decides_the_draws(bench):
    space = {"train.lr": {"low": 0.001, "high": 0.1}}
    one, same, other = (
        values(bench.run(bench.open(space, name=name, trials=3, seed=seed)), "train.lr")
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert one == same and not set(one) & set(other)
