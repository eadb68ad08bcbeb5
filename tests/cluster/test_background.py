import sys
import time

import pytest

from orchestrator.remote.background import Background


@pytest.fixture
def start(tmp_path):
    background = Background(tmp_path / "it's here")

    def start(code):
        background.start([sys.executable, "-c", code], tmp_path, {"WORD": "hush"})
        return background

    yield start
    background.stop(0)


def test_both_streams_and_the_exit_code_can_be_had_again_and_again(start, capfd):
    background = start("import os, sys; print(len(os.environ['WORD'])); sys.exit('bad')")
    for _ in range(2):
        assert background.follow() == 1
        assert capfd.readouterr() == ("4\n", "bad\n")
    assert not any(b"hush" in file.read_bytes() for file in background.folder.iterdir())
    assert start("raise SystemExit(7)").follow() == 7 and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("handler", "patience", "code"),
    [("lambda *_: sys.exit(130)", 60, 130), ("s.SIG_IGN", 0.3, 137)],
)
def test_stopping_asks_first_and_then_kills(start, handler, patience, code):
    background = start(f"import signal as s, sys; s.signal(15, {handler}); print(); s.pause()")
    while not background.output.read_bytes():
        time.sleep(0.02)
    assert background.running and background.code is None
    background.stop(patience)
    assert not background.running and background.code == code


def test_a_command_lost_with_its_supervisor_is_not_taken_for_running(start, capfd):
    background = start("import os; os.killpg(0, 9)")
    assert background.follow() is None and not background.running
