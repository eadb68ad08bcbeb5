import itertools
import math
import statistics

import optuna
import pytest
from optuna.trial import TrialState
from sqlalchemy import Engine, event

from nets.errors import InputError

RATE = {"train.lr": {"low": 1e-4, "high": 1.0, "log": True}}


def peaked(levels, epoch):
    """Best at a rate of 0.01, and rising with the epochs."""
    return epoch / 27 / (1 + (math.log10(levels["train.lr"]) + 2) ** 2)


def outcomes(candidates):
    return [(each.levels, each.state, each.standings) for each in candidates]


@pytest.mark.usefixtures("in_memory")
def test_tpe_closes_in_and_random_does_not(bench):
    late = {}
    for sampler in ("tpe", "random"):
        search = bench.open(RATE, name=sampler, trials=40, sampler=sampler)
        found = bench.run(search, peaked)
        late[sampler] = statistics.mean(peaked(each.levels, 27) for each in found[20:])
    assert late["tpe"] > late["random"] + 0.15


@pytest.mark.usefixtures("in_memory")
def test_halving_keeps_the_best_for_under_half_of_the_epochs(bench):
    search = bench.open(RATE, trials=30, sampler="random")
    found = bench.run(search, peaked)
    assert {(each.state, each.until) for each in found} == {
        ("pruned", 3),
        ("pruned", 9),
        ("finished", 27),
    }
    assert sum(each.until for each in found) < 30 * 27 / 2
    best, second, _ = search.finalists()
    assert best is max(found, key=lambda each: peaked(each.levels, 27))
    assert search.finalists(but=best.assessment.digest)[0] is second


def slow_starter(bench, trials):
    """The second candidate ends best, but is behind the first at epoch 3. The rest are poor."""
    search = bench.open(RATE, trials=trials)
    curves = {1: {3: 0.2, 9: 0.3, 27: 0.4}, 2: {3: 0.1, 9: 0.4, 27: 0.6}}
    while each := search.propose():
        while each.state == "running":
            bench.step(search, each, lambda _, epoch: curves.get(each.number, {3: 0.0})[epoch])
    return search


def test_a_pruned_trial_goes_on_once_it_is_in_the_best_third(bench):
    search = slow_starter(bench, 5)
    assert [each.state for each in search.candidates] == ["finished"] + ["pruned"] * 4
    assert [each.number for each in search.candidates if search.near_miss(each)] == [2]
    bench.trained.clear()
    for _ in range(2):
        search = slow_starter(bench, 6)
        assert bench.trained == [(6, 3), (2, 9), (2, 27)]
        assert [each.number for each in search.finalists()] == [2, 1]
        assert (search.study.best_value, len(search.study.trials)) == (0.6, 7)


def test_a_finished_search_of_format_3_stays_so_until_it_is_extended(bench):
    search = bench.open(RATE, trials=6)
    for each in list(iter(search.propose, None)):
        while each.state == "running":
            search.reached(each, [{1: 0.2, 2: 0.1}.get(each.number, 0.0)])
    search.study.set_user_attr("format", 3)
    slow_starter(bench, 6)
    slow_starter(bench, 6)
    assert not bench.trained
    assert slow_starter(bench, 7).finalists()[0].number == 2


def test_without_halving_every_trial_finishes(bench):
    found = bench.run(bench.open(RATE, trials=6, halving=False), peaked)
    assert [(each.state, len(each.standings)) for each in found] == [("finished", 1)] * 6


def test_ties_at_zero_do_not_all_survive(bench):
    found = bench.run(bench.open(RATE, trials=9))
    assert [each.state for each in found] == ["finished"] + ["pruned"] * 8


@pytest.mark.usefixtures("in_memory")
def test_scores_of_different_epochs_are_not_compared(bench):
    space = RATE | {"train.epochs": {"choices": [27, 270]}}
    found = bench.run(bench.open(space, trials=12, sampler="random"), lambda levels, epoch: -epoch)
    finished = [each.levels["train.epochs"] for each in found if each.state == "finished"]
    assert sorted(finished) == [27, 270]


def test_divergence_ends_a_trial_for_good_and_steers_tpe_away(bench):
    def unstable(levels, epoch):
        return None if levels["train.lr"] > 0.01 else 0.5

    found = bench.run(bench.open(RATE, trials=30), unstable)
    failed = [each for each in found if each.state == "failed"]
    assert failed == [each for each in found if each.levels["train.lr"] > 0.01] != []
    assert sum(each.number > 10 for each in failed) < 5
    again = bench.open(RATE, trials=30)
    assert again.propose() is None and outcomes(again.candidates) == outcomes(found)


@pytest.mark.usefixtures("in_memory")
def test_finalists_of_two_objectives_are_on_the_front(bench):
    def accuracy(levels, epoch):
        return levels["model.width"] * peaked(levels, epoch)

    space = RATE | {"model.width": {"choices": [0.25, 0.5, 1.0]}}
    search = bench.open(space, trials=30, minimize=["parameters"])
    bench.run(search, accuracy)
    finalists = search.finalists()
    assert [each.levels["model.width"] for each in finalists] == [1.0, 0.5, 0.25]
    front = {tuple(trial.values) for trial in search.study.best_trials}
    assert {tuple(each.standings[-1]) for each in finalists} == front


