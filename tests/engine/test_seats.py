import random
from collections import Counter
from dataclasses import replace

import pytest

from nets.recipes import configure
from orchestrator.engine.jobs import Job
from orchestrator.engine.seats import Room, grant
from orchestrator.execution.placement import Placement

AUTO = Placement(32, 1, 1, 1.0, widens=True)
SHARED = Placement(16, 1, 1, 0.25, share=4, spreads=True)


def job(parts=4, pflop=100.0, start=0):
    config = configure({"train.batch": 16 * parts, "train.micro_batch": 16, "train.epochs": 300})
    return Job("trial", config, 0, 300, None, None, False, False, start=start, pflop=pflop / 300)


def idle(*sizes):
    return {f"n{number}": Room(size, size, size) for number, size in enumerate(sizes)}


def fill(jobs, placement, rooms):
    """Each job's nodes, for as many as start at once."""
    given = []
    for number, each in enumerate(jobs):
        if found := grant(each, placement, rooms, waiting=len(jobs) - number):
            given.append(found.nodes)
            for node in found.nodes:
                free = rooms[node].free - found.seats
                rooms[node] = Room(rooms[node].seats, free, free // placement.share)
    return given


@pytest.mark.parametrize(
    ("trials", "widths"),
    [(40, {1: 32}), (25, {1: 18, 2: 7}), (12, {2: 8, 4: 4}), (8, {4: 8}), (3, {4: 3})],
)
def test_auto_fills_the_cluster_with_the_trials_that_are_left(trials, widths):
    assert Counter(map(len, fill([job()] * trials, AUTO, idle(*[4] * 8)))) == widths


def test_auto_does_not_split_what_is_short_or_cannot_be_split():
    for each, workers in [(job(pflop=5), 1), (job(start=290), 1), (job(parts=1), 1), (job(3), 3)]:
        assert len(grant(each, AUTO, idle(4), waiting=1).nodes) == workers


def test_no_grant_overfills_a_node_or_changes_what_a_trial_computes():
    chance = random.Random(0)
    for _ in range(150):
        rooms = idle(*chance.choices([1, 2, 4, 8], k=chance.randint(1, 5)))
        workers = chance.choice([1, 1, 2, 4])
        placement = AUTO if workers == 1 else replace(AUTO, workers=workers, widens=False)
        parts = workers * chance.choice([1, 2, 3, 4])
        given = fill([job(parts)] * chance.randint(1, 20), placement, rooms)
        assert given and min(room.free for room in rooms.values()) >= 0
        for nodes in given:
            assert parts % len(nodes) == 0
            assert len(set(nodes)) == 1 or all(rooms[node].seats < workers for node in nodes)


def test_a_fixed_count_waits_for_one_node_and_shrinks_with_the_cluster():
    four = Placement(2, 4, 1, 1.0)
    assert grant(job(), four, {"a": Room(4, 2, 2), "b": Room(4, 2, 2)}, waiting=1) is None
    assert grant(job(), four, idle(2, 2), waiting=1).nodes == ("n0", "n0", "n1", "n1")
    assert grant(job(), four, idle(2, 1), waiting=1).nodes == ("n0", "n0")
    assert grant(job(), four, {}, waiting=1) is None


def test_small_trials_share_only_when_gpus_are_short():
    rooms = {"a": Room(16, 16, 4)}
    assert grant(job(), SHARED, rooms, waiting=4).seats == 4
    assert grant(job(), SHARED, rooms, waiting=5).seats == 1
    assert grant(job(), SHARED, rooms, waiting=5, alone=True).seats == 4
    assert grant(job(), SHARED, {"a": Room(16, 12, 0)}, waiting=1, alone=True) is None
