"""MLflow's pages in a real Chromium, as `ui` serves them. `test_services.py` has other servers."""

import subprocess
import sys

import pytest

from tests.tracking import pages


@pytest.mark.slow
@pytest.mark.engine
def test_the_printed_link_leads_to_everything(browser, make_study, weights, workspace, start, port):
    study = pages.record(workspace, make_study, weights)
    command = [sys.executable, "-m", "orchestrator.ui", "--workspace", workspace.root]
    server = start([*command, "--port", str(port)], port, stdout=subprocess.PIPE, text=True)
    pages.check_all(browser, pages.printed_link(server.stdout, study.name), study)
