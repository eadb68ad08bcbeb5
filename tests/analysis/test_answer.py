"""A study always answers: with a bound, a way to settle it, and a gain that is not flattered."""

import ast
import json
import re
import shlex

import numpy as np
import pytest
from scipy import stats

from orchestrator import report, sweep
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.held_out import held_out
from orchestrator.analysis.seeds import next_round
from orchestrator.reporting.commands import with_options
from orchestrator.reporting.files import write_report
from orchestrator.reporting.summary import summary_json
from orchestrator.study.record import Metric, Search
from orchestrator.workspace import Workspace

BASE = np.array([0.401, 0.412, 0.393, 0.405])
NOISE = np.array([0.006, -0.004, 0.003, -0.005])
OPEN = {"base": BASE, "simam": BASE + 0.004 + NOISE}


def in_own_unit(study, name, better):
    study.metrics = [Metric(name=name, label=name, better=better, percent=False)]
    study.metric, study.better = name, better
    for trial in study.trials:
        trial.metrics = {name: trial.metrics["map50_95"]}
    return study


def test_an_unclear_variant_has_a_bound(make_study):
    summary = summary_json(make_study(OPEN))
    most = stats.ttest_rel(OPEN["simam"], BASE).confidence_interval().high
    assert f"gains at most {100 * most:.2f} points here" in summary["answer"]
    assert summary["advice"].startswith(
        f"Keep the baseline, unless a gain of up to {100 * most:.2f}"
    )
    assert summary["comparisons"][0]["largest_gain"] == pytest.approx(most)


def test_a_loss_is_bounded_in_its_own_unit_and_direction(make_study):
    summary = summary_json(in_own_unit(make_study(OPEN), "loss", "lower"))
    most = -stats.ttest_rel(OPEN["simam"], BASE).confidence_interval().low
    assert f"simam lowers loss by at most {most:.4f} here" in summary["answer"]
    assert not re.search("point|mAP|percent|epoch|image", summary["answer"] + summary["advice"])


def test_equivalence_is_an_answer_and_names_the_default_margin(make_study):
    study = make_study({"base": BASE, "same": BASE - 0.0001 + NOISE / 5})
    summary = summary_json(study)
    said = "same makes no difference that matters: it is within the default margin of 1.00 points"
    assert said in summary["answer"]
    assert (summary["advice"], summary["settling"]) == ("Keep the baseline.", None)
    assert (summary["margin"], summary["default_margin"]) == (0.01, True)


def test_the_variants_that_cannot_be_told_from_the_best(make_study):
    results = {
        "best": BASE + 0.1 + NOISE,
        "close": BASE + 0.099 - NOISE,
        "far": BASE + 0.04 + NOISE / 2,
    }
    summary = summary_json(make_study({"base": BASE} | results))
    assert summary["contenders"] == ["close"] and summary["advice"] == "Use best."
    assert "best is not clearly ahead of close." in summary["answer"]


@pytest.mark.parametrize(("at_once", "workers"), [(1, 1), (2, 1), (2, 4)])
def test_settling_costs_the_missing_trials_on_this_hardware(make_study, at_once, workers):
    words = ["my study.yaml", "--data", "it's $HOME; x", "--seeds", "4"]
    command = "python -m orchestrator.sweep " + shlex.join([*words, "--max-seeds=4"])
    study = make_study(OPEN, command=command, at_once=at_once, workers=workers)
    for trial in study.trials:
        trial.seconds = 1800 * workers
    summary = summary_json(study)
    way = summary["settling"]
    assert way["seeds"] == summary["comparisons"][0]["seeds_needed"] > 4
    assert way["trials"] == 2 * (way["seeds"] - 4) and way["hours"] == way["trials"] / 2 / at_once
    args = sweep.arguments(shlex.split(summary["command"])[3:])
    assert (args.data, args.seeds, args.max_seeds) == ("it's $HOME; x", 4, way["seeds"])


