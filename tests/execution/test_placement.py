import itertools
from collections import Counter

import pytest

from nets.errors import InputError
from orchestrator.execution.machine import Node
from orchestrator.execution.placement import place
from orchestrator.study.schema import Resources
from orchestrator.trainers.contract import Needs, Workers

GIB = 1 << 30
LAPTOP = Node(cpus=8, gpus=0, memory=16 * GIB, device="cpu", precision="fp32")
SERVER = Node(cpus=32, gpus=4, memory=24 * GIB, device="gpu", precision="bf16")


def placed(nodes, trials=100, memory=GIB // 4, gflops=1.0, exclusive=False, **resources):
    wanted = Resources(**resources)
    found = place(nodes, wanted, Needs(memory, gflops), trials=trials, exclusive=exclusive)
    return found.at_once, found.threads, found.gpus


def test_cores_are_shared_among_the_trials_that_fit():
    assert placed([LAPTOP]) == (8, 1, 0)
    assert placed([LAPTOP], trials=2) == (2, 4, 0)
    assert placed([LAPTOP], memory=10 * GIB) == (1, 8, 0)
    assert placed([LAPTOP], threads=4) == (2, 4, 0)
    assert placed([LAPTOP], workers=2) == (4, 1, 0)
    assert placed([LAPTOP], exclusive=True) == (1, 8, 0)


def test_small_trials_share_a_gpu_and_large_ones_do_not():
    assert placed([SERVER]) == (16, 1, 0.25)
    assert placed([SERVER], trials=4) == (4, 1, 1)
    assert placed([SERVER] * 8, memory=13 * GIB, gflops=1680) == (32, 1, 1)
    assert placed([SERVER] * 8, workers=4) == (8, 1, 1)
    assert placed([SERVER], exclusive=True) == (4, 1, 1)


def test_no_placement_asks_for_more_than_there_is():
    options = itertools.product([LAPTOP, SERVER], [1, 3], [1, 2, 4], [1, 7, 99], [None, 3, 7])
    for node, count, workers, trials, share in options:
        slots, threads, gpus = placed([node] * count, trials, workers=workers, trials_per_gpu=share)
        assert 1 <= slots <= trials
        assert slots * workers * threads <= count * node.cpus
        assert slots * workers * gpus <= count * node.gpus


@pytest.mark.parametrize(("key", "value"), [("workers", 9), ("threads", 9)])
def test_more_than_exists_is_refused(key, value):
    with pytest.raises(InputError, match=f"resources.{key}"):
        placed([LAPTOP], **{key: value})


def test_a_trial_that_fits_on_a_node_is_not_counted_across_two():
    assert placed([SERVER] * 8, workers=3)[0] == 8
    assert placed([SERVER] * 8, workers=8)[0] == 4


def test_auto_widens_only_trials_that_fill_a_gpu():
    def widens(nodes, gflops):
        wanted = Resources(workers="auto")
        return place(nodes, wanted, Needs(GIB, gflops), trials=25).widens

    assert widens([SERVER], 1680)
    assert not widens([SERVER], 1) and not widens([LAPTOP], 1680)


def sizes(placement, workers, slots, waiting):
    """Of as many of the waiting tasks as start at once on an idle cluster."""
    found, free = [], sum(slots)
    for left in range(waiting, 0, -1):
        size = placement.size(workers, slots, free // left, False, False)
        if size.slots <= free:
            found.append(size)
            free -= size.slots
    return found


@pytest.mark.parametrize(
    ("waiting", "counts"),
    [(40, {1: 32}), (25, {1: 18, 2: 7}), (12, {2: 8, 4: 4}), (3, {4: 3})],
)
def test_auto_divides_spare_gpus_among_the_trials_that_start(waiting, counts):
    placement = place([SERVER] * 8, Resources(workers="auto"), Needs(13 * GIB, 1680), trials=40)
    started = sizes(placement, Workers([1, 2, 4, 8], most=100), [4] * 8, waiting)
    assert Counter(size.workers for size in started) == counts
    assert all(size.one_node for size in started)
    assert {size.workers for size in sizes(placement, Workers([1, 2, 4]), [4] * 8, waiting)} == {1}


def test_a_shared_gpu_is_given_whole_when_there_are_enough_or_under_ray_train():
    placement = place([SERVER], Resources(), Needs(GIB, 1), trials=100)
    assert [size.gpus for size in sizes(placement, Workers(), [16], 4)] == [1] * 4
    assert [size.gpus for size in sizes(placement, Workers(), [16], 20)] == [0.25] * 16
    (gans,) = sizes(placement, Workers(range(1, 7), wanted=6, connected=False), [16], 1)
    assert (gans.workers, gans.gpus, gans.train) == (4, 1, True)


def test_a_trial_spans_only_nodes_that_are_too_small_and_shrinks_with_the_cluster():
    placement = place([SERVER] * 2, Resources(workers=8), Needs(GIB), trials=1)
    sized = [placement.size(Workers([1, 2, 4, 8], 8), s, 0, False, False) for s in ([4, 4], [4, 3])]
    assert [(size.workers, size.one_node) for size in sized] == [(8, False), (4, True)]
