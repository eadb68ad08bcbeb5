import json

import numpy as np
import pytest

import orchestrator
from nets.errors import InputError
from orchestrator.analysis import compare
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.hindsight import view_of
from orchestrator.analysis.seeds import next_round
from orchestrator.analysis.steps import steps
from orchestrator.report import main
from orchestrator.reporting.paper.section import Paper
from orchestrator.study.record import Trial

OTHER = "simam+ciou+elan"


@pytest.fixture
def report(workspace, capsys):
    def run(*options, name="study"):
        main([name, "--workspace", str(workspace.root), "--json", *options])
        return json.loads(capsys.readouterr().out)

    return run


def test_another_baseline_and_metric_leave_the_study_and_its_report_alone(
    crossed, workspace, report
):
    crossed(margin=0.02).save(workspace)
    workspace.report("study").mkdir(parents=True)
    stored = workspace.study_file("study").read_bytes()
    found = report("--baseline", OTHER.upper(), "--metric", "mAP75")
    assert workspace.study_file("study").read_bytes() == stored
    assert not any(workspace.report("study").iterdir())
    folder = workspace.report(f"study.baseline-{OTHER}.metric-map75")
    assert found["report"] == str(folder)
    assert (found["baseline"], found["metric"], found["margin"]) == (OTHER, "map75", 0.01)
    assert found["champion"]["variant"] == "none+ciou+c3" and found["command"] is None
    expected = compare(orchestrator.load("study", workspace.root).results, OTHER, "map75")
    assert [each["low"] for each in found["comparisons"]] == expected["low"].to_pylist()
    for name in ("report.html", "table.md", "table.tex", "methods.md"):
        assert "chosen after the results were known" in (folder / name).read_text(), name
    same = orchestrator.load("study", workspace.root, baseline=OTHER, metric="map75")
    assert same.comparisons["low"] == expected["low"] and same.report.parent == folder


def test_options_that_change_nothing_give_the_study_itself(crossed):
    study = crossed()
    assert view_of(study, baseline=study.baseline, metric="map50_95") is study


def test_a_wider_margin_changes_verdicts_and_folder(crossed):
    view = view_of(crossed(), margin=0.2)
    assert view.report_name == "study.margin-0.2"
    assert all(each.equivalent for each in Findings(view).comparisons)


def test_a_classs_score_and_a_programs_own_metric_can_rank(make_study):
    study = make_study({"a": [0.5, 0.52, 0.51], "b": [0.6, 0.63, 0.61]}, views=["mirrored"])
    for trial in study.trials:
        score = trial.metrics["map50_95"]
        trial.metrics |= dict.fromkeys(["views/map50_95", "loss", "odd"], score)
        trial.metrics["class/a/b/map50"] = 1 - score
    study.declare(["loss", "odd"])
    assert Findings(view_of(study, metric="loss")).best.name == "a"
    odd = Findings(view_of(study, metric="odd", better="higher"))
    assert odd.best.name == "b"
    assert Paper(odd.study, {"": odd}).test_command.endswith("--metric odd --better higher --test")
    findings = Findings(view_of(study, metric="class/a/b/map50"))
    assert (findings.best.name, findings.label, findings.views) == ("a", "mAP50 (a/b)", "")
    with pytest.raises(InputError, match="does not tell whether higher or lower"):
        view_of(study, metric="odd")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "simam+ciou+elna"}, f"no variant .* '{OTHER}'".replace("+", r"\+")),
        ({"metric": "map57"}, "no metric 'map57'"),
        ({"metric": "test/map50_95"}, "would let the test split choose"),
        ({"metric": "map75", "better": "lower"}, "higher is better"),
        ({"margin": 2}, "a fraction"),
        ({"test": ["nobody"]}, "no variant 'nobody'"),
        ({"basline": OTHER}, "Did you mean 'baseline'"),
    ],
)
def test_bad_options_are_refused(tested, workspace, options, message):
    tested.save(workspace)
    with pytest.raises(InputError, match=message):
        orchestrator.load("study", workspace.root, **options)