def test_a_leader_that_needs_fewer_seeds_than_the_rest_is_told_apart(make_study):
    results = {"base": BASE, "lead": BASE + 0.0095 + NOISE, "faint": BASE + 0.005 - 1.6 * NOISE}
    summary = summary_json(make_study(results))
    needed = {each["variant"]: each["seeds_needed"] for each in summary["comparisons"]}
    assert 2 * needed["lead"] <= summary["settling"]["seeds"]
    assert f"leader, lead, would probably be settled by {needed['lead']} seeds" in summary["advice"]
    assert "The leader" not in summary_json(make_study(OPEN))["advice"]


def test_a_study_that_ran_out_of_time_is_given_hours_and_keeps_its_finalists(make_study):
    command = "python -m orchestrator.sweep joint --hours 1"
    timed = {"hours": 1, "out_of_time": True, "max_seeds": 1000, "at_once": 1, "command": command}
    search = Search(objectives=["map50_95"], cut_short=True)
    study = make_study(OPEN, search=search, **timed)
    study.trials += [t.model_copy(update={"stage": "search"}) for t in study.trials[:7]]
    for trial in study.trials:
        trial.seconds = 600
    summary = summary_json(study)
    args = sweep.arguments(shlex.split(summary["command"])[3:])
    assert (args.max_seeds, args.trials) == (None, 7)
    assert 1 < args.hours / summary["settling"]["hours"] < 1.3
    assert "provisional" not in " ".join(summary["notes"])


def test_one_seed_is_told_to_get_three(make_study):
    summary = summary_json(make_study({"base": [0.4], "new": [0.5]}))
    assert summary["command"].endswith("--seeds 3") and summary["settling"]["trials"] == 4


def test_when_the_images_are_the_limit_it_asks_for_folds(make_study):
    study = make_study({"base": BASE, "new": BASE + 0.001 + NOISE / 3})
    moved = np.random.default_rng(0).normal(0, 0.02, 32)
    for trial in study.trials:
        trial.replicates = {"map50_95": (moved * (trial.variant == "new")).tolist()}
    summary = summary_json(study)
    assert "More seeds are unlikely to settle new" in summary["advice"]
    assert summary["command"].endswith("--set data.folds=5")


@pytest.mark.parametrize("keys", ["", ", set={'a.b': 1}", ", set=['a.b=1']"])
def test_a_call_from_python_stays_a_call(keys):
    call = f"orchestrator.run({{'name': \"it's\"}}, hours=2, max_seeds=5{keys})"
    changed = with_options(call, {"hours": None, "max_seeds": 9, "data.folds": 5})
    node = ast.parse(changed, mode="eval").body
    given = {each.arg: ast.literal_eval(each.value) for each in node.keywords}
    assert ast.literal_eval(node.args[0]) == {"name": "it's"}
    assert given.keys() == {"max_seeds", "set"} and given["max_seeds"] == 9
    assert "data.folds" in str(given["set"]) and ("a.b" in str(given["set"])) == bool(keys)


@pytest.mark.parametrize("command", ["make it", "orchestrator.run(<x>)", "orchestrator sweep 'a"])
def test_another_kind_of_command_is_not_rewritten(command):
    assert with_options(command, {"max_seeds": 9}) == ""


