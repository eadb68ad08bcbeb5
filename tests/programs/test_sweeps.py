"""Programs under the real engine: Ray, Optuna and MLflow."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from mlflow import MlflowClient

from orchestrator.release import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.engine]

LEARNER = """
    rate, style = float(ARGUMENTS[0]), ARGUMENTS[1]
    with open(ARGUMENTS[2], "a") as starts:
        print(rate, SEED, file=starts)
    for epoch in range(9):
        time.sleep(0.25 * (SEED > 100))
        report(error=rate + 1 / (epoch + 1), **({"epoch": epoch} if style == "from 0" else {}))
"""


@pytest.mark.parametrize("style", ["from 0", "no epochs"])
def test_halving_stops_losers_and_never_starts_a_program_twice(folder, tmp_path, style):
    folder.script(LEARNER)
    starts = tmp_path / "starts.txt"
    folder.study(
        "{rate}",
        style,
        str(starts),
        metric="error",
        direction="min",
        seeds=2,
        settings={"rate": 2.0} | ({"epochs": 9} if style == "from 0" else {}),
        search={"trials": 9, "finalists": 1, "space": {"rate": {"low": 0.0, "high": 1.0}}},
    )
    study, _ = folder.sweep()
    rates = {variant.name: variant.settings["rate"] for variant in study.variants}
    searched = sorted(
        (t for t in study.trials if t.stage == "search"), key=lambda t: rates[t.variant]
    )
    pruned = [trial for trial in searched if trial.status == "pruned"]
    assert len(searched) == 9 and searched[0].status == "finished" and len(pruned) >= 3
    assert any(len(trial.history) < 9 for trial in pruned)
    assert searched[0].variant in {t.variant for t in study.trials if t.stage == "compare"}
    lines = starts.read_text()
    assert set(Counter(lines.splitlines()).values()) == {1}

    again, _ = folder.sweep()
    assert starts.read_text() == lines
    assert {t.identity: t.status for t in again.trials} == {
        t.identity: t.status for t in study.trials
    }


FAULTS = """
    fault = ARGUMENTS[0] if os.environ.get("BROKEN") else "mended"
    print("working on", fault)
    with open(ARGUMENTS[1], "a") as starts:
        print(ARGUMENTS[0], file=starts)
    report(epoch=1, score=0.5)
    if fault == "exit":
        sys.exit("the disk is on fire")
    if fault == "hang":
        time.sleep(600)
    report(epoch=2, score=float("nan") if fault == "nan" else 0.75, status=7)
"""


def test_failures_are_rows_with_logs_and_are_tried_again_only_by_the_next_sweep(
    folder, tmp_path, monkeypatch
):
    folder.script(FAULTS)
    starts, names = tmp_path / "starts.txt", ["none", "exit", "hang", "nan"]
    levels = {name: {"fault": name} for name in names}
    settings = {"resources.patience": 0.1}
    folder.study("{fault}", str(starts), seeds=1, settings=settings, factors={"fault": levels})
    monkeypatch.setenv("BROKEN", "1")
    study, said = folder.sweep()
    errors = {trial.variant: trial.error for trial in study.trials}
    assert not errors["none"] and "hung" in errors["hang"] and "not finite" in errors["nan"]
    assert "code 1" in errors["exit"] and "working on exit | the disk is on fire" in said
    assert sorted(starts.read_text().split()) == sorted(names)

    header = (folder.workspace.report("study") / "results.csv").read_text().splitlines()[0]
    assert {"status", "metric/status"} <= set(header.split(","))

    client = MlflowClient(f"sqlite:///{folder.workspace.mlflow_database}")
    runs = {trial.variant: trial.run_id for trial in study.trials}
    assert "on fire" in Path(client.download_artifacts(runs["exit"], "output.log")).read_text()
    assert "code.zip" in [file.path for file in client.list_artifacts(runs["none"])]
    assert [m.value for m in client.get_metric_history(runs["none"], "score")] == [0.5, 0.75]

    monkeypatch.delenv("BROKEN")
    study, _ = folder.sweep()
    assert sorted(starts.read_text().split()[4:]) == ["exit", "hang"]
    assert [trial.variant for trial in study.trials if trial.status == "failed"] == ["nan"]


PAGE = (ROOT / "docs/trainers.md").read_text()


@pytest.mark.parametrize("command", re.findall(r"(?m)^python .*examples/classifier/.*", PAGE))
def test_the_examples_run_as_the_docs_print_them(tmp_path, command):
    shutil.copytree(ROOT / "examples/classifier", tmp_path / "examples/classifier")
    words = [sys.executable, *shlex.split(command)[1:], "--address", "local"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (report,) = tmp_path.glob("runs/reports/*")
    with (report / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["status"] for row in rows} == {"finished"} and {"accuracy", "loss"} <= rows[
        0
    ].keys()
    assert json.loads((report / "summary.json").read_text())["champion"]["variant"] == "wide"
    page = re.sub(
        r"(?s)<style.*?</style>|<svg.*?</svg>|<[^>]*>", "", (report / "report.html").read_text()
    )
    assert not re.search(r"mAP|GFLOP|[Ii]mages|[Dd]ataset", done.stdout + page)
