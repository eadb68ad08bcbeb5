import math

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import DescrStatsW

from benchmarks.verdicts import simulate
from nets.errors import InputError
from orchestrator.analysis import compare
from orchestrator.analysis.intervals import ALPHA, error_rates, rounds, seeds_needed

# Student's sleep data (Biometrika, 1908): ten patients, two drugs.
FIRST = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SECOND = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


def table_of(scores):
    return pa.Table.from_pylist(
        [
            {"variant": name, "seed": seed, "score": value}
            for name, values in scores.items()
            for seed, value in (values.items() if isinstance(values, dict) else enumerate(values))
        ]
    )


def compared(margin=None, **scores):
    rows = compare(table_of(scores), "base", "score", margin).to_pylist()
    return {row["variant"]: row for row in rows}


def test_students_sleep_data_give_the_textbook_interval():
    row = compared(base=FIRST, drug=SECOND)["drug"]
    expected = stats.ttest_rel(SECOND, FIRST).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected), abs=1e-9)
    assert (row["low"], row["difference"], row["high"]) == pytest.approx(
        (0.7, 1.58, 2.46), abs=1e-3
    )
    assert row["verdict"] == "better"
    assert row["pairing_gain"] == pytest.approx(0.849091 / 0.388959, rel=1e-4)


def test_each_comparison_has_its_own_variance_and_a_share_of_the_error():
    random = np.random.default_rng(0)
    base = random.normal(0.5, 0.02, 6)
    others = {f"v{i}": base + random.normal(0, 0.002 * 4**i, 6) for i in range(3)}
    for name, row in compared(base=base, **others).items():
        expected = DescrStatsW(others[name] - base).tconfint_mean(0.05 / 3)
        assert (row["low"], row["high"]) == pytest.approx(expected, abs=1e-9)


def test_row_order_changes_nothing():
    table = table_of({"base": FIRST, "drug": SECOND})
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    assert compare(shuffled, "base", "score") == compare(table, "base", "score")


def test_one_seed_gives_no_verdict_and_says_why():
    row = compared(base=[0.3], other=[0.9])["other"]
    assert (row["verdict"], row["low"], row["high"]) == ("unclear", -math.inf, math.inf)
    assert row["difference"] == pytest.approx(0.6)
    assert "one seed" in row["note"]


@pytest.mark.parametrize(
    ("base", "other", "note"),
    [
        ([0.0] * 3, [0.0] * 3, "do not change with the seed"),
        ([0.512345678] * 3, [0.612345678] * 3, "do not change with the seed"),
        ([0.3123456789, 0.35, 0.33], [0.3123456789, 0.35, 0.33], "may do nothing"),
        ([0.3, 0.35, 0.33], [0.1 + 0.2, 0.35 + 1e-16, 0.33 + 1e-16], "may do nothing"),
        ([0.501, 0.532], [0.502, 0.533], ""),
    ],
)
def test_differences_without_variance_prove_nothing(base, other, note):
    row = compared(base=base, other=other)["other"]
    assert row["verdict"] == "unclear"
    assert note in row["note"]


def test_a_variant_that_always_scores_zero_is_worse():
    assert compared(base=[0.31, 0.35, 0.33], dead=[0.0] * 3)["dead"]["verdict"] == "worse"


def test_a_failed_run_is_marked_and_an_absent_one_is_not():
    base = [0.31, 0.35, 0.33, 0.32]
    rows = compared(base=base, failed=[0.4, math.nan, None, 0.42], short=[0.4, 0.45])
    assert (rows["failed"]["pairs"], rows["failed"]["survivors"]) == (2, True)
    assert (rows["short"]["pairs"], rows["short"]["survivors"]) == (2, False)


def test_the_score_of_a_pruned_run_is_not_used():
    table = table_of({"base": [0.3, 0.32, 0.31], "other": [0.4, 0.43, 0.01]})
    table = table.append_column("status", pa.array(["finished"] * 5 + ["pruned"]))
    assert compare(table, "base", "score")["difference"].to_pylist() == pytest.approx([0.105])


def test_runs_that_share_no_seed_are_compared_unpaired():
    row = compared(base=FIRST, drug=dict(enumerate(SECOND, start=100)))["drug"]
    welch = stats.ttest_ind(SECOND, FIRST, equal_var=False).confidence_interval()
    assert 1 < (row["high"] - row["low"]) / (welch.high - welch.low) < 1.1
    assert "unpaired" in row["note"]


def test_an_interval_inside_the_margin_is_equivalent():
    scores = {"base": [0.3101, 0.3502, 0.3303], "other": [0.3103, 0.3501, 0.3306]}
    assert compared(0.005, **scores)["other"]["equivalent"]
    assert not compared(0.0001, **scores)["other"]["equivalent"]


@pytest.mark.parametrize("effect", [0.3, 0.8, 1.5])
def test_seeds_needed_agree_with_a_power_analysis(effect):
    expected = TTestPower().solve_power(effect, alpha=0.0125, power=0.8)
    assert seeds_needed(np.array(1.0), np.array(effect), 0.0125) == pytest.approx(expected, abs=1.5)


def test_bad_tables_are_refused():
    table = table_of({"base": FIRST, "drug": SECOND})
    with pytest.raises(InputError, match="Did you mean 'base'"):
        compare(table, "bass", "score")
    with pytest.raises(InputError, match="no column 'map50'"):
        compare(table, "base", "map50")
    with pytest.raises(InputError, match="seed 0 twice"):
        compare(pa.concat_tables([table, table]), "base", "score")


def test_looks_end_at_the_maximum_and_spend_the_error_once():
    for seeds in range(1, 12):
        for most in range(seeds, 40):
            sizes = rounds(seeds, most)
            assert sizes == sorted(set(sizes))
            assert sizes[-1] == most
            assert 7 * sum(error_rates(sizes, 7)) == pytest.approx(ALPHA)


@pytest.mark.parametrize("looks", [[3], [10], [3, 6, 12, 20]])
@pytest.mark.parametrize("variants", [2, 8])
@pytest.mark.parametrize("noisy", [None, -1])
def test_simulated_error_stays_within_five_percent(looks, variants, noisy):
    studies, random = 4000, np.random.default_rng(0)
    slack = 3 * math.sqrt(0.05 * 0.95 / studies)
    null = simulate(np.zeros(variants - 1), looks, studies, random, noisy)
    assert 0.02 < null.false_verdicts < 0.05 + slack
    shifted = simulate(np.linspace(1, 3, variants - 1), looks, studies, random, noisy, margin=1)
    assert shifted.coverage > 0.95 - slack
