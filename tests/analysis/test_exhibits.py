"""What the page shows is saved, at the size of an article's column, and says what is true."""

import csv
import re
from math import inf, nan
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

from orchestrator.analysis.findings import Findings
from orchestrator.reporting import charts, comparisons, costs, figures, formats
from orchestrator.reporting.exhibition import Exhibition
from orchestrator.reporting.exhibits import Chart, Intervals, Picture, Row, Series, Table
from orchestrator.reporting.files import write_report
from orchestrator.reporting.tables import Cell
from orchestrator.workspace import Workspace

AWKWARD = "$x^2$ <b>&\x07 λ\n注意"


def saved(folder, *exhibits):
    exhibition = Exhibition(folder, notes := [])
    html = exhibition.show(*exhibits)
    exhibition.save()
    assert notes == []
    return html


def test_every_figure_is_a_column_wide_pdf_and_png(make_curved, tmp_path):
    folder = write_report(make_curved(3, [AWKWARD]), Workspace(tmp_path))
    for name in ("differences", "curves", "loss", "cost-parameters"):
        pdf = (folder / f"figures/{name}.pdf").read_bytes()
        assert float(re.search(rb"/MediaBox \[0 0 ([\d.]+)", pdf)[1]) == 3.25 * 72
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
        png = PIL.Image.open(folder / f"figures/{name}.png")
        assert png.width == pytest.approx(3.25 * 300, abs=1)
        assert 0.005 < (np.asarray(png.convert("L")) < 128).mean() < 0.15


def test_files_of_an_earlier_report_go_and_the_users_stay(make_curved, make_study, tmp_path):
    folder = write_report(make_curved(3), Workspace(tmp_path))
    assert (folder / "figures/curves.pdf").is_file() and (folder / "tables/test.csv").is_file()
    (folder / "figures/mine.pdf").touch()
    write_report(make_study({"base": [0.3, 0.31], "new": [0.4, 0.42]}), Workspace(tmp_path))
    assert {path.stem for path in (folder / "figures").iterdir()} == {"differences", "mine"}
    assert not (folder / "tables/test.csv").exists()


def test_names_are_safe_and_unique_and_text_stays_text(tmp_path):
    series = [Series(AWKWARD, [1, 2, 3], [1, nan, inf], [0, 0, -inf], [2, nan, inf])]
    names = ["../Up", "up", "注意", "x" * 300]
    html = saved(tmp_path, *(Chart(name, AWKWARD, AWKWARD, AWKWARD, series) for name in names))
    assert {path.stem for path in tmp_path.rglob("*.pdf")} == {"up", "up-2", "figure", "x" * 60}
    svg = ElementTree.fromstring(re.search("(?s)<svg.*?</svg>", html)[0])
    assert [text.text for text in svg.iter("text")].count("$x^2$ <b>& λ 注意") == 3
    assert "<b>" not in html and not re.search("nan|inf", ElementTree.tostring(svg, "unicode"))


def test_a_tables_csv_has_numbers_and_no_formula(tmp_path):
    columns = {"Variant": ["=1+1", "-b"], "Score": [Cell("-1.50", "±0.20"), Cell("+2.00")]}
    saved(tmp_path, Table("t", "", columns))
    with (tmp_path / "tables/t.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [
        ["Variant", "Score", "Score ±"],
        ["'=1+1", "-1.50", "0.20"],
        ["'-b", "2.00", ""],
    ]


def test_a_pictures_files_follow_its_content(tmp_path):
    for colour in ("red", "red", "blue"):
        PIL.Image.new("RGB", (60, 40), colour).save(source := tmp_path / "source.png")
        saved(tmp_path, Picture("p", "", source))
        made = PIL.Image.open(tmp_path / "figures/p.png")
        assert made.tobytes() == PIL.Image.open(source).tobytes()


def test_a_figure_that_cannot_be_saved_is_a_note(make_study, tmp_path):
    study, workspace = make_study({"base": [0.3]}), Workspace(tmp_path)
    workspace.report("study").mkdir(parents=True)
    (workspace.report("study") / "sheet.jpg").write_text("cut short")
    page = (write_report(study, workspace) / "report.html").read_text("utf-8")
    assert "The files of the figure sheet could not be made" in page


