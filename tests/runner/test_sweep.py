"""The sweep command on real Ray and MLflow."""

import http.server
import ipaddress
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time

import onnx
import psutil
import pytest
import torch
from safetensors.torch import load_file

from nets.models.build import build
from nets.models.weights import load_model
from nets.training.muon import hidden_matrices
from orchestrator import export
from orchestrator.datasets import simulated

PLACES = """
factors:
  attention:
    none: {}
    neck-76: {model.attention: [{kind: simam, at: 76}]}
"""
# SGD at a low rate: AdamW turns a rounding error in a tiny gradient into a full step.
OPTIMIZERS = """
  train.warmup_min_batches: 0
factors:
  optimizer:
    sgd: {train.recipe: tiny, train.epochs: 2, train.lr: 1.0e-4, train.warmup_bias_lr: 1.0e-4,
          train.nominal_batch: 16}
    muon: {train.recipe: sprint, train.epochs: 1, train.lr: 1.0e-5}
"""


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
        assert run.data.metrics["views/map50"] == pytest.approx(float(row["views/map50"]))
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


def stamps(sweep):
    return {path: path.stat().st_mtime_ns for path in sweep.workspace.glob("trials/*/result.json")}


def test_a_repeat_trains_nothing(finished):
    before, runs = stamps(finished), len(finished.runs())
    (log := finished.workspace / "logs/small-demo-ray.log").unlink()
    assert json.loads(finished.run("--json")[0])["name"] == "small-demo"
    assert stamps(finished) == before and len(finished.runs()) == runs and not log.exists()
    assert len(finished.mlflow().search_model_versions()) == 1


@pytest.fixture(scope="module")
def plain(new_sweep):
    """On this machine and one worker, for other ways of running it to be compared with."""
    sweep = new_sweep(OPTIMIZERS)
    sweep.run("--seeds=1")
    return sweep


@pytest.mark.slow
@pytest.mark.engine
def test_more_seeds_train_only_those(plain):
    before = stamps(plain)
    plain.run("--seeds", "2", "--name", "other")
    assert len(stamps(plain)) == 4 and stamps(plain).items() > before.items()
    reused = {key for key, trial in plain.trials("other-demo").items() if trial["reused"]}
    assert reused == plain.trials().keys()


def listening(pid):
    driver, found = psutil.Process(pid), set()
    for process in [driver, *driver.children(recursive=True)]:
        try:
            sockets = process.net_connections("tcp")
        except psutil.Error:
            continue
        found |= {(process.pid, s.laddr.ip) for s in sockets if s.status == psutil.CONN_LISTEN}
    return {ip.removeprefix("::ffff:") for _, ip in found}


@pytest.fixture(scope="module")
def paired(new_sweep):
    if os.cpu_count() < 2:
        pytest.skip("needs two cores")
    sweep = new_sweep(OPTIMIZERS)
    process, sweep.addresses = sweep.start("--seeds=1", "--set=resources.workers=2"), set()
    while process.poll() is None and not sweep.workspace.joinpath("reports").exists():
        sweep.addresses |= listening(process.pid)
        time.sleep(0.5)
    output, errors = process.communicate()
    assert process.returncode == 0 and "2 workers" in output, output + errors
    return sweep


@pytest.mark.slow
@pytest.mark.engine
def test_two_workers_follow_one_with_muon(plain, paired):
    models = [load_model(sweep.weights("muon")).model for sweep in (plain, paired)]
    start, alone, together = (
        torch.cat([model.get_parameter(name).flatten() for name in sorted(hidden_matrices(model))])
        for model in (build(models[0].spec, 0), *models)
    )
    assert (together - alone).norm() < 0.1 * (alone - start).norm()


@pytest.mark.slow
@pytest.mark.engine
def test_two_workers_under_ray_train_equal_one_and_listen_on_loopback(plain, paired):
    assert paired.addresses and all(ipaddress.ip_address(ip).is_loopback for ip in paired.addresses)
    trials = [sweep.trials()["sgd", 0] for sweep in (plain, paired)]
    assert trials[0]["identity"] == trials[1]["identity"]
    losses = [[row["loss"] for row in trial["history"]] for trial in trials]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    alone, together = load_file(plain.weights("sgd")), load_file(paired.weights("sgd"))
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


@pytest.mark.slow
@pytest.mark.engine
def test_a_given_cluster_and_storage_give_the_local_results(new_sweep, plain, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    sweep, pipes = new_sweep(OPTIMIZERS), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    monkeypatch.setenv("RAY_TMPDIR", tempfile.mkdtemp())  # Short: it holds sockets.
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], text=True, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        options = ["--seeds", "1", "--address", address, "--storage", "shared"]
        assert "2 nodes" in sweep.run(*options)[0].splitlines()[0]
        weights = sweep.weights("muon")
        assert weights.read_bytes() == plain.weights("muon").read_bytes()

        # A larger test split is scored with the kept weights.
        before = sweep.trials()["sgd", 0]
        sweep.run(*options, "--set", "data.simulated.test=12")
    assert sweep.trials()["sgd", 0]["history"] == before["history"]
    assert len(json.loads(weights.with_name("result.json").read_text())["scores"]) > 3
    shutil.rmtree(os.environ["RAY_TMPDIR"])


MINE = """
import torch

class Block(torch.nn.Conv2d):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 3, padding=1)

def box_loss(predicted, target):
    return (predicted - target).abs().mean(1) / 16
"""


@pytest.mark.slow
def test_own_code_trains_on_two_nodes_that_lack_it_and_is_registered(
    new_sweep, monkeypatch, tmp_path
):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_TMPDIR", tempfile.mkdtemp())
    sweep, pipes = new_sweep(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (sweep.folder / "mine.py").write_text(MINE)
    keys = ["model.blocks=[{at: neck.p3, kind: 'mine:Block'}]", "loss.box=mine:box_loss"]
    options = [f"--set={key}" for key in (*keys, "resources.workers=2")]
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], text=True, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        output, _ = sweep.run("--seeds=1", "--address", address, "--storage", "shared", *options)
    shutil.rmtree(os.environ["RAY_TMPDIR"])
    assert "2 nodes" in output and "2 workers" in output

    (sweep.folder / "mine.py").unlink()
    monkeypatch.chdir(tmp_path)
    export.main(["models:/small-demo@champion", "--out=m.onnx", f"--workspace={sweep.workspace}"])
    assert any("neck.p3.layer" in each.name for each in onnx.load("m.onnx").graph.initializer)


def test_an_impossible_metric_or_a_web_port_is_refused_before_training(new_sweep):
    assert "map_large" in new_sweep("metric: map_large").run(code=2)[1]
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        _, errors = new_sweep().run("--address", f"127.0.0.1:{server.server_port}", code=2)
    assert "6379" in errors
