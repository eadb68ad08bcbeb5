import itertools

import pytest

from nets.errors import InputError
from orchestrator.execution.machine import Node
from orchestrator.execution.placement import place
from orchestrator.study.resources import Resources

GIB = 1 << 30
LAPTOP = Node(cpus=8, gpus=0, memory=16 * GIB, device="cpu", precision="fp32")
SERVER = Node(cpus=32, gpus=4, memory=24 * GIB, device="gpu", precision="bf16")


def placed(nodes, trials=100, memory=GIB // 4, gflops=1.0, exclusive=False, **resources):
    wanted = Resources(**resources)
    found = place(nodes, wanted, trials=trials, memory=memory, gflops=gflops, exclusive=exclusive)
    return found.slots, found.threads, found.gpus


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
        return place(nodes, wanted, trials=25, memory=GIB, gflops=gflops).widens

    assert widens([SERVER], 1680)
    assert not widens([SERVER], 1) and not widens([LAPTOP], 1680)
