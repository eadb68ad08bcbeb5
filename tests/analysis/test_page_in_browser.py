"""The report in a real Chromium: on a phone, in MLflow's pane and on a desktop."""

import shutil

import pytest

from orchestrator.reporting.files import write_report
from orchestrator.study.record import Search, Trial
from orchestrator.workspace import Workspace

pytestmark = [pytest.mark.slow, pytest.mark.engine]

WIDTHS = [390, 780, 1400]
LONG = ["attention-at-every-level+wise-iou+stride-4-level", "W" * 40, "<b>注意</b>"]
CUT_OFF = """() => [...document.querySelectorAll('main *:not(svg *, .drawing > div, .drawing svg)')]
    .filter(each => each.checkVisibility())
    .filter(each => each.getBoundingClientRect().right > innerWidth
        || (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
    .map(each => each.outerHTML.slice(0, 120))"""
TEXT_OUTSIDE_ITS_CHART = """() => [...document.querySelectorAll('figure > svg text')]
.filter(text => {
    const own = text.getBoundingClientRect(), all = text.closest('svg').getBoundingClientRect();
    return own.left < all.left - 1 || own.right > all.right + 1
        || own.top < all.top - 1 || own.bottom > all.bottom + 1;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def reports(make_curved, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("runs"))
    search = Search(objectives=["map50_95", "parameters"], importance={"train.lr": 0.7, "b": 0.3})
    searched = make_curved(3, name="search", search=search)
    for n in range(12):
        levels = {f"train.a_long_key_{key}": 0.001 * n for key in range(9)}
        changes = {"name": f"config-{n}", "levels": levels, "cost": {"parameters": 1e6 * n}}
        searched.variants.append(searched.variants[0].model_copy(update=changes))
        fields = {"stage": "search", "status": "finished", "metrics": {"map50_95": n / 30}}
        searched.trials.append(Trial(identity=f"s{n}", variant=f"config-{n}", seed=99, **fields))
    many = make_curved(14, LONG, name="many")
    many.trials[-1].status, many.trials[-1].error = "failed", "/a/long/path" * 30
    return {
        s.name: write_report(s, workspace) for s in (make_curved(5, name="few"), many, searched)
    }


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards the page must have asked for nothing else, and logged nothing."""
    context, trouble = browser.new_context(), []

    def open_file(path, width):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 844})
        own = (path.as_uri(), "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or trouble.append(sent.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.message))
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert trouble == []


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["few", "many", "search"])
def test_nothing_is_cut_off(reports, visit, name, width):
    page = visit(reports[name] / "report.html", width)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate(TEXT_OUTSIDE_ITS_CHART) == []


@pytest.mark.parametrize("width", WIDTHS)
def test_the_answer_is_whole(reports, visit, width):
    page = visit(reports["few"] / "report.html", width)
    headline = page.get_by_text("variant-1 is better than the baseline").first.bounding_box()
    assert headline["y"] + headline["height"] < 300
    rows = page.locator("[data-name=differences] tbody tr")
    for row, verdict, side in ((rows.first, "better", 1), (rows.last, "worse", -1)):
        parts = [row.get_by_text(verdict), row.get_by_text("["), row.locator(".range")]
        *_, line = boxes = [part.bounding_box() for part in parts]
        assert all(0 <= box["x"] < box["x"] + box["width"] <= width for box in boxes)
        assert side * (line["x"] - row.locator(".zero").bounding_box()["x"]) > 20
        assert width == 390 or line["y"] < 844


def test_every_exhibit_downloads_from_the_page_alone(reports, visit, tmp_path):
    folder = reports["few"]
    page = visit(shutil.copy(folder / "report.html", tmp_path / "alone.html"), 780)
    assert page.locator("figure:not(:has(a[download]))").count() == 0
    offered = {link.get_attribute("download") for link in page.locator("a[download]").all()}
    assert {path.name for path in folder.glob("figures/*")} <= offered
    assert {path.name for path in folder.glob("tables/*")} <= offered
    for name in ("figures/differences.pdf", "figures/curves.png", "tables/scores.csv"):
        with page.expect_download() as started:
            page.locator(f"a[download='{(folder / name).name}']").click()
        assert started.value.path().read_bytes() == (folder / name).read_bytes()


def test_the_contents_lead_to_the_parts_in_order(reports, visit):
    page = visit(reports["few"] / "report.html", 390)
    links = page.get_by_role("navigation", name="Contents").get_by_role("link")
    order = ["Answer", "Why", "Details", "For the paper", "Reproduction"]
    assert (titles := links.all_inner_texts()) == [title for title in order if title in titles]
    links.get_by_text("Details").click()
    assert abs(page.get_by_role("heading", name="Details").bounding_box()["y"]) < 100


def test_in_print_tables_keep_their_columns_and_nothing_is_cut_off(reports, visit):
    page = visit(reports["many"] / "report.html", 718)  # A4 less its margins.
    page.emulate_media(media="print")
    assert page.evaluate(CUT_OFF) == []
    assert page.locator("[data-name=scores] thead").is_visible()
    assert not page.locator("a[download]").first.is_visible()
