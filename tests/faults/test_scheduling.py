"""Scheduling on real Ray with two nodes of two logical GPUs, and stand-ins for training.

The workers import this module, so it imports no PyTorch.
"""

import json
import os
import signal
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import ray

from benchmarks.scheduling import DATA, Rehearsal, logical_cluster
from orchestrator.execution.worker import own_device
from orchestrator.trainers.contract import Workers

pytestmark = pytest.mark.slow
SMALL = {"model.width": 0.125, "train.image_size": 64, "train.micro_batch": 4, "train.epochs": 3}


@pytest.fixture(scope="module")
def nodes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        with logical_cluster(2, cpus=4, gpus=2) as cluster:
            ray.init(cluster.address, log_to_driver=False)
            yield [node["NodeID"] for node in ray.nodes()]


def note(path, act, task, context, epoch):
    device = own_device()
    share = ray.util.get_current_placement_group().bundle_specs[0]
    seen = {"seed": task.seed, "epoch": epoch, "pid": os.getpid(), "workers": context.workers}
    seen |= {"node": device.node, "gpu": device.gpu, "share": share["GPU"]}
    with path.open("a") as file:
        print(json.dumps(seen), file=file)
    act(seen, path)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def rehearse(nodes, tmp_path):
    def run(act, seeds, **keys):
        resources = {f"resources.{key}": value for key, value in keys.items()}
        quick = SMALL | {"seeds": seeds, "resources.trials_per_gpu": 1} | resources
        rehearsal = Rehearsal(tmp_path, {"quick": quick, "settings": DATA})
        rehearsal.run(partial(note, tmp_path / "seen", act), tracked=False)
        wait_until(lambda: ray.available_resources().get("GPU") == 4)
        rehearsal.seen, rehearsal.said = read(tmp_path / "seen"), rehearsal.output.getvalue()
        rehearsal.statuses = [trial.status for trial in rehearsal.study.trials]
        wait_until(lambda: not any(psutil.pid_exists(each["pid"]) for each in rehearsal.seen))
        return rehearsal

    return run


def wait_for_all_gpus(seen, path):
    wait_until(lambda: len({(each["node"], each["gpu"]) for each in read(path)}) == 4)


def test_every_gpu_is_used_by_one_process_that_goes_from_trial_to_trial(rehearse):
    done = rehearse(wait_for_all_gpus, seeds=24)
    assert done.statuses == ["finished"] * 24
    assert len(done.seen) == 24 * 3 and len({each["pid"] for each in done.seen}) == 4


def hungry(seen, path):
    if seen["seed"] == 1 or (seen["seed"] == 0 and seen["epoch"] == 2 and seen["share"] < 1):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")


def test_out_of_memory_is_retried_on_a_whole_gpu_and_then_reported(rehearse):
    done = rehearse(hungry, seeds=4, trials_per_gpu=2)
    assert done.statuses == ["finished", "failed", "finished", "finished"]
    assert done.study.trials[1].error.startswith("Out of GPU memory.")
    first = [(each["epoch"], each["share"]) for each in done.seen if each["seed"] == 0]
    assert first == [(1, 0.5), (2, 0.5), (2, 1), (3, 1)]


def faulty(node, gpus, seen, path):
    def epochs_on(gpu):
        return sum((each["node"], each["gpu"]) == (node, gpu) for each in read(path))

    if seen["node"] == node and seen["gpu"] in gpus:
        # In step. If one ran ahead, the other would be offered only trials that avoid its node.
        wait_until(lambda: min(map(epochs_on, gpus)) >= epochs_on(seen["gpu"]))
        raise RuntimeError("fallen off the bus")

    # Good GPUs are slow, so the bad ones have every chance to take the whole queue.
    wait_until(lambda: all(epochs_on(gpu) >= 3 for gpu in gpus))
    if seen["node"] != node and gpus == ["0"]:
        wait_until(lambda: epochs_on("1") > 6)


@pytest.mark.parametrize("gpus", [["0"], ["0", "1"]], ids=["gpu", "node"])
def test_a_device_that_fails_every_trial_is_left_out(rehearse, nodes, gpus):
    done = rehearse(partial(faulty, nodes[1], gpus), seeds=20)
    assert done.statuses == ["finished"] * 20 and "GPU 0 of node" in done.said
    there = [each["gpu"] for each in done.seen if each["node"] == nodes[1]]
    assert there.count("0") == 3
    if gpus == ["0"]:
        assert there.count("1") > 6  # Its neighbour goes on working.


def bad_node(node, seen, path):
    if seen["node"] == node:
        raise RuntimeError("fallen off the bus")
    wait_until(lambda: seen["workers"] == 2)  # The first attempt must not get to its end.


