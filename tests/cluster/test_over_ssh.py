"""One cluster's life, from `ray up` to its end. The last tests take it apart, so order matters."""

import csv
import json
import os
import re
import shutil
import signal
from contextlib import contextmanager, suppress

import psutil
import pytest
from PIL import Image, ImageDraw

pytestmark = pytest.mark.slow

EPOCHS = 12
STUDY = f"""
name: ships
seeds: 1
settings:
  model.arch: yolov7-tiny
  model.width: 0.125
  model.attention: [{{kind: "gate:Gate", at: neck.p3}}]
  data.slices.harbour: lists/harbour.txt
  data.duplicates: keep
  train.recipe: short
  train.image_size: 64
  train.epochs: {EPOCHS}
  train.batch: 8
  train.micro_batch: 4
  train.validate_every: 6
  train.precision: fp32
  resources.workers: 2
"""
GATE = """
import torch
from gains import GAIN

class Gate(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()

    def forward(self, x):
        return x * GAIN
"""
SWEEP = "python -m orchestrator.sweep study/ships.yaml --data /srv/shared/ships"
SUBMIT = f"{SWEEP} --cluster cluster.yaml"
SECRET = "hush $HOME; hush"
CLUSTER = "python -m orchestrator.cluster"
GET = (
    "python -c 'import sys, requests; r = requests.get(sys.argv[1]); print(r.status_code, r.text)'"
)


@pytest.fixture(scope="module", autouse=True)
def study(lab):
    """The dataset is on the shared disk. All else is on the laptop alone."""
    for split, count in (("train", 16), ("val", 4)):
        images, labels = (lab.shared / "ships" / kind / split for kind in ("images", "labels"))
        images.mkdir(parents=True), labels.mkdir(parents=True)
        for index in range(count):
            image, left = Image.new("RGB", (64, 64), (count, index, 40)), 4 + 2 * index
            ImageDraw.Draw(image).rectangle([left, 20, left + 16, 36], fill="white")
            image.save(images / f"{split}{index}.png")
            (labels / f"{split}{index}.txt").write_text(f"0 {(left + 8) / 64} 0.4375 0.25 0.25\n")
    (lab.shared / "ships/classes.txt").write_text("ship\n")
    home = lab.laptop.home
    (home / "study/lists").mkdir(parents=True)
    (home / "study/ships.yaml").write_text(STUDY)
    (home / "study/lists/harbour.txt").write_text("val0.png\nval1.png\n")
    (home / "gate.py").write_text(GATE)
    (home / "gains.py").write_text("GAIN = 0.5\n")


def training(lab):
    return [n for n in lab.nodes if any("ray::RayTrainWorker" in line for line in n.processes())]


def results(lab, name):
    path = lab.laptop.home / "runs/reports" / name / "results.csv"
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def checkpointed(lab, storage):
    """The epochs that are safe in the storage."""
    files = (lab.shared / storage).glob("trials/*/result.json")
    return sum(len(json.loads(file.read_text())["history"]) for file in files)


def holders(lab, secret):
    """For each process that was given `secret`, its command line and those of its parents."""
    lines = []
    for process in (p for node in lab.nodes for p in node.init.children(recursive=True)):
        with suppress(psutil.Error):
            if secret in str([process.cmdline(), process.environ()]):
                lines.append(str([each.cmdline() for each in (process, *process.parents())]))
    return lines


def until(lab, process, condition):
    lab.wait_for(lambda: process.poll() is not None or condition())
    assert process.poll() is None, process.communicate()


@contextmanager
def unmounted(host, folder):
    host.run(f"mkdir -p {folder} && mount -t tmpfs none {folder}")
    try:
        yield
    finally:
        host.run(f"umount {folder}")


@pytest.fixture(scope="module")
def first(lab):
    """Submitted as soon as `ray up` returns. The laptop then loses its connection."""
    submission = lab.laptop.start(SUBMIT)
    until(lab, submission, lambda: len(training(lab)) == 2)
    os.killpg(submission.pid, signal.SIGKILL)
    submission.communicate()
    output, errors = lab.laptop.run(f"{CLUSTER} follow ships")
    (weights,) = lab.head.home.glob("runs/trials/*/weights.safetensors")
    return {"output": output, "errors": errors, "weights": weights.read_bytes()}


def test_a_trial_on_two_hosts_outlives_the_connection_and_reports_back(lab, first):
    assert f"{lab.head.address}:6379, 3 nodes: 3 CPU cores" in first["output"].splitlines()[0]
    (row,) = results(lab, "ships")
    assert row["status"] == "finished" and any("harbour" in column for column in row)
    assert SUBMIT in (lab.laptop.home / "runs/reports/ships/report.html").read_text()
    assert checkpointed(lab, "checkpoints") == EPOCHS
    assert lab.laptop.run(f"{CLUSTER} status")[0] == "ships: exit code 0; 1 finished\n"


def test_mlflow_is_forwarded_and_nothing_else_is_open(lab, first):
    tunnel = lab.laptop.start("python -m orchestrator.ui --cluster cluster.yaml --port 0")
    address = re.search(r"http://127\.0\.0\.1:\d+", tunnel.stdout.readline())[0]
    champion = "api/2.0/mlflow/registered-models/alias?name=ships&alias=champion"
    assert lab.laptop.run(f"{GET} '{address}/{champion}'")[0].startswith("200")
    os.killpg(tunnel.pid, signal.SIGINT)
    assert "ships: " in tunnel.stdout.read()
    tunnel.communicate()

    listening = lab.head.run("ss -Hltn '( sport = 5000 or sport = 8265 )'")[0].splitlines()
    assert sorted(line.split()[3] for line in listening) == ["127.0.0.1:5000", "127.0.0.1:8265"]
    assert lab.head.run(f"{GET} http://127.0.0.1:8265/api/jobs/")[0].startswith("401")


