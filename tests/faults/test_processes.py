"""Stopped, killed and doubled processes, on real Ray, MLflow and training."""

import json
import os
import shutil
import signal

import psutil
import pytest

pytestmark = pytest.mark.slow


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.parametrize(
    "stop",
    [
        pytest.param(
            lambda pid: os.killpg(pid, signal.SIGINT), id="ctrl-c", marks=pytest.mark.engine
        ),
        pytest.param(lambda pid: os.kill(pid, signal.SIGTERM), id="term"),
    ],
)
def test_a_sweep_stops_cleanly_then_continues_and_replaces_a_killed_worker(
    sweep, undisturbed, stop
):
    sweep.close_gate()
    process = sweep.start(start_new_session=True)
    sweep.held()
    children = family(process)
    stop(process.pid)
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (130, "") and "continue" in output
    assert [each for each in psutil.wait_procs(children, 20)[1] if each.status() != "zombie"] == []
    assert {run.info.status for run in sweep.runs()} == {"KILLED"}
    (saved,) = json.loads((sweep.trial_folder() / "result.json").read_text())["history"]

    process = sweep.start()
    sweep.held()[0].kill()
    sweep.finish(process)
    assert (
        sweep.trials()["baseline", 0]["history"][0] == saved
    )  # Its timing too: it was not redone.
    assert sweep.outcome() == undisturbed


@pytest.mark.engine
def test_a_killed_worker_then_a_killed_driver_and_a_half_written_checkpoint(sweep, undisturbed):
    sweep.close_gate()
    process = sweep.start()
    sweep.held()[0].kill()
    sweep.held()
    assert sweep.epochs_trained() == 1.5 + 1.5  # The second worker began at epoch 2.
    sweep.wait_for(lambda: sweep.running_runs() == 2)

    children = family(process)
    process.kill()
    sweep.assert_ended(children)
    assert "Run the same command" in sweep.finish(process, code=-9)
    assert {run.info.status for run in sweep.runs()} == {"KILLED"}
    assert sweep.trials()["baseline", 0]["status"] == "pending"

    checkpoint = sweep.trial_folder() / "checkpoint.safetensors"
    half = checkpoint.read_bytes()[: checkpoint.stat().st_size // 2]
    for path in (checkpoint, checkpoint.with_name(f".partial-0-{checkpoint.name}")):
        path.write_bytes(half)
    sweep.run()
    assert sweep.epochs_trained() == 3 + 4  # From the checkpoint before the damaged one.
    assert sweep.outcome() == undisturbed


@pytest.mark.engine
def test_the_same_sweep_twice_is_refused_and_another_shares_the_work(sweep, undisturbed):
    sweep.close_gate()
    first = sweep.start()
    sweep.held()
    assert "already running" in sweep.run(code=2)[1]
    second = sweep.start("--name", "other")
    assert any("another process is training it" in line for line in second.stdout)
    children = family(first) + family(second)
    sweep.finish(first)
    sweep.finish(second)
    assert sweep.epochs_trained() == 5
    assert sweep.outcome() == sweep.outcome("other-demo") == undisturbed
    sweep.assert_ended(children)


def test_a_deleted_experiment_returns_and_a_deleted_trial_gets_a_new_run(sweep, undisturbed):
    sweep.close_gate()
    process = sweep.start()
    sweep.held()
    sweep.wait_for(lambda: sweep.running_runs() == 2)
    client = sweep.mlflow()
    client.delete_experiment(client.get_experiment_by_name("small-demo").experiment_id)
    sweep.finish(process)
    assert sweep.outcome() == undisturbed

    old = sweep.trials()["baseline", 0]["run_id"]
    shutil.rmtree(sweep.trial_folder())
    sweep.run()
    trial = sweep.trials()["baseline", 0]
    assert sweep.outcome() == undisturbed and trial["run_id"] != old
    assert client.get_run(old).data.tags["status"] == "superseded"
    seconds = [point.value for point in client.get_metric_history(trial["run_id"], "seconds")]
    assert seconds == [row["seconds"] for row in trial["history"]]


def test_running_out_of_gpu_memory_names_the_setting(sweep):
    (sweep.folder / "hungry").touch()
    sweep.run(code=1)
    assert "Lower train.micro_batch" in sweep.trials()["baseline", 0]["error"]
