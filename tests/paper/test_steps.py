import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.steps import in_order, steps
from orchestrator.reporting.summary import summary_json

NOISE = np.random.default_rng(1).normal(0, 0.004, (4, 6))


def built_on(study):
    return {step.variant: step.before for step in steps(Findings(study))}


def test_rows_go_from_the_baseline_to_everything_and_each_adds_one_factor(crossed):
    study = crossed()
    assert [each.name for each in in_order(Findings(study))] == [
        *("none+ciou+elan", "simam+ciou+elan", "none+siou+elan", "none+ciou+c3"),
        *("simam+siou+elan", "simam+ciou+c3", "none+siou+c3", "simam+siou+c3"),
    ]
    summary = summary_json(study)
    found = {each["variant"]: each for each in summary["steps"]}
    for name, before, gain, verdict in [
        ("simam+siou+elan", "simam+ciou+elan", 0.05, "better"),
        ("simam+siou+c3", "simam+siou+elan", -0.03, "worse"),
    ]:
        assert (found[name]["before"], found[name]["verdict"]) == (before, verdict)
        assert found[name]["low"] < gain < found[name]["high"] < gain + 0.01
    first = next(each for each in summary["comparisons"] if each["variant"] == "simam+ciou+elan")
    assert found["simam+ciou+elan"]["low"] == first["low"]


def test_a_single_step_has_students_interval(make_study):
    scores = dict(
        zip(["base", "+A", "+A+B"], 0.5 + NOISE + [[0], [0.02], [0.03], [0]], strict=False)
    )
    *_, last = steps(Findings(make_study(scores)))
    expected = stats.ttest_rel(scores["+A+B"], scores["+A"]).confidence_interval()
    assert (last.before, last.pairs) == ("+A", 6)
    assert (last.low, last.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([{"a": 0, "b": 0}, {"a": 1, "b": 0}, {"a": 0, "b": 1}, {"a": 1, "b": 1}], "wwx"),
        ([{"at": []}, {"at": [1]}, {"at": [1, 2]}, {"at": [1, 2, 3]}], "wxy"),
        ([{"width": 1}, {"width": 2}, {"width": 4}, {"width": 8.5}], "wxy"),
        ([{"lr": 2}, {"lr": 1}, {"lr": 3}, {"lr": 4}], ""),
        ([{"at": []}, {"at": [1]}, {"at": [2]}, {"at": [3]}], ""),
    ],
)
def test_one_factors_levels_are_steps_only_where_they_add_up(make_study, settings, expected):
    study = make_study(dict(zip("wxyz", 0.5 + NOISE, strict=True)))
    for variant, own in zip(study.variants, settings, strict=True):
        variant.settings = own
    assert built_on(study) == dict(zip("xyz", expected, strict=False))


def test_a_step_says_when_it_rests_on_survivors(make_study):
    scores = {"base": [0.5, 0.51, 0.52], "A": [0.53, "failed", 0.56], "A+B": [0.57, 0.58, 0.61]}
    *_, last = steps(Findings(make_study(scores)))
    assert (last.pairs, last.survivors, last.difference) == (2, True, pytest.approx(0.045))
