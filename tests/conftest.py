import os
import signal
from pathlib import Path

import pytest

import orchestrator  # noqa: F401 - turns the libraries' telemetry off before any test imports them

# A background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the `ssdd`, `dashcam`, `exdark` and `bccd` datasets."""
    folder = os.environ.get("ORCHESTRATOR_TEST_DATA")
    if not folder:
        pytest.skip("ORCHESTRATOR_TEST_DATA is not set")
    return Path(folder)