def test_imported_results_get_a_bound_and_a_cost_but_no_command(tmp_path, capsys):
    rows = [f"{name},{seed},{x},900" for name in OPEN for seed, x in enumerate(OPEN[name])]
    (path := tmp_path / "runs.csv").write_text("\n".join(["variant,seed,accuracy,seconds", *rows]))
    report.main([f"--results={path}", "--metric=accuracy", f"--workspace={tmp_path}", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert "gains at most" in summary["answer"] and summary["command"] is None
    assert summary["settling"]["hours"] == summary["settling"]["trials"] / 4


def test_the_test_split_gives_the_gain_with_an_interval(make_study):
    study, tested = make_study(OPEN), {"base": BASE - 0.1, "simam": BASE - 0.102 + NOISE[::-1]}
    for trial in study.trials:
        trial.metrics["test/map50_95"] = tested[trial.variant][trial.seed]
    found, expected = held_out(Findings(study)), stats.ttest_rel(tested["simam"], tested["base"])
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert "to pick the best variant, simam loses 0.20 points" in summary_json(study)["answer"]

    moved = np.random.default_rng(0).normal(0, 0.01, 32)
    for trial in study.trials:
        trial.replicates = {"map50_95": (moved * (trial.variant == "simam")).tolist()}
    widths = [found.high - found.low]
    for study.validation_images, study.test_images in ((100, 400), (100, 100)):
        widths.append((found := held_out(Findings(study))).high - found.low)
    assert found.covers_images and widths[0] < widths[1] < widths[2]


def test_left_out_seeds_remove_the_luck_of_being_chosen(make_study):
    draw, claimed, measured = np.random.default_rng(0), [], []
    for _ in range(150):
        findings = Findings(
            make_study(dict(zip("abcdefgh", draw.normal(0.5, 0.01, (8, 4)), strict=True)))
        )
        if found := held_out(findings):
            claimed.append(findings.best.comparison.difference)
            measured.append(found.difference)
    assert np.mean(claimed) > 0.007 and abs(np.mean(measured)) < 0.002


@pytest.mark.parametrize("own_unit", [False, True])
def test_no_interval_is_wider_than_the_metrics_range(make_study, tmp_path, own_unit):
    factors = {"x": ["a", "b"], "y": ["c", "d"]}
    levels = {f"{x}+{y}": {"x": x, "y": y} for x in "ab" for y in "cd"}
    scores = np.random.default_rng(1).uniform(0.05, 0.95, (4, 2))
    study = make_study(dict(zip(levels, scores, strict=True)), levels, factors=factors)
    study = in_own_unit(study, "accuracy", "higher") if own_unit else study
    folder = write_report(study, Workspace(tmp_path))
    summary = json.loads((folder / "summary.json").read_text())
    rows = summary["comparisons"] + summary["effects"]
    assert all(row["low"] is None or row["high"] - row["low"] <= 1 + 1e-9 for row in rows)
    ends = re.findall(r"\[([-+][\d.]+), ([-+][\d.]+)\]", (folder / "report.html").read_text())
    assert ends and max(float(b) - float(a) for a, b in ends) <= (1 if own_unit else 100) * 1.001
    assert "at most" not in summary["answer"] and "too few seeds" in summary["answer"]


def test_advice_gives_a_short_time_plainly_and_doubts_a_long_run(make_study):
    study = make_study(OPEN)
    for trial in study.trials:
        trial.seconds = 0.5
    summary = summary_json(study)
    trials = summary["settling"]["trials"]
    assert f"{trials} more trials, about {trials / 2:.0f} s of training" in summary["advice"]
    noisy = summary_json(make_study(OPEN | {"simam": BASE + 0.001 + 4 * NOISE}))
    times = noisy["settling"]["trials"] / 8
    assert times > 5 and f"{times:.0f} times the trials so far. Do it only if" in noisy["advice"]
    assert "only if" not in summary["advice"]


@pytest.mark.parametrize(("best", "verdict"), [(0.049, "unclear"), (0.051, "better")])
def test_models_that_learned_too_little_get_no_verdict(make_study, tmp_path, best, verdict):
    scores = {"base": BASE / 100, "simam": BASE / 20 + NOISE / 20}
    study = make_study(scores, validation_sets=["val"])
    for trial in study.trials:
        trial.metrics["map50"] = best if trial.variant == "simam" else 0.02
    summary, low = summary_json(study), verdict == "unclear"
    assert summary["comparisons"][0]["verdict"] == verdict
    assert ("learned too little" in summary["answer"]) == low
    assert ("more epochs" in summary["advice"]) == low == (summary["held_out"] is None)
    page = (write_report(study, Workspace(tmp_path)) / "report.html").read_text()
    assert ("no verdict" in page) == low


@pytest.mark.parametrize(("best", "wanted"), [(0.049, []), (0.051, [("base", 4), ("simam", 4)])])
def test_models_that_learned_too_little_get_no_more_seeds(make_study, best, wanted):
    study = make_study(OPEN, validation_sets=["val"], max_seeds=9)
    for trial in study.trials:
        trial.metrics["map50"] = best
    assert next_round(study) == wanted
    study.trials[-1].status = "running"
    assert next_round(study) == [("simam", 3)]
