"""The sweep command on real Ray and MLflow."""

import http.server
import ipaddress
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest
import torch
from safetensors.torch import load_file

from nets.models.build import build
from nets.models.weights import load_model
from nets.training.muon import hidden_matrices
from orchestrator.datasets import simulated

PLACES = """
factors:
  attention:
    none: {}
    neck-76: {model.attention: [{kind: simam, at: 76}]}
"""
LONGER = ("--seeds", "1", "--set", "train.epochs=40")


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    return found


def wait_for_checkpoint(sweep, process):
    wait_for(lambda: list(sweep.workspace.glob("trials/*/result.json")), process)
    return psutil.Process(process.pid).children(recursive=True)


@pytest.fixture(scope="module")
def finished(new_sweep):
    sweep = new_sweep(PLACES)
    sweep.output, sweep.errors = sweep.run()
    return sweep


def test_it_says_where_it_runs_and_keeps_rays_noise_away(finished):
    first = finished.output.splitlines()[0]
    assert "simulated" in first and "this machine" in first
    assert "neck-76" in finished.output and "models:/small-demo@champion" in finished.output
    assert finished.errors == ""
    assert sorted(path.name for path in finished.folder.iterdir()) == ["runs", "small.yaml"]


def test_every_trial_is_a_row_and_a_child_run(finished):
    rows, client = finished.results(), finished.mlflow()
    assert {(row["variant"], row["seed"], row["status"]) for row in rows} == {
        (variant, seed, "finished") for variant in ("none", "neck-76") for seed in "01"
    }
    for row in rows:
        run = client.get_run(row["run_id"])
        assert run.info.status == "FINISHED"
        assert run.data.metrics["map50"] == pytest.approx(float(row["map50"]))
        assert "set/inshore/map50" in run.data.metrics
        assert [point.step for point in client.get_metric_history(row["run_id"], "loss")] == [
            1,
            2,
            3,
        ]
        assert "weights.safetensors" in {file.path for file in client.list_artifacts(row["run_id"])}
    parent = run.data.tags["mlflow.parentRunId"]
    assert {"report.html", "inputs"} <= {file.path for file in client.list_artifacts(parent)}
    assert len({finished.weights(*key).read_bytes() for key in finished.trials()}) == 4
    assert not list(finished.workspace.glob("trials/*/checkpoint*"))


def test_the_champion_predicts(finished, tmp_path):
    from PIL import Image

    Image.fromarray(simulated.render(f"{simulated.PREFIX}val/0")).save(tmp_path / "scene.png")
    command = [sys.executable, "-m", "orchestrator.predict", "models:/small-demo@champion"]
    options = ["--out", "boxes.json", "--confidence", "0.001", "--workspace", finished.workspace]
    subprocess.run([*command, "scene.png", *options], cwd=tmp_path, check=True)
    assert {box["image_id"] for box in json.loads((tmp_path / "boxes.json").read_text())} == {
        "scene"
    }


def test_a_repeat_trains_nothing_and_more_seeds_train_only_those(finished):
    def stamps():
        files = finished.workspace.glob("trials/*/result.json")
        return {path: path.stat().st_mtime_ns for path in files}

    before, runs = stamps(), len(finished.runs())
    (log := finished.workspace / "logs/small-demo-ray.log").unlink()
    assert json.loads(finished.run("--json")[0])["name"] == "small-demo"
    assert stamps() == before and len(finished.runs()) == runs and not log.exists()
    assert len(finished.mlflow().search_model_versions()) == 1

    finished.run("--seeds", "3", "--name", "other")
    assert len(stamps()) == 6 and stamps().items() > before.items()
    reused = {key for key, trial in finished.trials("other-demo").items() if trial["reused"]}
    assert reused == finished.trials().keys()


@pytest.fixture(scope="module")
def undisturbed(new_sweep):
    sweep = new_sweep()
    sweep.run(*LONGER)
    return sweep.weights().read_bytes()


@pytest.mark.parametrize(
    "stop",
    [
        pytest.param(lambda pid: os.killpg(pid, signal.SIGINT), id="ctrl-c"),
        pytest.param(lambda pid: os.kill(pid, signal.SIGTERM), id="term", marks=pytest.mark.slow),
    ],
)
def test_a_sweep_stops_cleanly_and_the_same_command_continues(new_sweep, undisturbed, stop):
    sweep = new_sweep()
    process = sweep.start(*LONGER, start_new_session=True)
    children = wait_for_checkpoint(sweep, process)
    stop(process.pid)
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (130, "") and "continue" in output
    assert [p for p in psutil.wait_procs(children, 20)[1] if p.status() != "zombie"] == []
    assert {run.info.status for run in sweep.runs()} == {"KILLED"}
    (result,) = sweep.workspace.glob("trials/*/result.json")
    saved = json.loads(result.read_text())["history"]
    assert 0 < len(saved) < 40

    sweep.run(*LONGER)
    trial = sweep.trials()["baseline", 0]
    assert trial["history"][: len(saved)] == saved  # Their timings too, so they were not redone.
    assert sweep.weights().read_bytes() == undisturbed
    steps = [point.step for point in sweep.mlflow().get_metric_history(trial["run_id"], "loss")]
    assert steps == list(range(1, 41))


