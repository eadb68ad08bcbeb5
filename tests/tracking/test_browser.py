"""MLflow's pages in a real Chromium with a new profile, as `ui` serves them."""

import shutil
import subprocess
import sys

import pytest

from orchestrator.tracking.registry import register_champion
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.detector.package import save_package

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(60_000)
        yield page


@pytest.mark.slow
def test_the_table_the_comparison_and_the_model(page, make_study, weights, workspace, start, port):
    from playwright.sync_api import expect

    study = make_study({"none": [0.3, 0.2], "simam": [0.5, 0.4]})
    for variant, loss in zip(study.variants, ["ciou", "siou"], strict=True):
        variant.levels["loss"] = loss
    for trial in study.trials:
        del trial.history[0]["map50_95"]  # Few studies validate their first epoch.
    shutil.copy(weights, workspace.trials / "simam1" / "weights.safetensors")
    with Tracker(workspace, study) as tracker:
        tracker.flush()
        register_champion(workspace, study, study.trials[3], save_package)
    command = [sys.executable, "-m", "orchestrator.ui", "--workspace", workspace.root]
    server = start([*command, "--port", str(port)], port, stdout=subprocess.PIPE, text=True)
    link = next(line for line in server.stdout if "placement: " in line).split()[-1]
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    def check_table():
        names = ["simam seed 0", "simam seed 1", "none seed 0", "none seed 1"]
        expect(page.get_by_text("4 matching runs")).to_be_visible()
        for place, name in enumerate(names):
            expect(page.locator(f".ag-row[row-index='{place}']").first).to_contain_text(name)
        for column in ("factor.attention", "factor.loss", "seed", "map50_95"):
            expect(page.get_by_role("columnheader", name=column).first).to_be_in_viewport()

    page.goto(link)
    check_table()

    page.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare").click()
    axes = page.locator(".axis-title")
    expect(axes.first).to_have_text("factor.attention")

    page.goto(f"http://127.0.0.1:{port}/#/models/placement")
    expect(page.get_by_text("champion")).to_be_visible()
    page.get_by_text("Version 1").click()
    expect(page.get_by_role("link", name="simam seed 1")).to_be_visible()
    for text in ("Inputs (1)", "Outputs (1)", study.dataset_digest):
        expect(page.get_by_text(text)).to_be_visible()

    # Without the link, MLflow starts on its own table and offers ours in its menu.
    page.evaluate("localStorage.clear()")
    page.goto(f"http://127.0.0.1:{port}/#/experiments/1/runs")
    expect(page.get_by_text("5 matching runs")).to_be_visible()
    page.get_by_role("button", name="Views").click()
    page.get_by_role("menu").get_by_text("Trials").click()
    check_table()
    assert not [url for url in asked if url.startswith("http") and "//127.0.0.1:" not in url]
