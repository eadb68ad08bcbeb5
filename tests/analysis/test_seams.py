"""Verdicts and advice where two features meet: searches, lost seeds, counts and datasets."""

import re

import numpy as np
import pyarrow as pa
import pytest

from orchestrator.analysis import compare
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.held_out import held_out
from orchestrator.analysis.intervals import rounding_noise
from orchestrator.reporting.summary import summary_json
from orchestrator.study.record import Metric, Search

BASE = np.array([0.401, 0.412, 0.393, 0.405])
NOISE = np.array([0.006, -0.004, 0.003, -0.005])


@pytest.mark.parametrize("winner", ["first", "second", "third"])
def test_any_finalist_of_a_search_is_measured_on_the_test_split(make_study, winner):
    finalists = {
        name: BASE + NOISE + 0.05 * (name == winner) for name in ("first", "second", "third")
    }
    study = make_study({"base": BASE} | finalists, search=Search(objectives=["map50_95"]))
    for trial in (each for each in study.trials if each.variant in ("base", winner)):
        trial.metrics["test/map50_95"] = trial.metrics["map50_95"] / 2
    found = held_out(Findings(study))
    assert (found.source, found.difference) == ("test split", pytest.approx(0.025))


def test_the_seeds_to_go_on_with_make_up_for_those_that_were_lost(make_study):
    base = [*BASE, *[0.4] * 16]
    study = make_study({"base": base, "simam": [*BASE + 0.008 + NOISE, *["failed"] * 16]})
    for trial in study.trials:
        trial.seconds = 60
    whole = summary_json(make_study({"base": BASE, "simam": BASE + 0.008 + NOISE}))["settling"]
    summary = summary_json(study)
    assert summary["settling"]["trials"] == whole["trials"]
    assert int(re.search(r"--max-seeds (\d+)", summary["command"])[1]) == whole["seeds"] + 16


@pytest.mark.parametrize("examples", [37, 200, 360, 2500, 9999])
@pytest.mark.parametrize("unit", [1, 100])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_tie_in_counted_scores_is_no_proof(examples, unit, kind):
    right = examples * 4 // 5 + np.array([0, 3, 2, 5])
    scores = (right / examples * unit).astype(kind).astype(float)
    table = pa.table({"variant": ["a", "a", "b", "b"], "seed": [0, 1, 0, 1], "accuracy": scores})
    assert compare(table, "a", "accuracy")["verdict"].to_pylist() == ["unclear"]
    assert rounding_noise(scores) == pytest.approx(unit / examples / 6**0.5)


def test_scores_that_are_not_counted_have_next_to_no_floor():
    draw = np.random.default_rng(0)
    for size in (1e-6, 1e-3, 1, 50, 1e4):
        assert all(
            rounding_noise(size * draw.uniform(0.5, 1, 6)) < 1e-7 + 1e-5 * size for _ in range(20)
        )


def test_a_score_above_one_need_not_be_a_percentage(make_study):
    study = make_study({"base": BASE * 3, "other": (BASE + 10 * NOISE) * 3}, metric="score")
    study.metrics = [Metric(name="score", label="score", percent=False)]
    for trial in study.trials:
        trial.metrics = {"score": trial.metrics["map50_95"]}
    summary = summary_json(study)
    assert summary["margin"] == pytest.approx(0.02 * 3 * BASE.mean())
    assert not summary["comparisons"][0]["equivalent"]


def test_a_worse_variant_can_be_told_from_a_better_one(make_study):
    noisy = np.resize([0.03, -0.03, 0.02, -0.02], 20)
    base = np.resize(BASE, 20)
    poor = (BASE - 0.03 + NOISE / 10)[:3]
    study = make_study(
        {"base": base, "best": base + 0.03 + noisy, "poor": poor}, seeds=3, max_seeds=20
    )
    findings = Findings(study)
    assert [each.verdict for each in findings.comparisons] == ["better", "worse"]
    assert findings.contenders == []
