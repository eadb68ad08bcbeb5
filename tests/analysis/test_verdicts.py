import math

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from nets.errors import InputError
from orchestrator.analysis import compare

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


def test_a_variance_is_shrunk_towards_the_others():
    pattern = np.array([-1, 0, 1, -1, 1]) / 100
    base = np.array([0.51234567, 0.53, 0.47, 0.5, 0.49])
    rows = compared(base=base, **{f"v{i}": base + i * pattern for i in (1, 2, 3)})
    # Four degrees of freedom of its own, and a quarter of the others' eight.
    expected = np.sqrt([(4 * 1 + 2 * 6.5), (4 * 4 + 2 * 5), (4 * 9 + 2 * 2.5)])
    widths = np.array([row["high"] for row in rows.values()])
    assert widths / widths[0] == pytest.approx(expected / expected[0])


def test_a_wild_or_a_silent_variant_hardly_moves_the_others():
    scores = np.random.default_rng(0).normal(0.5, 0.01, (5, 5))
    calm = dict(zip(["base", "a", "b", "c"], scores, strict=False))
    noise = scores[4] - 0.5

    def widths(size):
        rows = compared(**calm, odd=scores[0] + size * noise)
        return np.array([row["high"] - row["low"] for row in rows.values()])

    assert widths(1e4)[:3] == pytest.approx(widths(30)[:3])
    assert (widths(30)[:3] < 2 * widths(1)[:3]).all()
    assert (widths(1e-3)[:3] > 0.8 * widths(1)[:3]).all()
    assert widths(1e-3)[3] < widths(1)[3] / 100


def test_an_interval_is_no_wider_than_the_scores_range():
    row = compared(base=[0.6, 0.8], other=[0.85, 0.45])["other"]
    assert (row["low"], row["high"]) == pytest.approx((-0.7, 0.3))
    table = table_of({"base": [60, 80], "other": [85, 45]}).rename_columns({"score": "accuracy"})
    (row,) = compare(table, "base", "accuracy").to_pylist()
    assert (row["low"], row["high"]) == pytest.approx((-70, 30))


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


@pytest.mark.parametrize(("metric", "level", "margin"), [("map50", 0.3, 0.01), ("fid", 40, 0.8)])
@pytest.mark.parametrize(("share", "equivalent"), [(0.9, True), (1.1, False)])
def test_the_default_margin(metric, level, margin, share, equivalent):
    base = level * np.array([0.9, 1, 1.1])
    other = base + share * margin + margin * np.array([1e-3, -1.234e-3, 0])
    table = table_of({"base": base, "other": other}).rename_columns({"score": metric})
    assert compare(table, "base", metric)["equivalent"].to_pylist() == [equivalent]


def test_bad_tables_are_refused():
    table = table_of({"base": FIRST, "drug": SECOND})
    with pytest.raises(InputError, match="Did you mean 'base'"):
        compare(table, "bass", "score")
    with pytest.raises(InputError, match="no column 'map50'"):
        compare(table, "base", "map50")
    with pytest.raises(InputError, match="seed 0 twice"):
        compare(pa.concat_tables([table, table]), "base", "score")


def test_a_plain_score_above_one_has_a_margin_in_its_own_unit():
    base = [3.2, 3.25, 3.15, 3.22]
    found = compared(base=base, other=[3.1, 3.45, 3.2, 3.1])["other"]
    assert -1 < found["low"] < 0 < found["high"] < 1 and not found["equivalent"]
