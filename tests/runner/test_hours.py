"""`--hours`. The decisions are tested on records, and the whole command on Ray."""

import csv
import io
import json
import os
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import psutil
import pytest

import orchestrator
from orchestrator.analysis.findings import Findings
from orchestrator.runner.deadline import Deadline, balance
from orchestrator.runner.progress import Work
from orchestrator.study.plan import Overrides
from orchestrator.study.record import Study, Trial, Variant
from orchestrator.trainers import read_plan

NAMES = ("base", "a", "b")


def record(scores, **fields):
    """`scores` are by variant and seed, and None is a trial that was stopped half way."""
    trials = [
        Trial(identity=f"{name}{seed}", variant=name, seed=seed, seconds=100 * (score is not None))
        for name in scores
        for seed, score in enumerate(scores[name])
    ]
    for trial in trials:
        trial.history = [{"epoch": 1}]
        if (score := scores[trial.variant][trial.seed]) is not None:
            trial.status, trial.metrics = "finished", {"map50": score}
    variants = [Variant(name=n, levels={}, settings={}, initialisation="", cost={}) for n in scores]
    texts = ("name", "question", "command", "dataset", "dataset_digest", "validation_digest")
    given = dict.fromkeys((*texts, "code_version"), "") | {"seeds": 3, "max_seeds": 1000} | fields
    return Study(metric="map50", baseline="base", variants=variants, trials=trials, **given)