def test_unconnected_workers_go_on_without_the_node_on_which_one_failed(
    rehearse, nodes, monkeypatch
):
    like_gans = Workers(range(1, 5), wanted=4, connected=False)
    monkeypatch.setattr(
        "orchestrator.trainers.detector.configuration.Workers", lambda *_: like_gans
    )
    done = rehearse(partial(bad_node, nodes[1]), seeds=1)
    assert done.statuses == ["finished"] and done.said.count("fallen off the bus") == 1
    assert {each["node"] for each in done.seen if each["workers"] == 2} == {nodes[0]}


def buggy(seeds, seen, path):
    if seen["seed"] in seeds:
        raise RuntimeError("my bug")


@pytest.mark.parametrize("broken", [range(2, 7), range(9)], ids=["some", "all"])
def test_trials_that_fail_everywhere_are_blamed_and_not_the_devices(rehearse, broken):
    done = rehearse(partial(buggy, broken), seeds=9)
    assert done.statuses == ["failed" if seed in broken else "finished" for seed in range(9)]
    assert "my bug" in done.study.trials[2].error
    assert max(sum(each["seed"] == seed for each in done.seen) for seed in broken) <= 3


def freeze_once(seen, path):
    if seen["epoch"] == 2 and len(read(path)) == 2:
        os.kill(os.getpid(), signal.SIGSTOP)


def test_a_frozen_worker_is_replaced(rehearse):
    done = rehearse(freeze_once, seeds=1, patience=0.5)
    assert done.statuses == ["finished"] and "Silent for" in done.said
    assert [each["epoch"] for each in done.seen] == [1, 2, 2, 3]


def die_once_in_each_epoch(seen, path):
    if sum(each["epoch"] == seen["epoch"] for each in read(path)) == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_trial_that_gains_ground_survives_any_number_of_deaths(rehearse):
    done = rehearse(die_once_in_each_epoch, seeds=1)
    assert done.statuses == ["finished"] and "another device" not in done.said
    assert [row["epoch"] for row in done.study.trials[0].history] == [1, 2, 3]


def test_gpus_that_another_program_holds_are_not_waited_for(rehearse, nodes, tmp_path):
    group = ray.util.placement_group([{"GPU": 2}])
    ray.get(group.ready())
    taken = ray.util.placement_group_table(group)["bundles_to_node_id"][0]
    wait_until(lambda: ray.available_resources()["GPU"] == 2)
    quick = SMALL | {"seeds": 4, "resources.trials_per_gpu": 1}
    rehearsal = Rehearsal(tmp_path, {"quick": quick, "settings": DATA})
    rehearsal.run(partial(note, tmp_path / "seen", partial(buggy, [])), False)
    ray.util.remove_placement_group(group)
    assert {each["node"] for each in read(tmp_path / "seen")} == set(nodes) - {taken}


def test_spare_gpus_of_one_node_go_to_the_trials_that_are_left(rehearse, monkeypatch):
    monkeypatch.setattr("orchestrator.trainers.detector.configuration.PFLOP_PER_WORKER", 1e-12)
    done = rehearse(partial(buggy, []), seeds=2, workers="auto")
    assert done.statuses == ["finished"] * 2
    for seed in (0, 1):
        own = [each for each in done.seen if each["seed"] == seed]
        assert [each["workers"] for each in own] == [2] * 6
        assert len({each["node"] for each in own}) == 1 and len({each["gpu"] for each in own}) == 2


def nccl_fails(seen, path):
    if seen["workers"] > 1 and seen["epoch"] == 2:
        raise RuntimeError("NCCL error in: NCCLUtils.cpp\nncclSystemError: socket was closed")


def test_after_an_nccl_failure_a_trial_continues_on_one_gpu(rehearse):
    done = rehearse(nccl_fails, seeds=1, workers=2)
    assert done.statuses == ["finished"] and "socket was closed" in done.said
    assert [(each["epoch"], each["workers"]) for each in done.seen[-2:]] == [(2, 1), (3, 1)]


def test_pruned_trials_give_their_gpus_to_the_next_candidates(nodes, tmp_path):
    ranges = {"train.lr": {"low": 0.001, "high": 0.02}}
    search = {"trials": 16, "grace_epochs": 1, "finalists": 1, "space": ranges}
    quick = SMALL | {"seeds": 2, "resources.trials_per_gpu": 1}
    rehearsal = Rehearsal(tmp_path, {"quick": quick, "settings": DATA, "search": search})
    rehearsal.run(tracked=False)
    statuses = [trial.status for trial in rehearsal.study.trials if trial.stage == "search"]
    assert len(statuses) == 16 and set(statuses) == {"pruned", "finished"}
    assert statuses.count("pruned") > 4  # More than there are GPUs to keep.
    wait_until(lambda: ray.available_resources().get("GPU") == 4)
