"""A `command` study on three hosts, from a folder that only the laptop has."""

import csv
import json

import pytest

pytestmark = pytest.mark.slow

FILES = {
    "project/study.yaml": """
name: own
trainer: {kind: command, run: [./go.sh, "{config}", "{seed}", "{out}"]}
metric: score
settings: {config: low.yaml}
factors: {config: {low: {}, high: {config: high.yaml}}}
""",
    "project/go.sh": '#!/bin/sh\nexec python train.py "$@"\n',
    "project/train.py": """
import json, socket, sys, time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "common"))
from gains import GAIN

config, seed, out = sys.argv[1:]
time.sleep(8)  # So that every host has started before the first is free again.
Path(out, "host").write_text(socket.gethostname())
score = GAIN * int(Path(config).read_text()) + int(seed) / 100
row = {"score": score, "bytes": len(Path("large.bin").read_bytes())}
Path(out, "metrics.jsonl").write_text(json.dumps(row))
""",
    "project/low.yaml": "1",
    "project/high.yaml": "2",
    "project/large.bin": "." * (11 << 20),
    "common/gains.py": "GAIN = 10\n",
}
SUBMIT = "python -m orchestrator.sweep project/study.yaml --cluster cluster.yaml"


def test_a_command_runs_on_hosts_that_lack_its_folder(lab):
    for name, text in FILES.items():
        (lab.laptop.home / name).parent.mkdir(exist_ok=True)
        (lab.laptop.home / name).write_text(text)
    (lab.laptop.home / "project/go.sh").chmod(0o755)

    def scores():
        with (lab.laptop.home / "runs/reports/own/results.csv").open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        assert {float(row["bytes"]) for row in rows} == {11 << 20}
        return sorted(float(row["score"]) for row in rows)

    output, _ = lab.laptop.run(SUBMIT)
    assert "3 nodes" in output and scores() == [10, 10.01, 10.02, 20, 20.01, 20.02]
    hosts = {path.read_text() for path in lab.shared.glob("checkpoints/trials/*/out/host")}
    assert hosts >= {worker.name for worker in lab.workers}
    assert not any(list(worker.home.rglob("gains.py")) for worker in lab.workers)

    lab.laptop.run(SUBMIT)
    trials = json.loads((lab.head.home / "runs/studies/own.json").read_text())["trials"]
    assert all(trial["reused"] for trial in trials)

    (lab.laptop.home / "common/gains.py").write_text("GAIN = 30\n")
    output, _ = lab.laptop.run(f"{SUBMIT} --seeds 1")
    assert "../common/gains.py has changed" in output and scores() == [30, 60]
