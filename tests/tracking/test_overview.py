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
from orchestrator.tracking.answer import MOST_ROWS, Answer
from orchestrator.tracking.content import ANSWER
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.consingan.metrics import METRICS as GAN_METRICS

LUCKY = {
    "none": [0.400, 0.410, 0.405, 0.395],
    "lucky": [0.700, 0.300, 0.350, 0.340],
    "steady": [0.500, 0.512, 0.504, 0.494],
    "poor": [0.200, 0.212, 0.204, 0.196],
}


@pytest.fixture
def page(workspace):
    """Tracks a study to its end, and gives its page's Markdown."""

    def track(study, **datasets):
        with Tracker(workspace, study, answer=digest, datasets=datasets):
            pass
        return stored(workspace, study)

    return track


def stored(workspace, study, name=ANSWER):
    return (workspace.artifacts / study.name / study.parent_run_id / "artifacts" / name).read_text()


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


def test_a_running_study_has_its_answer_so_far_and_a_report(workspace, make_study):
    study = make_study(LUCKY, seeds=4, trainer="")
    study.trials[-1].status = "running"
    with pytest.raises(KeyboardInterrupt), Tracker(workspace, study, answer=digest):
        deadline, text = time.monotonic() + 300, ""
        while "Provisional" not in text and time.monotonic() < deadline:
            time.sleep(0.05)
            text = "".join(map(Path.read_text, workspace.artifacts.rglob(ANSWER)))
        raise KeyboardInterrupt
    assert "Provisional" in text
    assert column(stored(workspace, study), "Seeds") == ["4", "4", "4", "3/4"]
    assert "steady" in stored(workspace, study, "report.html")


def test_an_old_link_shows_the_extended_study(page, workspace, make_study):
    page(first := make_study({name: LUCKY[name][:2] for name in ("none", "lucky")}))
    current = page(later := make_study(LUCKY, seeds=4))
    earlier = stored(workspace, first)
    assert table(earlier) == table(current) and len(table(current)) == 4
    assert "a later sweep" in earlier and later.parent_run_id in earlier


def test_a_repeat_changes_nothing_and_keeps_the_report(page, workspace, make_study):
    (folder := workspace.report("placement")).mkdir(parents=True)
    (folder / "report.html").write_text("whole")
    with Tracker(workspace, study := make_study(LUCKY, seeds=4), answer=digest) as tracker:
        tracker.attach(folder)
    before = workspace.mlflow_database.read_bytes()
    page(make_study(LUCKY, seeds=4))
    assert workspace.mlflow_database.read_bytes() == before
    assert stored(workspace, study, "report.html") == "whole"


def test_what_a_rerun_left_in_the_reports_folder_is_not_sent(workspace, make_study):
    folder, copy = workspace.report("placement"), workspace.study_copy("placement")
    own = ["figures/a.pdf", "report.html", "rerun/study.yaml"]
    left = ["rerun/.env", "rerun/runs/mlflow.db"]
    for path in [copy / "study.yaml", *(folder / name for name in own + left)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with Tracker(workspace, study := make_study(LUCKY, seeds=4)) as tracker:
        tracker.attach(folder)
    sent = workspace.artifacts / study.name / study.parent_run_id / "artifacts"
    assert sorted(str(path.relative_to(sent)) for path in sent.rglob("*.*")) == own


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


def test_a_long_table_keeps_its_best_rows_and_the_baseline():
    names = list(map(str, range(1000)))
    text = Answer("", "!", "", {"Variant": names}, champion=0, baseline=900).markdown({})
    assert column(text, "Variant") == [*names[:MOST_ROWS], "900"]
    assert f"{999 - MOST_ROWS} more variants" in text


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("a_*|<>&#;![]():\\`~ \n"))
def test_the_users_words_stay_words(words):
    text = markup.text(words)
    assert html.unescape(text) == " ".join(words.split())
    assert not re.search(r"[<|*`\\\n]|\]\(", text)
