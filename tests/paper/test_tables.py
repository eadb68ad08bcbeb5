import re
import shutil
import subprocess

import numpy as np
import pytest

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.hindsight import view_of
from orchestrator.reporting.files import write_report
from orchestrator.reporting.paper.section import Paper
from orchestrator.study.record import Metric, Search
from orchestrator.trainers.description import changes
from tests.paper.conftest import FACTORS

HOSTILE = [
    "a_b & 50% #1 $x^2$ {~}",
    "\\input{missing}}",
    "[1]*|`two`\nlines--",
    "*λ=1e-4 café ǖ 注意 🚢",
    "W" * 70,
]
FIGURE = r"\begin{figure}[tp]\includegraphics[width=\linewidth]{%s}\caption{A figure.}\end{figure}"
ARTICLE = r"""\documentclass[twocolumn]{article}%s\begin{document}
\input{methods} See Table~\ref{tab:%s}. \input{table} \InputIfFileExists{table-test}{}{} %s
\end{document}"""


def texts(study):
    paper = Paper(study, {"": Findings(study)})
    return paper.texts("table") | paper.texts("methods")


def table(study):
    """The Markdown table's columns by heading, and its notes."""
    rows, notes = texts(study)["table.md"].split("\n\n")[:2]
    cells = [
        [cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows.splitlines()
    ]
    return {column[0]: list(column[2:]) for column in zip(*cells, strict=True)}, notes


def test_the_table_has_ticks_the_best_in_bold_and_costs_that_differ(crossed):
    study = crossed(notes=["To follow the paper, set model.weights."])
    columns, notes = table(study)
    assert list(columns) == [
        *("attention", "loss", "blocks", "P", "R", "mAP50", "mAP50:95", "AP75", "APs", "APm"),
        *("APl", "Δ", "95% interval", "Params (M)", "GFLOPs", "Latency (ms)"),
    ]
    ticks = ["".join(cell or "." for cell in columns[factor]) for factor in FACTORS]
    assert ticks == [".✓..✓✓.✓", "..✓.✓.✓✓", "...✓.✓✓✓"]
    for heading, row in [("mAP50:95", 4), ("AP75", 3)]:
        assert [index for index, cell in enumerate(columns[heading]) if "**" in cell] == [row]
    assert len(set(columns["Params (M)"])) == 8 and columns["Params (M)"][0] == "0.38216"
    assert set(columns["GFLOPs"]) == {"0.0535"}
    assert "siou in place of ciou" in notes and "YOLOv7-tiny at width 0.25" in notes
    assert not re.search(r"\b[Ss]et \b|margin|--", notes)
    assert r"\label{tab:study}" in texts(study)["table.tex"]


def test_a_factor_with_several_levels_shows_their_names(crossed):
    losses = {name: {"loss.box": name} for name in ("ciou", "siou", "giou")}
    columns, _ = table(crossed({"attention": FACTORS["attention"], "loss": losses}))
    assert columns["loss"] == ["ciou", "ciou", "siou", "giou", "siou", "giou"]


@pytest.mark.parametrize(
    ("level", "noise", "pattern"),
    [
        (2014, 0.3, r"201\d\.\d ±0\.[1-9]"),
        (2e-6, 1e-11, r"0\.\d+ ±0\.0+[1-9]"),
        (2014, 0, "201[45]"),
    ],
)
def test_a_spread_is_never_rounded_to_nothing(make_study, level, noise, pattern):
    scores = level + noise * np.array([-1, 0, 1])
    metrics = [Metric(name="loss", label="loss", better="lower", percent=False)]
    study = make_study({"a": scores, "b": scores[::-1] * 1.0005}, metric="loss", metrics=metrics)
    for trial in study.trials:
        trial.metrics = {"loss": trial.metrics["map50_95"]}
    first, second = table(study)[0]["loss ↓"]
    assert first.startswith("**") and re.fullmatch(pattern, second)


def test_the_methods_state_what_was_really_done(crossed):
    text = texts(crossed(max_seeds=8))["methods.md"]
    for fact in [
        "YOLOv7-tiny at width 0.25 on 160-pixel images",
        "from scratch for 16 epochs at batch 16",
        "Muon",
        "1,200 training images (3,456 objects) and 96 validation images (207 objects)",
        "in 3 classes",
        "after removing 7 training images for copying",
        "“simam” has SimAM attention after neck.p3",
        "“siou” has the SIoU box loss",
        "seeds were added one at a time",
        "the 7 comparisons and every number of seeds",
        "PyTorch 2.9.1",
        "4 GPUs (NVIDIA A10, bf16)",
    ]:
        assert fact in text
    assert "head:6379" not in text


@pytest.mark.parametrize(
    ("keys", "words", "reverse"),
    [
        (
            {"model.attention": [{"kind": "my.gates:Gate", "at": 12, "args": {"depth": 2}}]},
            "Gate (depth = 2) attention after backbone.elan1",
            "no Gate (depth = 2) attention after backbone.elan1",
        ),
        ({"model.head": "anchor-free"}, "the anchor-free head", "the anchor-based head"),
        ({"model.upsample": "carafe"}, "CARAFE up-sampling", "the usual up-sampling"),
        ({"augment.mosaic": 0}, "no mosaic augmentation", "mosaic augmentation of 1"),
        ({"loss.box_gain": 0.1}, "loss.box_gain = 0.1", "loss.box_gain = 0.05"),
        (
            {"model.levels": ["p2", "p3", "p4"]},
            "detection at P2, P3 and P4",
            "detection at P3, P4 and P5",
        ),
    ],
)
def test_a_change_is_put_into_words_either_way(crossed, keys, words, reverse):
    study = crossed({"edit": {"no": {}, "yes": keys}})
    assert changes(study, *study.variants) == [words]
    assert changes(study, *study.variants[::-1]) == [reverse]


@pytest.fixture
def hostile(crossed):
    levels = {name: {"train.lr": 0.001 * (index + 1)} for index, name in enumerate(HOSTILE)}
    factors = {HOSTILE[0]: levels, HOSTILE[3]: {"no": {}, HOSTILE[1]: {"loss.box": "siou"}}}
    return crossed(factors, seeds=2, dataset=f"/data/{HOSTILE[0]}{HOSTILE[4]}")


@pytest.fixture
def searched(crossed):
    study = crossed({"loss": FACTORS["loss"]}, search=Search(objectives=["map50_95"]))
    study.factors = {}
    study.variants[1].levels = {f"augment.some_long_key_{i}": 0.12345 * i for i in range(14)}
    return study


@pytest.fixture
def widest(tested):
    """All that a usual study's table can have."""
    tested.views = ["mirrored"]
    for trial in tested.trials:
        trial.metrics["views/map50_95"] = trial.metrics["map50_95"]
    return view_of(tested, test=True)


def test_a_usual_study_has_one_table_and_another_for_its_steps(widest):
    latex = texts(widest)["table.tex"]
    assert re.findall(r"\\label{(.*?)}", latex) == ["tab:study.test", "tab:study.test-steps"]


def test_the_score_behind_the_difference_outlasts_precision_and_recall(widest):
    widest.view = None
    latex = texts(widest)["table.tex"]
    assert "& 2-view &" in latex and "& P &" not in latex


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize(("width", "media"), [(1000, "screen"), (1440, "screen"), (718, "print")])
def test_the_page_shows_it_as_a_table(widest, workspace, browser, width, media):
    with browser.new_page(viewport={"width": width, "height": 900}) as page:
        page.emulate_media(media=media)
        page.goto((write_report(widest, workspace) / "report.html").as_uri())
        shown = page.locator("[data-name=ablation] .table")
        assert shown.locator("thead").is_visible()
        assert shown.evaluate("each => each.scrollWidth <= each.clientWidth + 1")


@pytest.fixture
def long(make_study):
    return make_study({f"v{index}": [0.3 + index / 999, 0.31] for index in range(80)})


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("case", ["widest", "hostile", "searched", "long"])
def test_everything_compiles_in_two_columns_and_nothing_runs_over(request, workspace, case):
    folder = write_report(request.getfixturevalue(case), workspace)
    figures = [f"figures/{path.name}" for path in folder.glob("figures/*.pdf")]
    assert figures
    shown = "".join(FIGURE % figure for figure in figures)
    for packages, rest in [("", ""), (r"\usepackage{graphicx,amssymb}", shown)]:
        (folder / "paper.tex").write_text(ARTICLE % (packages, folder.name, rest))
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout
        assert not re.search("Overfull|Float too large|multiply defined", done.stdout), done.stdout
    assert "undefined" not in done.stdout