def test_wherever_time_runs_out_the_variants_in_play_have_the_same_seeds():
    draw = np.random.default_rng(0)
    for _ in range(60):
        scores = {name: draw.normal(0.5, 0.02, draw.integers(0, 9)).tolist() for name in NAMES}
        for own in scores.values():
            own.insert(draw.integers(len(own) // 2, len(own) + 1), None)
        balance(study := record(scores))
        findings, whole = Findings(study), min(own.index(None) for own in scores.values())
        in_play = [s for s in findings.standings[1:] if not s.comparison.settled]
        assert study.out_of_time and not findings.waiting
        assert len({len(s.trials) for s in [findings.baseline, *in_play]}) == 1
        assert len(findings.baseline.trials) >= whole
        assert all(set(s.counts) <= {"finished"} for s in findings.standings)


def test_a_settled_variant_holds_no_other_back():
    base, near = [0.5, 0.52, 0.48, 0.51, 0.5, 0.49], [0.53, 0.49, 0.5, 0.48, 0.52]
    balance(study := record({"base": base, "poor": [0.1, 0.121, 0.079], "near": near}))
    kept = Counter(trial.variant for trial in study.trials if trial.stage == "compare")
    assert kept == {"base": 5, "poor": 3, "near": 5}


def test_a_seed_trained_ahead_stays_spare_when_time_runs_out():
    base, near = [0.5, 0.52, 0.48, 0.51, 0.5, 0.49], [0.53, 0.49, 0.5, 0.48, 0.52]
    balance(study := record({"base": base, "poor": [0.1, 0.121, 0.079, 0.2], "near": near}))
    assert study.out_of_time
    assert [t.seed for t in study.counted if t.variant == "poor"] == [0, 1, 2]


def test_a_finished_study_is_not_out_of_time():
    balance(study := record({"base": [0.5, 0.52, 0.48, None], "poor": [0.1, 0.121, 0.079]}))
    assert not study.out_of_time and study.trials[3].stage == "spare"


@pytest.mark.parametrize(("at_once", "needed"), [(1, 300), (2, 200), (3, 100)])
def test_a_seed_is_begun_only_if_every_variant_can_have_it(at_once, needed):
    scores = {"base": [0.5, 0.52, 0.48, None], "a": [0.53, 0.49, 0.5], "b": [0.47, 0.5, 0.53]}
    study = record(scores, at_once=at_once)
    asked = [Work(None, trial=study.trials[3])]
    fits = [Deadline(0, time.time() + needed + by).fits_seed(study, 3, asked) for by in (-9, 9)]
    assert fits == [False, True]


@pytest.mark.parametrize(
    ("whole", "kept"), [(20_000, 4000), (5000, 1800), (3000, 1500), (2000, 1200)]
)
def test_a_search_leaves_the_finalists_their_share_of_the_time(whole, kept):
    study = record({"base": [0.5]})
    ends = [time.time() + kept + 100 + by for by in (-9, 9)]
    assert [Deadline(end - whole, end).fits_candidate(study, 3) for end in ends] == [False, True]


@pytest.mark.parametrize(
    ("file", "given", "expected"),
    [
        ({}, {"hours": 1}, (3, 1000)),
        ({"seeds": 1}, {"hours": 1}, (2, 1000)),
        ({"max_seeds": 9}, {"hours": 1}, (3, 9)),
        ({}, {"hours": 1, "max_seeds": 3}, (3, None)),
        ({"max_seeds": 9}, {"seeds": 1}, (1, None)),
        ({"max_seeds": 9}, {"seeds": 12}, (12, None)),
        ({"factors": {}}, {"hours": 1}, (3, None)),
    ],
)
def test_the_limit_on_seeds(tmp_path, file, given, expected):
    factors = {"box": {"ciou": {}, "iou": {"loss.box": "iou"}}}
    plan = read_plan({"factors": factors} | file, Overrides(data=str(tmp_path), **given))
    assert (plan.seeds, plan.max_seeds) == expected


@pytest.mark.parametrize("given", [0, -1, float("nan"), float("inf"), "soon"])
def test_hours_are_a_number_above_zero(given):
    with pytest.raises(orchestrator.InputError, match="--hours"):
        orchestrator.run("placement", hours=given)


PROGRAM = """
import os, random, time

def main(trial):
    done, rate = trial.out / "done", trial.settings["rate"]
    (trial.out / "pid").write_text(str(os.getpid()))
    for epoch in range(len(done.read_text()) if done.exists() else 0, trial.settings["epochs"]):
        time.sleep(0.25)
        done.write_text("." * (epoch + 1))
        trial.report(epoch=epoch, loss=1 + rate)
    return {"loss": random.Random(f"{rate} {trial.seed}").gauss(1, 0.2)}
"""
STUDY = {
    "name": "timed",
    "trainer": {"kind": "function", "call": "program:main"},
    "metric": "loss",
    "direction": "min",
    "settings": {"rate": 0.1, "epochs": 4},
}
FACTORS = {"factors": {"rate": {"base": {}, "a": {"rate": 0.2}, "b": {"rate": 0.3}}}}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.py").write_text(PROGRAM)
    return lambda more: (tmp_path / "timed.yaml").write_text(json.dumps(STUDY | more))


def hours(seconds):
    """More on a busy machine, where Ray may take a minute to start."""
    return seconds / 3600 * min(max(os.getloadavg()[0] / os.cpu_count(), 1), 4)


def sweep(*arguments):
    command = [sys.executable, "-m", "orchestrator.sweep", "timed.yaml", "--address=local"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return " ".join(done.stdout.split())


@pytest.mark.slow
@pytest.mark.engine
def test_the_time_goes_to_more_seeds_and_the_study_is_balanced(write, tmp_path):
    write(FACTORS | {"seeds": 2})
    said = sweep(f"--hours={hours(80)}")
    with (tmp_path / "runs/reports/timed/results.csv").open() as file:
        rows = Counter((row["variant"], row["status"]) for row in csv.DictReader(file))
    (seeds,) = set(rows.values())
    assert set(rows) == {(name, "finished") for name in NAMES} and seeds > 2
    assert "provisional" not in said and "without a score" not in said
    assert f"allowed {seeds} seeds of each undecided variant" in said


@pytest.mark.slow
def test_when_no_seed_fits_it_says_so_and_keeps_the_work(write, tmp_path):
    write(FACTORS)
    said = sweep(f"--hours={hours(40)}", "--set=epochs=100000")
    assert "not even one seed of every variant" in said and "failed" not in said
    assert all(path.read_text() for path in tmp_path.glob("runs/trials/*/out/done"))
    pids = [path.read_text() for path in tmp_path.glob("runs/trials/*/out/pid")]
    assert pids and not any(psutil.pid_exists(int(pid)) for pid in pids)


@pytest.mark.slow
def test_a_search_leaves_time_for_its_finalists(write):
    space = {"rate": {"low": 0.11, "high": 0.9}}
    write({"search": {"trials": 5000, "finalists": 1, "space": space}})
    study = orchestrator.run("timed.yaml", hours=hours(60), address="local", output=io.StringIO())
    (found,) = study.comparisons.to_pylist()
    assert study.record.search.cut_short and found["pairs"] >= 2
