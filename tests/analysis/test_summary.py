import io
import json
from itertools import product

import numpy as np
import pytest
from rich.console import Console
from scipy import stats

from orchestrator.analysis.findings import champion
from orchestrator.reporting.summary import print_summary, summary_json
from orchestrator.study.record import Search

BASE = [0.301, 0.352, 0.333]


def printed(study):
    console = Console(file=io.StringIO(), width=80)
    print_summary(study, console)
    return console.file.getvalue()


def test_the_champion_is_the_best_means_median_seed(make_study):
    study = make_study({"base": BASE, "lucky": [0.6, 0.1, 0.1], "good": [0.42, 0.4, 0.41]})
    study.trials[3].metrics["test/map50_95"] = 0.99
    assert (champion(study).variant, champion(study).seed) == ("good", 2)


def test_a_tie_goes_to_the_baseline(make_study):
    assert champion(make_study({"base": BASE, "same": BASE[::-1]})).variant == "base"


def test_lucky_seeds_do_not_make_a_champion(make_study):
    study = make_study({"base": [0.5, 0.51, 0.3, 0.3], "stopped": [0.45, 0.46]}, seeds=2)
    assert champion(study).variant == "base"


def test_a_variant_that_diverged_is_passed_over_openly(make_study):
    study = make_study({"base": BASE, "wild": [0.6, "failed", 0.63], "calm": [0.31, 0.35, 0.34]})
    assert champion(study).variant == "calm"
    words = " ".join(printed(study).split())
    assert "passed over: wild (1 of 3 lost)" in words
    assert "calm leads, but is not clearly better" in words
    assert "2/3" in words


def test_a_baseline_that_lost_a_trial_keeps_its_lead_openly(make_study):
    study = make_study({"base": [0.5, "failed", 0.52], "poor": BASE})
    assert champion(study).variant == "base"
    assert "1 trial of base ended without a score" in summary_json(study)["answer"]


def test_search_trials_enter_no_verdict(make_study):
    results = {"base": ["pruned", *BASE], "finalist": [0.9, 0.3, 0.35, 0.32], "other": [0.8]}
    study = make_study(results, seeds=3, search=Search(objectives=["map50_95"]))
    for trial in study.trials:
        trial.stage = "compare" if trial.seed else "search"
    assert champion(study).variant == "base"
    (row,) = summary_json(study)["comparisons"]
    assert (row["variant"], row["pairs"], row["survivors"]) == ("finalist", 3, False)


def test_an_unfinished_study_is_provisional_and_strict_json(make_study):
    study = make_study({"base": [0.3, "running", "pending"], "other": ["failed"]})
    summary = json.loads(json.dumps(summary_json(study), allow_nan=False))
    assert "provisional" in summary["notes"][0]
    assert summary["variants"][1]["trials"] == {"failed": 1, "missing": 2}
    assert summary["comparisons"][0]["low"] is None


def test_the_terminal_keeps_names_and_numbers_whole_at_80_columns(make_study):
    results = {"[red]base[/]": BASE, "backbone-12+simam+siou+c3+mosaic": [0.9, 0.1, 0.5]}
    text = printed(make_study(results, notes=["The data are simulated."]))
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text
    for expected in ("[red]base[/]", "+simam", "+mosaic", "from scratch", "data are simulated"):
        assert expected in text


def test_effects_are_paired_contrasts(make_study):
    factors = {"attention": ["none", "simam"], "loss": ["ciou", "siou"]}
    levels = {"+".join(c): dict(zip(factors, c, strict=True)) for c in product(*factors.values())}
    scores = np.random.default_rng(0).normal(0.4, 0.001, (4, 5)) + np.c_[[0, 0, 0.02, 0.05]]
    study = make_study(dict(zip(levels, scores, strict=True)), levels, factors=factors)
    neither, loss, attention, both = scores
    contrasts = {
        "attention: simam": (attention + both - neither - loss) / 2,
        "loss: siou": (loss + both - neither - attention) / 2,
        "attention: simam × loss: siou": both - attention - loss + neither,
    }
    effects = summary_json(study)["effects"]
    assert [effect["name"] for effect in effects] == list(contrasts)
    for effect, values in zip(effects, contrasts.values(), strict=True):
        expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / 3)
        assert effect["difference"] == pytest.approx(values.mean())
        # The variance is shared, so the width is only near that of the effect's own interval.
        assert 0.6 < (effect["high"] - effect["low"]) / (expected.high - expected.low) < 1.2
    study.trials[0].status = "failed"
    assert {effect["seeds"] for effect in summary_json(study)["effects"]} == {4}
