import json
import random

import pytest

from orchestrator.trainers.programs.history import History


def read(path, text):
    path.write_bytes(text.encode())
    history = History(path)
    history.read(ended=True)
    return history


def lines(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


@pytest.mark.parametrize(
    ("rows", "curve", "last"),
    [
        ([{"a": 1}, {"a": 2}], [(1, 1), (2, 2)], {"a": 2}),
        ([{"epoch": 0, "a": 1}, {"epoch": 1, "a": 2}], [(1, 1), (2, 2)], {"a": 2}),
        ([{"epoch": 5, "a": 1}, {"epoch": 10, "a": 2}], [(5, 1), (10, 2)], {"a": 2}),
        ([{"epoch": 1, "a": 1}, {"epoch": 1, "b": {"c": 2}}], [(1, 1)], {"a": 1, "b/c": 2}),
        ([{"lr": 1}, {"epoch": 1, "a": 1}, {"a": 3, "ok": True}], [(1, 1)], {"a": 3}),
        ([{"epoch": e, "a": a} for a, e in enumerate([1, 2, 3, 2])], [(1, 0), (2, 3)], {"a": 3}),
    ],
)
def test_lines_become_a_curve_and_a_result(tmp_path, rows, curve, last):
    history = read(tmp_path / "m", lines(*rows))
    assert [(row["epoch"], row["a"]) for row in history.rows] == curve and history.last == last


def test_line_ends_marks_and_blank_lines_change_nothing(tmp_path):
    clean = lines({"epoch": 1, "a": 1}, {"epoch": 2, "a": 2})
    for text in (clean.replace("\n", "\r\n"), f"\ufeff{clean}", clean.strip(), f"\n{clean}\n \n"):
        history = read(tmp_path / "m", text)
        assert (history.rows, history.fault) == (read(tmp_path / "n", clean).rows, "")


def test_however_the_bytes_arrive_the_history_is_the_same(tmp_path):
    rng = random.Random(0)
    for _ in range(30):
        text = lines(*({"epoch": rng.randrange(6), "a": rng.random()} for _ in range(12)))
        history, end = History(path := tmp_path / "growing"), 0
        while end < len(text):
            path.write_text(text[: (end := end + rng.randrange(60))])
            history.read()
        assert history.rows == read(tmp_path / "whole", text).rows


def test_a_file_that_is_written_afresh_is_read_afresh(tmp_path):
    history = read(tmp_path / "m", lines({"a": 1}))
    (tmp_path / "m").write_text(lines({"a": 2}, {"a": 3}))
    history.read()
    assert [row["a"] for row in history.rows] == [2, 3]


def test_without_epochs_a_new_attempt_has_a_new_curve(tmp_path):
    (tmp_path / "m").write_text(lines({"a": 1}, {"a": 2}))
    (history := History(tmp_path / "m")).start_attempt()
    (tmp_path / "m").write_text(lines({"a": 1}, {"a": 2}, {"a": 5}))
    history.read()
    assert history.rows == [{"epoch": 1, "a": 5}]


def test_an_epoch_is_held_back_until_it_has_all_its_lines(tmp_path):
    rows = [{"epoch": epoch, name: 1} for epoch in (1, 2) for name in ("loss", "a")]
    shown = [len(read(tmp_path / "m", lines(*rows[:n])).whole_rows("a")) for n in range(1, 5)]
    assert shown == [0, 1, 1, 2]
