"""What a reader must find on MLflow's pages, whichever server shows them."""

import re
import shutil
from statistics import mean

import PIL.Image
from playwright.sync_api import expect

from orchestrator.analysis.findings import champion
from orchestrator.reporting.digest import digest, reason
from orchestrator.storage.files import TrialFiles
from orchestrator.tracking.registry import register_champion
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.detector.package import save_package

PATIENCE = 180_000
"""Milliseconds. Nothing waits this long unless the machine is slow, or the test fails."""
QUESTION = "Does *this* ![help](//images.invalid/a.png) <b>much</b>?"
SCORES = {
    "none": [0.400, 0.410, 0.405, 0.395],
    "a|lucky_": [0.700, 0.300, 0.350, 0.340],
    "steady": [0.500, 0.512, 0.504, 0.494],
}
"""The best seed is not of the best variant, and MLflow would chart only ten of the twelve."""


def record(workspace, make_study, weights, name="placement"):
    """A finished study with its figures, report and registered model."""
    study = make_study(SCORES, name=name, seeds=4, question=QUESTION)
    for trial in study.trials:
        files = TrialFiles.of(workspace, trial.identity)
        PIL.Image.new("RGB", (64, 48), "teal").save(files.examples)
        shutil.copy(weights, files.weights)
        del trial.history[0]["map50_95"]  # Few studies validate their first epoch.
        trial.metrics["class/ship/map50_95"], trial.seconds = 0.5, 90
    (report := workspace.report(name)).mkdir(parents=True)
    (report / "report.html").write_text("<h1>The whole report</h1>")
    with Tracker(workspace, study, answer=digest) as tracker:
        assert tracker.flush()
        best = champion(study)
        register_champion(workspace, study, best, save_package, reason(study, best.identity))
        tracker.attach(report)
    return study


def printed_link(lines, name):
    return next(line for line in lines if line.startswith(f"  {name}: ")).split()[-1]


class Reader:
    """Starts at a study's link, in a new profile. It drops requests to other hosts."""

    def __init__(self, browser, link):
        expect.set_options(timeout=PATIENCE)
        self.context = browser.new_context(viewport={"width": 1440, "height": 900})
        self.context.set_default_timeout(PATIENCE)
        self.experiment, self.link, self.outside = link.partition("/runs/")[0], link, []
        self.context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), self._drop)
        self.page = self.context.new_page()

    def _drop(self, route):
        self.outside.append(route.request.url)
        route.abort()

    def follow(self, name):
        """A link of the answer."""
        self.page.goto(self.link)
        self.page.get_by_role("link", name=name, exact=True).click()
        return self.page


def check_answer(reader):
    page = reader.page
    page.goto(reader.link)
    expect(page.get_by_role("heading", name=QUESTION)).to_be_in_viewport()
    rows = [
        r"Variant.*Verdict",
        r"^steady4\s*50\.25 ±0\.75\+10\.00\[\+9\.\d\d, \+10\.\d\d\]better$",
        r"^a\|lucky_4.*unclear$",
        r"^none4.*baseline$",
    ]
    expect(page.get_by_role("row")).to_have_text(list(map(re.compile, rows)))
    expect(page.get_by_role("cell", name="baseline")).to_be_in_viewport(ratio=0.99)
    # The assistant's panel opens on a first visit, and leaves Compare no room for its files.
    page.get_by_role("button", name="Close", exact=True).click()


def check_report(reader):
    with reader.context.expect_page() as opened:
        reader.follow("Report")
    with opened.value as tab:
        pane = tab.frame_locator("iframe.mlflow-html-iframe")
        expect(pane.get_by_role("heading", name="The whole report")).to_be_visible()


def check_trials(reader):
    page = reader.follow("Trials")
    expect(page.get_by_text("12 matching runs")).to_be_visible()
    for place, name in enumerate(["a|lucky_ seed 0", "steady seed 1"]):
        expect(page.locator(f".ag-row[row-index='{place}']").first).to_contain_text(name)
    for column in ("factor.attention", "seed", "map50_95"):
        expect(page.get_by_role("columnheader", name=column).first).to_be_in_viewport()
    expect(page.get_by_text("1.5min").first).to_be_visible()

    for place in (0, 1):
        page.locator(f".ag-row[row-index='{place}']").get_by_role("checkbox").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".axis-title").first).to_have_text("factor.attention")
    page.get_by_text("predictions.jpg").click()
    expect(page.locator("img[src^='blob:']:visible")).to_have_count(2)


def check_curves(reader, study):
    page = reader.follow("Mean curves")
    for variant in SCORES:
        expect(page.locator(".ag-row", has_text=variant).first).to_be_visible()
    expect(page.locator(".js-plotly-plot .js-line").first).to_be_attached()
    plot = page.locator(".js-plotly-plot").first
    ends = plot.evaluate("plot => plot.data.filter(line => !line.fill).map(line => line.y.at(-1))")
    assert {round(end, 4) for end in ends} == {round(mean(each), 4) for each in SCORES.values()}

    page.goto(f"{reader.experiment}/runs/{study.trials[0].run_id}/model-metrics")
    charts = page.get_by_test_id("experiment-view-compare-runs-card")
    expect(charts.nth(0)).to_contain_text("loss")
    expect(charts.nth(1)).to_contain_text("map50_95")
    expect(charts.nth(1).locator(".js-line").first).to_be_attached()


def check_model(reader):
    page = reader.follow("Registered model")
    expect(page.get_by_text(re.compile(r"^@\s*champion$"))).to_be_visible()
    page.get_by_text("Version 1").click()
    why = page.get_by_text(re.compile("Chosen by the sweep.*median of the 4 seeds.*verdict better"))
    expect(why.last).to_be_visible()
    for text in ("Inputs (1)", "Outputs (1)"):
        expect(page.get_by_text(text)).to_be_visible()

    page.goto(f"{reader.experiment}/models")
    expect(page.get_by_role("link", name="steady seed 0").first).to_be_visible()


def check_all(browser, link, study):
    reader = Reader(browser, link)
    with reader.context:
        for check in (check_answer, check_report, check_trials, check_model):
            check(reader)
        check_curves(reader, study)
    assert not reader.outside, reader.outside
