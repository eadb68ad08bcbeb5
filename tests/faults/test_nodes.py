"""Lost nodes, with several real Ray nodes on this machine and real training."""

import psutil
import pytest

from benchmarks.scheduling import logical_cluster

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(monkeypatch):
    """A head that trains nothing, and two nodes of one core."""
    monkeypatch.setenv("RAY_health_check_period_ms", "1000")
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "10")
    with logical_cluster(1, cpus=0) as cluster:
        for _ in range(2):
            cluster.add_node(num_cpus=1, num_gpus=0, object_store_memory=80 << 20)
        yield cluster


def kill_node_of(worker, cluster):
    """With no goodbye, as when a machine loses power."""
    raylet = next(each for each in worker.parents() if each.name() == "raylet")
    (node,) = (
        node
        for node in cluster.worker_nodes
        if node.all_processes["raylet"][0].process.pid == raylet.pid
    )
    for process in [raylet, *raylet.children(recursive=True)]:
        process.kill()
    cluster.worker_nodes.remove(node)
    node.kill_all_processes(check_alive=False)


def test_a_killed_node_and_then_a_killed_head(sweep, undisturbed, cluster):
    sweep.close_gate()
    process = sweep.start("--address", cluster.address)
    kill_node_of(sweep.held()[0], cluster)
    workers = sweep.held()
    assert sweep.epochs_trained() == 1.5 + 1.5
    sweep.wait_for(lambda: sweep.running_runs() == 2)

    # The driver outlives the head's Ray here. Were it killed too, that is a killed driver.
    children = psutil.Process(process.pid).children(recursive=True)
    cluster.head_node.kill_all_processes(check_alive=False)
    sweep.assert_ended(workers + children)
    output, errors = process.communicate(timeout=120)
    assert process.returncode and "the same command" in errors, output + errors
    assert "Traceback" not in errors
    assert "RUNNING" not in {run.info.status for run in sweep.runs()}

    sweep.open_gate()
    sweep.run()
    assert sweep.epochs_trained() == 3 + 3
    assert sweep.outcome() == undisturbed


def test_a_trial_on_two_nodes_goes_on_with_the_one_that_is_left(sweep, undisturbed, cluster):
    sweep.close_gate(workers=2)
    process = sweep.start("--address", cluster.address, "--set", "resources.workers=2")
    workers = sweep.held(workers=2)
    kill_node_of(workers[0], cluster)
    said = sweep.finish(process)
    assert "is gone" in said and "room for only 1 worker" in said
    assert sweep.epochs_trained() == 1.5 + 4
    sweep.assert_ended(workers)
    # Two workers add in another order than one, so this is equal only to rounding.
    for (_, loss), (_, expected) in zip(
        sweep.outcome()["points"]["loss"], undisturbed["points"]["loss"], strict=True
    ):
        assert loss == pytest.approx(expected, rel=1e-2)


def test_a_cluster_with_no_node_left_stops_the_sweep(sweep, cluster):
    cluster.remove_node(next(iter(cluster.worker_nodes)))
    sweep.close_gate()
    process = sweep.start("--address", cluster.address, "--set", "resources.patience=1")
    kill_node_of(sweep.held()[0], cluster)
    assert "no node to train on" in sweep.finish(process, code=2)
    assert "RUNNING" not in {run.info.status for run in sweep.runs()}
