"""Reports follow what a trainer declares. ConSinGAN's metrics stand for any other's."""

import io
import json
import re

import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import pytest
from rich.console import Console
from scipy import stats

from orchestrator.analysis.findings import Findings, champion
from orchestrator.analysis.seeds import next_round
from orchestrator.reporting.files import write_report
from orchestrator.reporting.searched import search_exhibits
from orchestrator.reporting.summary import print_summary, summary_json
from orchestrator.study.record import Metric, Search, Trial
from orchestrator.tracking.content import table_view
from orchestrator.trainers.consingan.metrics import METRICS
from orchestrator.workspace import Workspace

NOISE = np.array([-0.02, 0, 0.03])
BASELINE = (0.5 + NOISE, 0.6 - NOISE)


@pytest.fixture
def gans(make_study):
    """From each variant's SIFIDs and diversities, by seed."""

    def make(scores, **fields):
        fields = {"metrics": METRICS, "metric": "sifid", "question": "Which GAN?"} | fields
        study = make_study({name: [0] * len(pair[0]) for name, pair in scores.items()}, **fields)
        for variant in study.variants:
            variant.cost = {}
        for trial in study.trials:
            sifids, diversities = scores[trial.variant]
            trial.metrics = {"sifid": sifids[trial.seed], "diversity": diversities[trial.seed]}
        return study

    return make


@pytest.fixture
def tuning(gans):
    copier, sharper = (0.01 + NOISE / 9, 0.05 + NOISE), (0.3 + NOISE / 2, 0.6 + NOISE)
    return gans({"baseline": BASELINE, "<copier>": copier, "sharper": sharper})


def everything_written(study, tmp_path):
    """The text of the terminal summary and of each report file, less styles and pictures."""
    console = Console(file=io.StringIO(), width=100)
    print_summary(study, console)
    folder = write_report(study, Workspace(tmp_path))
    names = ["report.html", "table.md", "table.tex", "results.csv"]
    texts = {name: (folder / name).read_text() for name in names}
    texts["report.html"] = re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", texts["report.html"])
    return texts | {"terminal": console.file.getvalue()}


def test_copying_the_source_is_not_rewarded(tuning):
    summary = summary_json(tuning)
    assert (summary["champion"]["variant"], summary["better"]) == ("sharper", "lower")
    assert [each["verdict"] for each in summary["comparisons"]] == ["better", "better"]
    assert "behind on Diversity, so passed over: <copier>." in summary["answer"]
    assert "without a score" not in summary["answer"] and "ahead of" not in summary["answer"]
    (guard,) = summary["guards"]
    assert guard["broken_by"] == ["<copier>"]
    expected = stats.ttest_rel(0.05 + NOISE, BASELINE[1]).confidence_interval(1 - 0.05 / 2)
    found = guard["comparisons"][0]
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=0.05)


@pytest.mark.parametrize(
    ("diversities", "best"),
    [
        (0.48 + 5 * (NOISE - NOISE.mean()) - 0.8 * NOISE.mean(), "rival"),  # 80% exactly
        (0.47 + 5 * (NOISE - NOISE.mean()), "baseline"),  # Under 80%, though not clearly worse.
        (0.55 - 1.01 * NOISE, "baseline"),  # Over 80%, but clearly worse.
        (np.full(3, np.nan), "baseline"),
    ],
)
@pytest.mark.parametrize("better", ["higher", "lower"])
def test_a_guard_holds_in_either_direction(gans, diversities, best, better):
    if better == "lower":  # Mirrored in the baseline's mean.
        mean = BASELINE[1].mean()
        baseline, diversities = 2 * mean - BASELINE[1], 2 * mean - diversities
    else:
        baseline = BASELINE[1]
    guard = Metric(name="diversity", label="Diversity", better=better, keep=0.8)
    scores = {"baseline": (BASELINE[0], baseline), "rival": (0.3 + NOISE / 2, diversities)}
    assert champion(gans(scores, metrics=[METRICS[0], guard])).variant == best


