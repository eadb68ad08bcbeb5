import numpy as np
import pytest

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.seeds import next_round
from orchestrator.analysis.sequential import Differences, Rule, follow
from orchestrator.reporting.summary import summary_json
from orchestrator.study.record import Search, Trial


def play(make_study, scores, seeds=3, **fields):
    """Run a study to its end, given what every seed would score."""
    study = make_study({name: list(values[:seeds]) for name, values in scores.items()}, **fields)
    while added := next_round(study):
        assert not {(t.variant, t.seed) for t in study.trials} & set(added)
        study.trials += [
            Trial(
                identity=f"{name}-{seed}",
                variant=name,
                seed=seed,
                status="finished",
                metrics={"map50_95": scores[name][seed]},
            )
            for name, seed in added
        ]
    return study


def seed_counts(study):
    return {v["name"]: sum(v["trials"].values()) for v in summary_json(study)["variants"]}


def test_only_undecided_variants_get_more_seeds(make_study):
    random = np.random.default_rng(1)
    base = random.normal(0.4, 0.02, 12)
    scores = {
        "base": base,
        "broken": base - 0.3 + random.normal(0, 0.002, 12),
        "same": base + random.normal(0, 0.0001, 12),
        "noisy": base + random.normal(0, 0.03, 12),
        "diverges": ["failed"] * 3,
    }
    study = play(make_study, scores, max_seeds=12, margin=0.005)
    assert seed_counts(study) == {"base": 12, "broken": 3, "same": 3, "noisy": 12, "diverges": 3}
    assert summary_json(study)["notes"][0].startswith("Trials without a score")


@pytest.mark.parametrize("seed", range(8))
def test_the_report_shows_the_simulated_procedures_intervals(make_study, seed):
    random = np.random.default_rng(seed)
    scores = random.normal(0.4, 0.01, (4, 20)) + np.array([[0], [0], [0.02], [0.06]])
    study = play(make_study, dict(zip("abcd", scores, strict=True)), max_seeds=20, margin=0.015)
    expected = follow(Differences(scores[1:] - scores[0]), Rule(3, 20, 0.015)).found
    rows = summary_json(study)["comparisons"]
    assert [row["low"] for row in rows] == pytest.approx(expected.mean - expected.half_width)
    assert list(seed_counts(study).values()) == [expected.size.max(), *expected.size]


def wobble(seed, size):
    return np.random.default_rng(seed).normal(0, size, 20)


@pytest.mark.parametrize(("metric", "sign"), [("higher", 1), ("lower", -1)])
def test_a_variant_that_cannot_matter_is_dropped_only_beside_a_better_one(make_study, metric, sign):
    base = 0.4 + wobble(0, 0.02)
    scores = {"base": base, "weak": base + sign * (0.006 * (-1) ** np.arange(20) - 0.005)}

    def weak(gain):
        rival = {"rival": base + sign * gain + wobble(1, 0.01)}
        study = play(make_study, scores | rival, max_seeds=20, better=metric)
        return Findings(study).comparisons[0]

    dropped, kept = weak(0.1), weak(-0.1)
    assert (dropped.dropped, dropped.settled, kept.dropped) == (True, False, False)
    assert dropped.pairs < kept.pairs
    assert max(sign * dropped.low, sign * dropped.high) < 0.01


def test_a_seed_counts_only_once_those_before_it_have_ended(make_study):
    base, other = list(0.4 + wobble(0, 0.02)[:6]), list(0.4 + wobble(1, 0.02)[:6])
    other[3] = "running"
    study = make_study({"a": base, "b": other}, seeds=3, max_seeds=20)
    assert Findings(study).comparisons[0].seeds == [0, 1, 2]
    assert next_round(study) == [("b", 3)]
    assert next_round(study, ahead=3) == [("b", 3), ("a", 6), ("b", 6)]


def test_scores_that_ignore_the_seed_get_no_more_seeds(make_study):
    assert next_round(make_study({"a": [0.3] * 3, "b": [0.4] * 3}, max_seeds=20)) == []


def test_a_study_that_doubled_its_seeds_is_judged_at_the_first_look_that_settles(make_study):
    base = 0.4 + wobble(0, 0.02)
    results = {
        "base": base[:12],
        "good": (base + 0.009 + wobble(1, 0.01))[:12],
        "bad": (base - 0.3 + wobble(2, 0.01))[:3],
    }
    study = make_study({k: list(v) for k, v in results.items()}, seeds=3, max_seeds=12)
    good, bad = Findings(study).comparisons
    assert (good.verdict, bad.verdict, next_round(study)) == ("better", "worse", [])
    assert bad.pairs == 3 < good.pairs < 12


def test_fixed_seeds_add_nothing(make_study):
    assert next_round(make_study({"a": [0.3, 0.4], "b": [0.41, 0.31]})) == []


def test_one_seed_is_raised_to_two_first(make_study):
    assert next_round(make_study({"a": [0.3], "b": [0.9]}, max_seeds=8)) == [("a", 1), ("b", 1)]


def test_a_searchs_rounds_follow_its_fresh_seeds(make_study):
    search = Search(objectives=["map50_95"])
    results = {"a": [0.3, 0.3, 0.4], "b": [0.9, 0.41, 0.31], "c": [0.2]}
    study = make_study(results, seeds=2, max_seeds=3, search=search)
    for trial in study.trials:
        trial.stage = "compare" if trial.seed else "search"
    assert next_round(study) == [("a", 3), ("b", 3)]