def test_a_killed_worker_is_replaced_and_a_second_start_is_refused(new_sweep, undisturbed):
    sweep = new_sweep()
    process = sweep.start(*LONGER)
    children = wait_for_checkpoint(sweep, process)
    (worker,) = [child for child in children if "ImplicitFunc" in " ".join(child.cmdline())]
    worker.suspend()
    assert "already running" in sweep.run(*LONGER, code=2)[1]
    worker.kill()
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, output + errors
    assert sweep.weights().read_bytes() == undisturbed


def test_failures_are_rows_and_set_the_exit_code(new_sweep):
    sweep = new_sweep("""
factors:
  trouble:
    none: {}
    crashes: {model.attention: [{kind: "mine:Broken", at: 76}]}
    diverges: {train.lr: 1.0e+30}
""")
    (sweep.folder / "mine.py").write_text(
        "import torch\n"
        "class Broken(torch.nn.Identity):\n"
        "    def forward(self, x):\n"
        "        if self.training and len(x) == 4 or torch.is_inference_mode_enabled():\n"
        "            raise RuntimeError('my bug')\n"
        "        return x\n"
    )
    sweep.run("--seeds", "1", code=1)
    statuses = {row["variant"]: row["status"] for row in sweep.results()}
    assert statuses == {"none": "finished", "crashes": "failed", "diverges": "failed"}
    assert "my bug" in sweep.trials()["crashes", 0]["error"]
    assert "diverged" in sweep.trials()["diverges", 0]["error"]
    assert sorted(run.info.status for run in sweep.runs()).count("FAILED") == 2


def listening(pid):
    driver, found = psutil.Process(pid), set()
    for process in [driver, *driver.children(recursive=True)]:
        try:
            sockets = process.net_connections("tcp")
        except psutil.Error:
            continue
        found |= {(process.pid, s.laddr.ip) for s in sockets if s.status == psutil.CONN_LISTEN}
    return {ip.removeprefix("::ffff:") for _, ip in found}


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.engine
def test_two_workers_follow_one_with_muon(new_sweep):
    keys = ["train.recipe=sprint", "train.epochs=1", "train.lr=1e-5", "train.warmup_min_batches=0"]
    models = []
    for workers in (1, 2):
        sweep = new_sweep()
        sweep.run("--seeds=1", *(f"--set={key}" for key in [*keys, f"resources.workers={workers}"]))
        models.append(load_model(sweep.weights()).model)
    start, alone, together = (
        torch.cat([model.get_parameter(name).flatten() for name in sorted(hidden_matrices(model))])
        for model in (build(models[0].spec, 0), *models)
    )
    assert (together - alone).norm() < 0.1 * (alone - start).norm()


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_two_workers_under_ray_train_equal_one_and_listen_on_loopback(new_sweep):
    # SGD at a low rate: AdamW turns a rounding error in a tiny gradient into a full step.
    keys = ["train.recipe=tiny", "train.epochs=2", "train.warmup_min_batches=0", "train.lr=1e-4"]
    keys += ["train.warmup_bias_lr=1e-4", "train.nominal_batch=16"]
    options = ["--seeds", "1", *(f"--set={key}" for key in keys)]
    one, two = new_sweep(), new_sweep()
    one.run(*options)
    process, addresses = two.start(*options, "--set", "resources.workers=2"), set()
    while process.poll() is None and not two.workspace.joinpath("reports").exists():
        addresses |= listening(process.pid)
        time.sleep(0.2)
    output, errors = process.communicate()
    assert process.returncode == 0 and "2 workers" in output, output + errors
    assert addresses and all(ipaddress.ip_address(ip).is_loopback for ip in addresses)

    trials = [sweep.trials()["baseline", 0] for sweep in (one, two)]
    assert trials[0]["identity"] == trials[1]["identity"]
    losses = [[row["loss"] for row in trial["history"]] for trial in trials]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    alone, together = load_file(one.weights()), load_file(two.weights())
    learnt = [name for name in alone if name.endswith("bn.bias")]
    moved = torch.cat([alone[name] for name in learnt])  # These start at zero.
    assert (torch.cat([together[name] for name in learnt]) - moved).norm() < 0.01 * moved.norm()
    for name in alone:
        if "running_" not in name:
            torch.testing.assert_close(together[name], alone[name], atol=1e-5, rtol=1e-4)


TWO_NODES = """
import sys
from orchestrator.execution.offline import offline
from ray.cluster_utils import Cluster

with offline():
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def test_a_given_cluster_and_storage_give_the_local_results(new_sweep, finished, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    sweep, pipes = new_sweep(PLACES), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    monkeypatch.setenv("RAY_TMPDIR", tempfile.mkdtemp())  # Short: it holds sockets.
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], text=True, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        options = ["--seeds", "1", "--address", address, "--storage", "shared"]
        assert "2 nodes" in sweep.run(*options)[0].splitlines()[0]
        weights = sweep.weights("neck-76")
        assert weights.read_bytes() == finished.weights("neck-76").read_bytes()

        # A larger test split is scored with the kept weights.
        before = sweep.trials()["none", 0]
        sweep.run(*options, "--set", "data.simulated.test=12")
    assert sweep.trials()["none", 0]["history"] == before["history"]
    assert len(json.loads(weights.with_name("result.json").read_text())["scores"]) > 3
    shutil.rmtree(os.environ["RAY_TMPDIR"])


def test_an_impossible_metric_or_a_web_port_is_refused_before_training(new_sweep):
    assert "map_large" in new_sweep("metric: map_large").run(code=2)[1]
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        _, errors = new_sweep().run("--address", f"127.0.0.1:{server.server_port}", code=2)
    assert "6379" in errors