def test_gan_reports_say_nothing_that_is_true_only_of_detectors(tuning, tmp_path):
    tuning.trials[-1].status, tuning.trials[-1].metrics = "failed", {}
    for name, text in everything_written(tuning, tmp_path).items():
        words = r"map\b|map50|percent|points|validation|epoch|accuracy|precision|cost|detection"
        found = re.findall(words, text.replace(",epochs,", ""), re.IGNORECASE)
        assert not found, name
        assert "0.5033" in text or name == "results.csv", name
        assert "diversity" in text.lower(), name
    page = (tmp_path / "reports/study/report.html").read_text()
    assert "&lt;copier&gt;" in page
    assert "<copier>" not in page


def test_a_search_over_two_metrics_is_drawn_in_their_units_and_directions(gans, tmp_path):
    study = gans({"baseline": BASELINE}, search=Search(objectives=["sifid", "diversity"]))
    for number, (sifid, diversity) in enumerate([(0.4, 0.7), (0.6, 0.5), (0.1, 0.2)]):
        name, metrics = f"config-{number}", {"sifid": sifid, "diversity": diversity}
        study.variants.append(study.variants[0].model_copy(update={"name": name}))
        fields = {"stage": "search", "status": "finished", "metrics": metrics}
        study.trials.append(Trial(identity=name, variant=name, seed=99, **fields))
    findings = Findings(study)
    assert [trial.variant for trial in findings.searched] == ["config-2", "config-0", "config-1"]
    progress, front, *_ = search_exhibits(findings)
    assert progress.series[0].y == [0.4, 0.4, 0.1]
    assert (front.x_label, front.y_label) == ("Diversity", "SIFID")
    assert (front.series[0].x, front.series[0].y) == ([0.7, 0.5, 0.2], [0.4, 0.4, 0.1])
    assert re.search(
        r"config-2\s+0.1000\s+–\s+0.2000", everything_written(study, tmp_path)["report.html"]
    )


def test_adaptive_seeds_follow_the_ranking_metric(gans):
    scores = {"baseline": BASELINE, "clear": (0.3 + NOISE / 2, BASELINE[1])}
    study = gans(scores | {"close": (0.5 - NOISE, BASELINE[1])}, max_seeds=6)
    assert {variant for variant, _ in next_round(study)} == {"baseline", "close"}


@pytest.mark.parametrize("sources", [0, 1, 20])
@pytest.mark.parametrize("has_sifid", [True, False])
def test_a_study_without_a_baseline_is_a_table_of_its_trials(gans, tmp_path, sources, has_sifid):
    study = gans({f"source-{n}": ([0.5 - n / 99], [0.625]) for n in range(20)}, baseline="")
    del study.variants[sources:], study.trials[sources:]
    for trial in study.trials if not has_sifid else []:
        del trial.metrics["sifid"]
    summary = summary_json(study)
    assert (champion(study), summary["baseline"], summary["comparisons"]) == (None, None, [])
    assert [each["metrics"]["diversity"] for each in summary["variants"]] == [0.625] * sources
    assert summary["answer"].startswith(f"{sources} of {sources} trial")
    for name, text in everything_written(study, tmp_path).items():
        assert not re.findall("baseline|champion|verdict|without a score", text.lower()), name
        assert text.count("0.625") == min(sources, 16 if name == "terminal" else 20), name
    assert len(pq.read_table(tmp_path / "reports/study/results.parquet")) == sources


def test_the_page_shows_the_pictures_in_its_folder(tuning, tmp_path):
    folder = Workspace(tmp_path).report("study")
    folder.mkdir(parents=True)
    for name in ("accepted.jpg", "<last>_stage.PNG"):
        PIL.Image.new("L", (4, 4)).save(folder / name)
    page = (write_report(tuning, Workspace(tmp_path)) / "report.html").read_text()
    assert re.findall(r'<img alt="(.*?)" src="data:(.*?);', page) == [
        ("&lt;last&gt; stage", "image/png"),
        ("Accepted", "image/jpeg"),
    ]
    assert json.loads((folder / "summary.json").read_text())["notes"] == []


def test_mlflow_s_table_follows_the_declared_metrics(tuning, make_study):
    studies = tuning, make_study({"none": [0.5]})
    view, of_detectors = (json.loads(json.loads(table_view(each))["state"]) for each in studies)
    assert (view["orderByKey"], view["orderByAsc"]) == ("metrics.`sifid`", True)
    assert "metrics.`diversity`" in view["selectedColumns"]
    assert not of_detectors["orderByAsc"]