def test_test_scores_come_on_request_and_choose_nothing(tested, workspace, report):
    tested.save(workspace)
    plain, asked = report(), report("--test", "simam+siou+c3")
    for key in ("champion", "comparisons", "held_out", "answer"):
        assert plain[key] == asked[key]

    def having(summary):
        return {each["name"] for each in summary["variants"] if "test/map50_95" in each["metrics"]}

    assert having(asked) - having(plain) == {"simam+siou+c3"} and len(having(plain)) == 2
    assert "Test mAP" not in (workspace.report("study") / "table.md").read_text()
    everything = orchestrator.load("study", workspace.root, test=True)
    assert everything.results["test/map50_95"].null_count == 0
    last = (everything.report.parent / "table.md").read_text().splitlines()[9]
    mean = Findings(everything.record).standings[-1].mean("test/map50_95")
    assert f"{100 * mean:.2f} ±" in last and mean == pytest.approx(0.36, abs=0.005)


def test_test_scores_are_refused_where_they_could_steer_or_do_not_exist(tested, crossed):
    earlier = tested.model_copy(update={"rerun": None}, deep=True)
    for trial in earlier.trials:
        trial.withheld = {}
    tested.trials[-1].status = "pending"
    for study, message in [
        (tested, "not finished"),
        (earlier, "sweep again"),
        (crossed(), "no test"),
    ]:
        with pytest.raises(InputError, match=message):
            view_of(study, test=True)


def test_several_datasets_take_the_options_together(tested, crossed, make_study, workspace):
    parts = {"ships": tested, "cells": crossed()}  # Only the first has a test split.
    for name, part in parts.items():
        part.name, part.part_of, part.dataset_count = f"study-{name}", "study", 2
        part.save(workspace)
    make_study({"a": []}, datasets={name: f"study-{name}" for name in parts}).save(workspace)
    whole = orchestrator.load("study", workspace.root, baseline=OTHER, test=True)
    assert whole.record.report_name == f"study.baseline-{OTHER}.test"
    assert whole.results["test/map50_95"].null_count == 40
    assert {own.record.baseline for own in whole.datasets.values()} == {OTHER}
    found = {name: Findings(own.record) for name, own in whole.datasets.items()}
    heading = Paper(whole.record, found).texts("table")["table.md"].splitlines()[0]
    assert heading.startswith("| attention | loss | blocks | ships mAP50:95 | ships Δ |")


def adaptive(make_study, means, random):
    """A study that ran to its end, with the seeds that the stopping rule asked for."""
    study = make_study({name: [] for name in means}, seeds=3, max_seeds=10, margin=0.001)
    while wanted := next_round(study):
        for name, seed in wanted:
            score = {"map50_95": random.normal(means[name], 0.01)}
            own = {"identity": f"{name}{seed}", "variant": name, "seed": seed, "metrics": score}
            study.trials.append(Trial(status="finished", **own))
    return study


def test_a_view_uses_every_shared_seed_and_asks_for_no_more(make_study):
    means = {"base": 0.5, "far": 0.8, "same": 0.5, "twin": 0.5}
    study = adaptive(make_study, means, np.random.default_rng(0))
    counts = {each.name: each.seeds for each in Findings(study).standings}
    assert (counts["far"], counts["same"]) == (3, 10)
    findings = Findings(view_of(study, baseline="same"))
    pairs = {each.variant: each.pairs for each in findings.comparisons}
    assert pairs == {"base": 10, "far": 3, "twin": counts["twin"]} and not findings.unfinished


@pytest.mark.slow
def test_views_and_steps_keep_their_error_rate_under_adaptive_seeds(make_study):
    """Seeds stop where a variant's luck is greatest, which is the worst case for its neighbours."""
    random, wrong = np.random.default_rng(0), []
    means = {"base": 0.5, "A": 0.52, "A+B": 0.52, "A+B+C": 0.52}
    for _ in range(1000):
        study = adaptive(make_study, means, random)
        others = Findings(view_of(study, baseline="A")).comparisons[1:], steps(Findings(study))[1:]
        wrong.append([any(each.verdict != "unclear" for each in rows) for rows in others])
    print("False verdicts of views and of steps:", np.mean(wrong, 0))
    assert (np.mean(wrong, 0) <= 0.05).all()
