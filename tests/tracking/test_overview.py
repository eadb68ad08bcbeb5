"""The answer on a study's page, as MLflow stores it. `test_browser.py` has how it shows."""

import html
import re
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.reporting.digest import digest
from orchestrator.tracking import markup
from orchestrator.tracking.answer import LONGEST_DESCRIPTION, Answer, description
from orchestrator.tracking.content import DESCRIPTION, PARENTS
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.consingan.metrics import METRICS as GAN_METRICS

LUCKY = {
    "none": [0.400, 0.410, 0.405, 0.395],
    "lucky": [0.700, 0.300, 0.350, 0.340],
    "steady": [0.500, 0.512, 0.504, 0.494],
    "poor": [0.200, 0.212, 0.204, 0.196],
}


@pytest.fixture
def page(workspace, client):
    """Tracks a study to its end, and gives its page's Markdown."""

    def track(study, **datasets):
        with Tracker(workspace, study, answer=digest, datasets=datasets):
            pass
        return client.get_run(study.parent_run_id).data.tags[DESCRIPTION]

    return track


def table(text):
    """Each row by its headings, in the page's order."""
    headings, _, *rows = (line[1:-1].split("|") for line in re.findall(r"(?m)^\|.*", text))
    return [dict(zip(headings, row, strict=True)) for row in rows]


def column(text, heading):
    return [row[heading].strip("*") for row in table(text)]


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_variants_are_ranked_by_their_mean(page, make_study, better):
    rows = table(page(make_study(LUCKY, seeds=4, better=better)))
    if better == "lower":
        rows.reverse()
    cells = [[cell.strip("* ") for cell in row.values()] for row in rows]
    assert [row[0] for row in cells] == ["steady", "lucky", "none", "poor"]
    verdicts = ["better", "unclear", "baseline", "worse"]
    if better == "lower":
        verdicts = ["worse", "unclear", "baseline", "better"]
    assert [row[-1] for row in cells] == verdicts
    _, _, mean, difference, interval, _ = cells[0]
    low, high = map(float, interval.strip("[]").split(","))
    assert (mean.split()[0], difference) == ("50.25", "+10.00") and 9 < low < 10 < high < 11


def test_a_gan_that_breaks_its_guard_leads_but_is_not_marked(page, make_study):
    scores = {"none": [0.5, 0.52], "copies": [0.1, 0.11], "good": [0.3, 0.31]}
    study = make_study(scores, metric="sifid", metrics=GAN_METRICS)
    for trial in study.trials:
        diversity = 0.01 if trial.variant == "copies" else 0.4
        trial.metrics = {"sifid": trial.metrics["map50_95"], "diversity": diversity}
    text = page(study)
    assert [row["Variant"] for row in table(text)] == ["copies", "**good**", "none"]
    assert column(text, "Keeps Diversity")[:2] == ["no", "yes"]


def test_a_running_study_has_its_answer_so_far_and_a_report(workspace, client, make_study):
    study = make_study(LUCKY, seeds=4)
    study.trials[-1].status = "running"
    with pytest.raises(KeyboardInterrupt), Tracker(workspace, study, answer=digest, interval=0.05):
        deadline, text = time.monotonic() + 120, ""
        while "steady" not in text and time.monotonic() < deadline:
            time.sleep(0.05)
            for parent in client.search_runs(["1"], PARENTS):
                text = parent.data.tags[DESCRIPTION]
        raise KeyboardInterrupt
    assert "Provisional" in text and column(text, "Seeds") == ["4", "4", "4", "3/4"]
    assert (
        "steady" in Path(client.download_artifacts(study.parent_run_id, "report.html")).read_text()
    )


def test_an_old_link_shows_the_extended_study_and_keeps_notes(page, client, make_study):
    first = make_study({name: LUCKY[name][:2] for name in ("none", "lucky")})
    text, old = page(first), first.parent_run_id
    client.set_tag(old, DESCRIPTION, f"{text}\n\nMine.")
    later = make_study(LUCKY, seeds=4)
    current, earlier = page(later), client.get_run(old).data.tags[DESCRIPTION]
    assert table(earlier) == table(current) and len(table(current)) == 4
    assert earlier.endswith("\n\nMine.") and later.parent_run_id in earlier


def test_a_repeat_changes_nothing_and_keeps_the_report(page, workspace, client, make_study):
    (folder := workspace.report("placement")).mkdir(parents=True)
    (folder / "report.html").write_text("whole")
    with Tracker(workspace, study := make_study(LUCKY, seeds=4), answer=digest) as tracker:
        tracker.attach(folder)
    before = workspace.mlflow_database.read_bytes()
    page(make_study(LUCKY, seeds=4))
    assert workspace.mlflow_database.read_bytes() == before
    assert (
        Path(client.download_artifacts(study.parent_run_id, "report.html")).read_text() == "whole"
    )


def test_several_datasets_have_one_page_that_leads_to_each(page, make_study):
    flipped = LUCKY | {"steady": LUCKY["poor"], "poor": LUCKY["steady"], "lucky": [0.6] * 4}
    own = {
        "ships": make_study(LUCKY, name="both-ships", seeds=4),
        "cars": make_study(flipped, name="both-cars", seeds=4),
    }
    for study in own.values():
        page(study)
    whole = make_study({"none": []}, name="both", datasets={k: v.name for k, v in own.items()})
    text = page(whole, **own)
    assert column(text, "Variant") == ["none", "lucky", "steady", "poor"]
    assert "better" in table(text)[2]["ships"] and "worse" in table(text)[2]["cars"]
    assert all(study.parent_run_id in text for study in own.values())
    parent = whole.parent_run_id
    assert page(whole, **own) == text and whole.parent_run_id == parent


def test_words_that_cannot_be_made_hold_up_nothing(workspace, client, make_study, capsys):
    with Tracker(workspace, study := make_study(LUCKY), answer=lambda *_: 1 / 0):
        pass
    assert client.get_run(study.parent_run_id).info.status == "FINISHED"
    assert not capsys.readouterr().err


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.integers(1, 1000), st.integers(1, 200), st.integers(0, 3000))
def test_a_long_table_keeps_its_best_rows_and_the_baseline(count, width, own):
    names = [f"{index:04}".ljust(width, "x") for index in range(count)]
    answer = Answer("?" * 900, "!", "", {"Variant": names}, 0, count - 1, ["long " * 900])
    text = description(answer, {"Report": "#/"}, "y" * own)
    shown = column(text, "Variant")
    assert len(text) <= LONGEST_DESCRIPTION and text.count("y" * own) > 0
    assert shown[:-1] == names[: len(shown) - 1] and shown[-1] == names[-1]
    assert (f"other {count - len(shown)} variants" in text) == (len(shown) < count)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("a_*|<>&#;![]():\\`~ \n"))
def test_the_users_words_stay_words(words):
    text = markup.text(words)
    assert html.unescape(text) == " ".join(words.split())
    assert not re.search(r"[<|*`\\\n]|\]\(", text)