def test_a_node_without_the_data_is_named(lab, first):
    with unmounted(lab.workers[1], "/srv/shared/ships/images"):
        _, errors = lab.laptop.run(f"{SUBMIT} --name blind", code=2)
    assert f"Node {lab.workers[1].address} cannot read /srv/shared/ships/images/" in errors
    assert "Also failing" not in errors and "Traceback" not in errors


def test_typed_on_the_head_a_sweep_checks_the_clusters_storage(lab, first):
    typed = "python -m orchestrator.sweep loss --set data.simulated.train=8 --dry-run"
    with unmounted(lab.workers[0], "/srv/shared/checkpoints"):
        output, errors = lab.head.run(typed, code=2)
    assert "3 nodes" in output.splitlines()[0]
    assert f"Node {lab.workers[0].address} does not see" in errors and "metadata.storage" in errors


@pytest.mark.parametrize("where", ["laptop", "two"])
def test_differing_code_is_refused(lab, first, where):
    host = next(host for host in lab.hosts if host.name == where)
    file = host.home / ("" if where == "laptop" else ".orchestrator/source") / "nets/numerics.py"
    original = file.read_text()
    file.write_text(f"{original}# edited\n")
    try:
        _, errors = lab.laptop.run(f"{SUBMIT} --dry-run", code=2)
    finally:
        file.write_text(original)
    named = "the head" if where == "laptop" else f"Node {host.address}"
    assert f"{named} has a different nets/numerics.py" in errors and "ray up" in errors


def test_a_sweep_is_stopped_continued_and_survives_losing_a_host(lab, first):
    shutil.rmtree(lab.head.home / "runs/trials")  # So that the same trial is trained again.
    stores = {path: path.stat().st_mtime for n in lab.nodes for path in n.home.rglob("*-64.arrow")}
    command = f"{SUBMIT} --name again --storage /srv/shared/again --json"
    tracking = f"MLFLOW_TRACKING_URI=http://{lab.head.address}:9 MLFLOW_TRACKING_TOKEN='{SECRET}'"
    submission = lab.laptop.start(f"{tracking} {command}")
    until(lab, submission, lambda: training(lab))
    assert holders(lab, SECRET) and all("orchestrator.sweep" in c for c in holders(lab, SECRET))
    assert "again: running" in lab.laptop.run(f"{CLUSTER} status")[0]
    assert "other options" in lab.laptop.run(f"{command} --seeds 2", code=2)[1]
    lab.laptop.run(f"{CLUSTER} stop again")
    assert "Stopped" in submission.communicate()[1]
    assert submission.returncode == 130
    lab.head.run(f"! grep -rlsF '{SECRET}' /dev/shm /tmp ~/runs")
    lab.wait_for(lambda: not training(lab))

    before, submission = checkpointed(lab, "again"), lab.laptop.start(command)
    until(lab, submission, lambda: checkpointed(lab, "again") > before)
    next(host for host in training(lab) if host in lab.workers).pull_the_plug()
    assert checkpointed(lab, "again") < EPOCHS
    output, errors = submission.communicate(timeout=1200)
    assert submission.returncode == 0, errors
    assert json.loads(output) and results(lab, "again")[0]["status"] == "finished"
    (weights,) = lab.head.home.glob("runs/trials/*/weights.safetensors")
    assert weights.read_bytes() == first["weights"]
    assert len(stores) >= 4 and all(path.stat().st_mtime == at for path, at in stores.items())


def test_a_missing_node_is_named_and_down_stops_the_rest(lab, first):
    if all(worker.on for worker in lab.workers):
        pytest.skip("needs the host that the test before it loses")
    (lost,) = (worker for worker in lab.workers if not worker.on)
    _, errors = lab.laptop.run(f"{SUBMIT} --name late --wait 0", code=2)
    assert f"2 of 3 nodes have joined. Missing: {lost.address}" in errors

    output, _ = lab.laptop.run(f"{CLUSTER} down", code=1)
    assert f"{lost.address}: could not be stopped" in output and output.count(": stopped") == 2
    ours = re.compile("python|ray")
    lab.wait_for(lambda: not any(ours.search(p) for n in lab.nodes for p in n.processes()), 60)

    assert "ships: exit code 0" in lab.laptop.run(f"{CLUSTER} status")[0]
    assert "Ray does not answer" in lab.laptop.run(SUBMIT, code=2)[1]
    assert lab.laptop.run(f"{CLUSTER} follow ships") == (first["output"], first["errors"])


def test_nothing_outside_was_contacted_and_no_secret_was_written_down(lab, first):
    contacted = {line for n in lab.nodes for line in (n.disk / "contacts").read_text().split()}
    own = {"127.0.0.1", "127.0.1.1", "::1", "localhost", "0.0.0.0", "None"}
    own |= {name for host in lab.hosts for name in (host.name, host.address)}
    assert "127.0.0.1" in contacted and contacted <= own

    token = (lab.laptop.home / ".ray/auth_token").read_bytes().strip()
    folders = [
        *(host.home / "runs" for host in lab.hosts),
        *(n.disk / "tmp/ray" for n in lab.nodes),
    ]
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert token and files and not [file for file in files if token in file.read_bytes()]
