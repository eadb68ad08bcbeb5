"""Verdicts and the champion go by the mean over views, and the standard score stays in sight."""

import pytest
from rich.console import Console

from orchestrator.analysis.findings import Findings
from orchestrator.reporting.page import opening
from orchestrator.reporting.paper.ablation import ablation
from orchestrator.reporting.paper.sheets import markdown
from orchestrator.reporting.summary import print_summary, summary_json
from orchestrator.study.record import Trial

STANDARD = {"none": [0.52, 0.50, 0.51], "gate": [0.47, 0.48, 0.49]}
STEADY = {"none": [0.401, 0.402, 0.403], "gate": [0.452, 0.454, 0.453]}


@pytest.fixture
def study(make_study):
    study = make_study(STANDARD, views=["one", "two"])
    for trial in study.trials:
        trial.metrics["views/map50_95"] = STEADY[trial.variant][trial.seed]
    return study


def test_the_mean_over_views_decides(study):
    searched = Trial(identity="s", variant="gate", seed=9, stage="search", status="finished")
    study.trials.append(searched.model_copy(update={"metrics": {"map50_95": 0.9}}))
    summary = summary_json(study)
    (found,) = summary["comparisons"]
    assert found["verdict"] == "better" and found["difference"] == pytest.approx(0.051)
    assert (summary["champion"]["variant"], summary["champion"]["seed"]) == ("gate", 2)
    assert (summary["metric"], summary["deciding_metric"]) == ("map50_95", "views/map50_95")
    assert [each["mean"] for each in summary["variants"]] == pytest.approx([0.51, 0.48])


def test_every_table_has_both_scores_and_says_which_is_compared(study):
    console, findings = Console(record=True, width=80), Findings(study)
    print_summary(study, console)
    for text in (console.export_text(), markdown(ablation(findings)), opening(findings)):
        assert "48.00" in text and "45.30" in text and "Δ 3-view" in text


def test_one_trial_without_views_puts_all_on_the_standard_score(study):
    del study.trials[0].metrics["views/map50_95"]
    summary = summary_json(study)
    assert summary["comparisons"][0]["difference"] == pytest.approx(-0.03)
    assert summary["champion"]["variant"] == "none" and summary["deciding_metric"] == "map50_95"
    assert any("standard score" in note for note in summary["notes"])


@pytest.mark.parametrize("name", ["backbone-12", "attention-at-p3-p4-p5"])
def test_the_terminal_breaks_no_name_at_80_columns(study, name):
    for each in (*study.variants, *study.trials):
        field = "name" if each in study.variants else "variant"
        setattr(each, field, getattr(each, field).replace("gate", name))
    print_summary(study, console := Console(record=True, width=80))
    assert any(line.startswith(f"{name}  ") for line in console.export_text().splitlines())