def test_hours_add_up_over_runs_and_running_trials_finish(bench, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("orchestrator.search.candidates.monotonic", lambda: now[0])

    def slow(levels, epoch):
        now[0] += 1500
        return 0.0

    def trained(**budget):
        now[0] += 1e6
        return len(bench.run(bench.open(RATE, halving=False, **budget), slow))

    assert [trained(hours=1), trained(hours=1), trained(hours=2)] == [3, 3, 5]
    assert trained(hours=100, trials=6) == 6


def test_extending_gives_what_the_larger_budget_would_have(bench):
    whole = bench.run(bench.open(RATE, name="whole", trials=20), peaked)
    work, bench.trained = bench.trained, []
    for trials in (4, 13, 13, 7, 20):
        extended = bench.run(bench.open(RATE, trials=trials), peaked)
    assert outcomes(extended) == outcomes(whole) and bench.trained == work


def test_trials_in_flight_are_taken_up_at_their_rung(bench):
    search = bench.open(RATE, trials=4)
    flying = [search.propose() for _ in range(4)]
    bench.step(search, flying[2], peaked)
    again = bench.open(RATE, trials=4)
    resumed = list(iter(again.propose, None))
    assert outcomes(resumed) == outcomes(flying)
    assert [each.until for each in resumed] == [3, 3, 9, 3]


class Killed(BaseException):
    pass


def test_a_kill_before_any_write_changes_nothing(bench, request):
    space = {"train.lr": {"choices": [10 ** (-power / 4) for power in range(1, 15)]}}

    def score(levels, epoch):
        return None if levels["train.lr"] > 0.3 else peaked(levels, epoch)

    whole = bench.run(bench.open(space, name="whole", trials=13), score)
    left = math.inf

    @event.listens_for(Engine, "commit")
    def kill(connection):
        nonlocal left
        left -= 1
        if left < 0:
            connection.connection.rollback()
            raise Killed

    request.addfinalizer(lambda: event.remove(Engine, "commit", kill))
    # Each run lives one transaction longer than the last, and starts over once it has made a step.
    kills, stored = 0, None
    lives = itertools.count()
    while True:
        left = math.inf
        search = bench.open(space, trials=13)
        if stored != (stored := repr(outcomes(search.candidates))):
            lives = itertools.count()
        left = next(lives)
        try:
            bench.run(search, score)
            break
        except Killed:
            kills += 1
    left = math.inf
    assert kills > 50 and outcomes(search.candidates) == outcomes(whole)
    assert not search.study.get_trials(states=[TrialState.RUNNING, TrialState.WAITING])


def test_a_kill_after_a_refused_point_changes_nothing(bench, monkeypatch):
    space = RATE | {"model.width": {"choices": [0.25, 0.5, 1.0]}}
    rules = {"trials": 16, "limits": {"parameters": 600}}
    whole = bench.run(bench.open(space, name="whole", **rules), peaked)
    add_trial, kills = optuna.Study.add_trial, 0

    def add_and_die(study, trial):
        add_trial(study, trial)
        if study.study_name == "test" and trial.state == TrialState.PRUNED:
            raise Killed

    monkeypatch.setattr(optuna.Study, "add_trial", add_and_die)
    while True:
        try:
            found = bench.run(bench.open(space, **rules), peaked)
            break
        except Killed:
            kills += 1
    assert kills and outcomes(found) == outcomes(whole)


@pytest.mark.usefixtures("in_memory")
def test_a_seed_draws_what_it_drew_in_release_0_3(bench):
    found = bench.run(bench.open(RATE, trials=14), peaked)
    assert [each.levels["train.lr"] for each in found[8:]] == [
        0.0003559,
        0.0009911,
        0.941,
        0.006977,
        0.00377,
        0.1558,
    ]


def test_a_half_finished_search_of_format_2_continues(bench):
    search = bench.open(RATE, trials=3)
    older = [["finished", [[0.1], [0.2], [0.3]]], ["pruned", [[0.05]]], ["running", [[0.2]]]]
    for progress in older:
        trial = search.study.ask(search.space.distributions)
        trial.set_user_attr("levels", trial.params)
        trial.set_user_attr("progress", progress)
    search.study.tell(0, 0.3)  # The second was killed before its trial was ended,
    search.study.ask()  # and a fourth while it was being sampled.
    search.study.set_user_attr("format", 2)
    found = bench.run(bench.open(RATE, trials=3), lambda levels, epoch: 0.5)
    assert bench.trained == [(3, 9), (3, 27)]
    assert [each.state for each in found] == ["finished", "pruned", "finished"]
    again = bench.open(RATE, trials=3)
    assert outcomes(again.candidates) == outcomes(found)
    assert not again.study.get_trials(states=[TrialState.RUNNING])


@pytest.mark.usefixtures("in_memory")
def test_importance_finds_a_conditional_parameter(bench):
    space = {
        "augment.scale": {"low": 0.1, "high": 0.9},
        "train.optimizer": {"choices": ["sgd", "adamw"]},
        "train.lr": RATE["train.lr"] | {"when": {"train.optimizer": ["adamw"]}},
    }

    def score(levels, epoch):
        return peaked({"train.lr": 0.05} | levels, epoch) + levels["augment.scale"] % 0.001

    search = bench.open(space, trials=60, sampler="random", halving=False)
    assert search.importance() == {}
    bench.run(search, score)
    shares = search.importance()
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["train.lr"] > 2 * shares["augment.scale"]


def test_a_newer_search_is_refused(bench):
    bench.open(RATE, trials=1).study.set_user_attr("format", 99)
    with pytest.raises(InputError, match="newer release"):
        bench.open(RATE, trials=1)


def test_a_damaged_database_is_named_and_kept(bench, tmp_path):
    path = bench.database = tmp_path / "50% done?" / "optuna.db"
    path.parent.mkdir()
    path.write_text("not a database, " * 100)
    with pytest.raises(InputError, match=r"optuna\.db cannot be opened"):
        bench.open(RATE, trials=1)
    assert path.read_text().startswith("not a database")