@pytest.mark.parametrize("reach", [2, 50])
def test_a_dashed_interval_is_explained(tmp_path, reach):
    rows = [Row("a", 0, -1, 1), Row("b", 0, -1, 1), Row("c", 0, -reach, reach)]
    html = saved(tmp_path, Intervals("plot", "", "", rows))
    assert ("A dashed line" in html) == ('stroke-dasharray="4 3"' in html) == (reach == 50)


def test_series_differ_without_colour():
    series = [Series(f"s{n}", [1, 2], [1, 2], style=n % 3) for n in range(8)]
    looks = [mark.style for mark in charts.ChartLayout(Chart("c", "", "", "", series)).marks]
    assert len({each.dash for each in looks}) == len({each[2:] for each in looks}) == 8


@pytest.mark.parametrize("seed", range(40))
def test_an_axis_covers_its_values_and_its_labels_differ_and_fit(seed):
    draw = np.random.default_rng(seed)
    size = 10.0 ** draw.integers(-9, 8)
    values = (size * (draw.choice([0, 1000]) + draw.normal(size=5))).tolist()
    axis = charts.Axis.covering(values, 250).between(0, 250)
    assert axis.low < min(values) and max(values) < axis.high
    assert axis.ticks and [
        float(text.replace(",", "").replace("−", "-")) for _, text in axis.labels
    ] == pytest.approx(axis.ticks, rel=1e-9, abs=0)
    assert all(np.diff([axis(tick) for tick in axis.ticks]) > axis.label_width)


def test_a_long_interval_plot_keeps_its_first_and_last_rows_within_a_page():
    rows = [Row(f"v{n}", -n, -n - 1, -n + 1) for n in range(300)]
    layout = charts.IntervalsLayout(Intervals("i", "", "Δ", rows))
    labels = [lines[0] for _, lines, _ in layout.rows]
    assert (labels[0], labels[20], labels[-1]) == ("v0", "… 260 more", "v299")
    assert layout.height / charts.WIDTH * 3.25 < 8


@pytest.mark.parametrize("count", [7, 8, 9, 20, 40])
def test_no_variant_vanishes_from_the_curves_or_the_tables(make_curved, count):
    findings = Findings(make_curved(count))
    names = {standing.name for standing in findings.standings}
    curves = [c for c in figures.learning_curves(findings) if c.name.startswith("curves")]
    drawn = [series for chart in curves for series in chart.series]
    assert {series.titles[0] if series.titles else series.label for series in drawn} == names
    assert {"variant-1", f"variant-{count - 1}"} <= {series.label for series in drawn}
    assert all(chart.series[0].label == "base" for chart in curves)
    assert {row.label for row in comparisons.differences(findings).rows} == names - {"base"}
    assert {cell.text for cell in comparisons.scores(findings).columns["Variant"]} == names


def test_cost_is_drawn_from_zero_with_error_bars_and_only_where_it_differs(make_curved):
    findings = Findings(study := make_curved(4))
    chart, _ = costs.cost_exhibits(findings)
    assert chart.name == "cost-parameters" and charts.ChartLayout(chart).x.low <= 0
    spread = 100 * np.std([t.metrics["map50_95"] for t in study.trials[:3]], ddof=1)
    assert chart.series[0].high[0] - chart.series[0].y[0] == pytest.approx(spread)
    for index, variant in enumerate(study.variants):
        variant.cost |= {"parameters": 6e6 + index, "latency_ms": 4 + index / 10}
    (table,) = costs.cost_exhibits(findings)
    assert "no trade-off" in table.caption


def test_a_figure_is_converted_again_only_if_it_or_its_files_changed(tmp_path):
    converted = []

    def convert(text):
        converted.append(text)
        return dict.fromkeys(formats.SUFFIXES, text.encode())

    def report(text):
        conversions = formats.Conversions(tmp_path)
        for name, data in conversions.files("figure", convert, text).items():
            (tmp_path / name).write_bytes(data)
        conversions.save()
        return (tmp_path / "figure.png").read_text()

    assert [report(text) for text in "aab"] == list("aab") and converted == ["a", "b"]
    (tmp_path / "figure.png").write_text("edited")
    assert report("b") == "b"
