"""What is kept between commands is never taken for that of other code."""

import shutil
import subprocess
import sys
import time

from orchestrator.release import PACKAGES, ROOT

SCRIPT = """
import pathlib, sys
from orchestrator.trainers.memo import remembered
from orchestrator.workspace import Workspace
if len(sys.argv) > 2:
    pathlib.Path("nets/errors.py").write_text(sys.argv[2])
print(remembered(Workspace(pathlib.Path("runs")), "key", lambda: sys.argv[1]))
"""


def test_a_result_lasts_until_the_code_is_edited(tmp_path):
    def ask(*arguments):
        time.sleep(1.1)  # The kernel tells a process's start only to the second.
        command = [sys.executable, "-c", SCRIPT, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package)
    edited = (ROOT / "nets/errors.py").read_text() + "# Edited while a process runs.\n"
    assert [ask("first"), ask("second")] == ["first", "first"]
    assert [ask("stale", edited), ask("third")] == ["stale", "third"]
