"""The benchmarks' figures are only as good as their reading of a trainer's output."""

import sys
from contextlib import suppress

import psutil
import pytest

from benchmarks.loop import steps, timed, validations
from benchmarks.measure import Line, Run, measure
from benchmarks.training import together

TRAINING = "  0/9   0G  0.08  0.005  0  0.085  7  256:  {0}%|██ | {0}/4 [00:57<00:00,  1.31it/s]"
SCORING = "  Class  Images  Labels  P  R  mAP@.5  mAP@.5:.95:  50%|██ | 4/8 [00:02<00:02,  1.9it/s]"
SCORE = "  all  232  546  0.000446  0.0183  1.58e-05  {}"


def python(code):
    return [sys.executable, "-c", code]


def test_steps_and_validations_are_found_among_progress_bars():
    texts = [TRAINING.format(done) for done in (0, 1, 1, 2, 2, 3, 3, 4)] + [SCORING]
    texts += [SCORE.format("1.88e-06"), SCORE.format("1.88e-06")]
    run = Run([Line(text, second, second) for second, text in enumerate(texts)])
    assert [(a.wall_s, b.wall_s) for a, b in steps(run)] == [(3, 5), (5, 7)]
    assert [(a.wall_s, b.wall_s) for a, b in validations(run)] == [(7, 9)]


def test_a_run_is_stopped_once_it_is_measured():
    lines = "\n".join(TRAINING.format(done) for done in range(4))
    code = f"import time; print({lines!r}); time.sleep(30); print({TRAINING.format(4)!r})"
    assert len(timed(python(code), 1, steps, 1)["each_cpu_s"]) == 1


def test_a_childs_memory_is_counted_and_it_is_stopped_with_its_parent():
    child = "import os, time; x = b'1' * 2**28; print(os.getpid()); time.sleep(30)"
    parent = python(f"import subprocess; subprocess.run({python(child)!r})")
    run = measure(parent, until=lambda run: run.peak_gib > 0.25 and bool(run.lines))
    assert run.peak_gib > 0.25
    with suppress(psutil.NoSuchProcess):  # It can vanish at any of these steps.
        _, alive = psutil.wait_procs([psutil.Process(int(run.lines[0].text))], 3)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_failed_command_gives_no_figure():
    with pytest.raises(SystemExit, match=r"(?s)broken.*exited with 1"):
        measure(python("raise SystemExit('broken')"))


def test_parallel_trials_count_only_while_all_of_them_run():
    early, late = [0, 1, 2, 4, 6], [2, 4, 6, 7, 8]  # Each is twice as fast while alone.
    assert together([early, late]) == (2, 6, 3600)
    with pytest.raises(SystemExit, match="every trial running"):
        together([[0, 1], [2, 3]])
