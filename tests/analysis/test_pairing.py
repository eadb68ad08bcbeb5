"""Every difference in a report rests on the seeds of its verdict."""

import re

import numpy as np
import pytest

from orchestrator.analysis.findings import Findings, champion
from orchestrator.reporting import costs, figures
from orchestrator.reporting.files import write_report
from orchestrator.reporting.summary import summary_json
from orchestrator.storage.files import TrialFiles
from orchestrator.workspace import Workspace

COPIES = ("class/ship/map50_95", "class/pier/map50_95", "set/inshore/map50_95", "test/map50_95")


def with_copies(study):
    """Classes, slices, the test split and the last epoch all repeat the validation score."""
    for trial in study.trials:
        if score := trial.metrics.get("map50_95"):
            trial.metrics |= dict.fromkeys(COPIES, score)
            trial.history = [{"epoch": n, "loss": 1, "map50_95": score * n / 2} for n in (1, 2)]
    return study


@pytest.mark.parametrize("seed", range(20))
def test_one_comparison_shows_one_difference(make_study, tmp_path, seed):
    draw = np.random.default_rng(seed)
    luck = draw.uniform(0.2, 0.6, 6)
    results = {
        name: [
            "failed" if index > 1 and draw.random() < 0.3 else score + draw.normal(gain, 0.003)
            for index, score in enumerate(luck)
        ]
        for name, gain in {"base": 0, "new": 0.05}.items()
    }
    # With adaptive seeds, the verdict may rest on an earlier round than the last.
    study = with_copies(make_study(results, seeds=3, max_seeds=6 if seed % 2 else None))
    findings = Findings(study)
    expected = 100 * findings.comparisons[0].difference

    html = (write_report(study, Workspace(tmp_path)) / "report.html").read_text(encoding="utf-8")
    shown = re.findall(r"<(?:td[^>]*|small)>([+-]\d+\.\d\d)[ <]", html)
    # The differences, the test split, and the classes and the slice in a plot and in tables.
    assert shown == [f"{expected:+.2f}"] * 8
    scores = re.search(r"the best variant, new [^(]+\(([\d.]+) against ([\d.]+)", html)
    if findings.best.name == "new":
        assert float(scores[1]) - float(scores[2]) == pytest.approx(expected, abs=0.011)
    base, new = figures.learning_curves(findings)[0].series
    assert np.subtract(new.y, base.y) == pytest.approx([expected / 2, expected])
    study.variants[1].cost["parameters"] *= 2
    base, new, *_ = costs.cost_exhibits(findings)[0].series
    assert new.y[0] - base.y[0] == pytest.approx(expected)


def test_a_seed_that_the_baseline_lacks_makes_no_champion(make_study):
    study = make_study({"base": [0.3, "failed", 0.32], "lucky": [0.29, 0.9, 0.31]})
    assert champion(study).variant == "base"


def test_a_curve_keeps_to_the_epochs_that_all_its_seeds_validated(make_study):
    study = make_study({"base": [0.2, 0.6]})
    for trial, epochs in zip(study.trials, [(1, 2, 3, 4), (2, 4)], strict=True):
        trial.history = [{"epoch": n, "loss": 1} for n in range(1, 5)]
        for epoch in epochs:
            trial.history[epoch - 1] |= trial.metrics
    findings = Findings(study)
    scores, losses = (chart.series[0] for chart in figures.learning_curves(findings))
    assert (scores.x, scores.y, losses.x) == ([2, 4], [40, 40], [1, 2, 3, 4])


def test_damaged_extras_are_said_and_cost_no_verdict(make_study, tmp_path):
    study = make_study({"base": [0.3, 0.35, 0.33], "new": [0.4, 0.451, 0.432]})
    for trial in study.trials:
        files = TrialFiles.of(Workspace(tmp_path), trial.identity)
        files.folder.mkdir(parents=True)
        files.matches.write_text("cut short")
    html = (write_report(study, Workspace(tmp_path)) / "report.html").read_text(encoding="utf-8")
    assert "new is better than the baseline" in html
    assert "validation images could not be made" in html
    assert "validation images could not be made" in summary_json(study)["notes"][0]
