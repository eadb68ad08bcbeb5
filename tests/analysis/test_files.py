import csv
import json
import re
import subprocess
import sys

import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import pytest

import orchestrator
from nets.evaluation.detections import Detections
from nets.evaluation.metrics import score
from nets.samples import Truth
from orchestrator.analysis import compare
from orchestrator.reporting.external import read_results
from orchestrator.reporting.files import write_report
from orchestrator.reporting.summary import summary_json
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Search
from orchestrator.workspace import Workspace

AWKWARD = [
    "a_b & 50% #1 $x^2$ {~}",
    "\\input{missing}",
    "[1]*|`two`\nlines",
    '=1+1,"q"',
    "<script>alert(1)</script>",
    "λ=1e-4 café 注意 🚢",
]
BASE = [0.301234567891, 0.352, 0.333]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def awkward(make_study):
    results = {name: [0.3 + 0.011 * i, 0.36, 0.34] for i, name in enumerate(AWKWARD)}
    results["failing"] = [0.4, "failed", "pending"]
    study = make_study({"base": BASE} | results, question=" ".join(AWKWARD), notes=AWKWARD)
    for trial in study.trials:
        trial.error = AWKWARD[4]
        trial.metrics |= {f"class/{AWKWARD[4]}/map50_95": 0.2, "set/inshore/map50_95": 0.1}
    return study


def test_results_hold_every_trial_unrounded(awkward, workspace):
    table = pq.read_table(write_report(awkward, workspace) / "results.parquet")
    assert table.column_names[:9] == [
        *("variant", "seed", "status", "run_id"),
        *("precision", "recall", "f1", "map50", "map50_95"),
    ]
    assert {"attention", "parameters", "set/inshore/map50_95"} <= set(table.column_names)
    assert table["map50_95"].to_pylist()[:3] == BASE
    assert table["status"].to_pylist()[-2:] == ["failed", "pending"]
    differences = [row["difference"] for row in summary_json(awkward)["comparisons"]]
    assert compare(table, "base", "map50_95")["difference"].to_pylist() == differences


def test_the_csv_holds_no_formula_and_reads_back(awkward, workspace):
    path = write_report(awkward, workspace) / "results.csv"
    with path.open(encoding="utf-8", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    assert summary_json(read_results(path))["comparisons"] == summary_json(awkward)["comparisons"]


def test_the_csv_reads_back_when_a_factor_has_a_scores_name(make_study, workspace):
    study = make_study({"base": BASE}, levels={"base": {"f1": "off"}})
    assert len(read_results(write_report(study, workspace) / "results.csv").trials) == len(BASE)


def test_the_page_is_self_contained_and_keeps_text_as_text(awkward, workspace):
    for trial in awkward.trials:
        trial.history = [{"epoch": 1, "loss": 1}, {"epoch": 2, "loss": np.nan, "map50_95": 0.2}]
        trial.history.append({"epoch": 3, "loss": 0.5, "map50_95": 0.3})
        trial.metrics["test/map50_95"] = 0.25
        files = TrialFiles.of(workspace, trial.identity)
        files.figures.mkdir(parents=True)
        PIL.Image.new("RGB", (8, 8)).save(files.examples)
    html = (write_report(awkward, workspace) / "report.html").read_text(encoding="utf-8")
    assert "<script" not in html
    assert not re.search(r"\b(nan|inf)\b", re.sub('base64,[^"]*', "", html))
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', html)
    )
    assert html.count("data:image/jpeg") == 2
    for section in ("Test split", "Learning curves", "inshore", "Trials without", awkward.command):
        assert section in html


def test_markdown_rows_keep_their_columns(awkward, workspace):
    text = (write_report(awkward, workspace) / "table.md").read_text(encoding="utf-8")
    rows = text.split("\n\n")[0].splitlines()
    assert len(rows) == 2 + len(awkward.variants)
    assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1


@pytest.mark.parametrize("search", [None, Search(objectives=["map50_95", "parameters"])])
@pytest.mark.parametrize(
    "results",
    [
        {"a": [], "b": []},
        {"a": [0.3]},
        {"a": ["failed"] * 2, "b": [0.3, 0.4]},
        {"a": [0.0, 0.0], "b": [0.0, 0.0]},
        {"a": ["running"], "b": ["pruned"]},
    ],
)
def test_a_study_in_any_state_has_a_report(make_study, workspace, results, search):
    study = make_study(results, search=search, max_seeds=4)
    for trial in study.trials:
        trial.stage = "search" if search else "compare"
    html = (write_report(study, workspace) / "report.html").read_text(encoding="utf-8")
    assert "Initialisation: from scratch" in html
    assert not re.search(r"\b(nan|inf|None)\b", re.sub('base64,[^"]*', "", html))


def test_images_are_resampled_in_pairs(make_study, workspace):
    count = 60
    boxes = np.tile([10.0, 10, 50, 50], (count, 1))
    image, labels = np.arange(count), np.zeros(count, np.int64)
    truth = Truth(
        classes=("ship",),
        names=[str(index) for index in image],
        sizes=np.full((count, 2), 64),
        image=image,
        boxes=boxes,
        labels=labels,
        crowd=np.zeros(count, bool),
    )
    detections = Detections(image=image, boxes=boxes, scores=np.full(count, 0.9), labels=labels)
    found = {"base": 30, "same": 30, "more": 45}
    study = make_study({name: [n / count, n / count + 0.001] for name, n in found.items()})
    for trial in study.trials:
        matches = score(truth, detections[: found[trial.variant]]).matches
        matches.save(TrialFiles.of(workspace, trial.identity).matches)
    study.save(workspace)  # As an earlier release did, without replicates.
    # A quarter of the images separate the two. As neighbours, they count as 8 of 31 blocks.
    spread = 2.36 * np.sqrt(0.25 * 0.75 / 30)
    for _ in ("computed", "cached"):
        report = orchestrator.load(study.name, workspace.root).report
        summary = json.loads((report.parent / "summary.json").read_text())
        assert summary["image_half_widths"] == {"same": 0, "more": pytest.approx(spread, rel=0.15)}
        report.unlink()


def test_reports_import_no_heavy_library():
    code = (
        "import sys, orchestrator.reporting.files\n"
        "print(*{'torch', 'ray', 'mlflow', 'matplotlib', 'scipy.stats'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
