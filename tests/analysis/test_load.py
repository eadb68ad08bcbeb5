import json
import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from nets.errors import InputError
from orchestrator.analysis import compare
from orchestrator.api import load
from orchestrator.workspace import Workspace

RIVAL = "<b>simam</b>"


@pytest.fixture
def saved(make_study, tmp_path):
    scores = {"none": [0.401, 0.412, 0.423], RIVAL: [0.502, 0.511, 0.525]}
    study = make_study(scores, question="<script>Why?</script>", notes=["<i>Simulated</i>"])
    study.save(Workspace(tmp_path))
    return study


def test_a_loaded_study_agrees_with_its_report(saved, tmp_path):
    study = load("study", workspace=str(tmp_path))
    assert (study.name, study.champion, study.record.trials) == ("study", RIVAL, saved.trials)
    assert study.comparisons == compare(study.results, "none", "map50_95")
    assert study.comparisons["verdict"].to_pylist() == ["better"]
    assert repr(study) == f"StudyResult(name='study', trials=6, champion='{RIVAL}')"
    summary = study.summary
    assert [path.name for path in tmp_path.iterdir()] == ["studies"]
    assert study.report == tmp_path / "reports/study/report.html"
    assert summary == json.loads(study.report.with_name("summary.json").read_text())
    assert study.results == pq.read_table(study.report.with_name("results.parquet"))


def test_the_page_is_written_again_only_after_the_study_changed(saved, tmp_path):
    earlier = load("study", tmp_path)
    os.utime(earlier.report, (0, 0))
    saved.question = "Another question"
    saved.save(Workspace(tmp_path))
    assert "Another question" in load("study", tmp_path).report.read_text()
    assert "Another question" in earlier.report.read_text()


def test_a_notebook_shows_the_opening_with_text_as_text(saved, tmp_path):
    html = load("study", tmp_path)._repr_html_()
    assert "&lt;b&gt;simam&lt;/b&gt; is better than the baseline" in html
    assert "51.27" in html
    assert not any(tag in html for tag in ("<script", "<b>", "<i>", "<body", "Compute"))


def test_a_study_with_no_score_has_no_champion(make_study, tmp_path):
    make_study({"none": ["pending"], "se": ["failed"]}).save(Workspace(tmp_path))
    study = load("study", tmp_path)
    assert (study.champion, len(study.results), len(study.comparisons)) == (None, 2, 1)


def test_a_misspelt_name_is_answered_with_the_right_one(saved, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'study'"):
        load("stduy", tmp_path)


def test_loading_imports_no_heavy_library(saved, tmp_path):
    code = (
        "import sys; from orchestrator.api import load\n"
        "study = load('study', sys.argv[1]); study.report, study.summary, study._repr_html_()\n"
        "assert not {'torch', 'ray', 'mlflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
