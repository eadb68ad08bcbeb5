"""What a program is given, what is read of it, and how it ends."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys

import psutil
import pytest

from nets.errors import InputError
from orchestrator.execution.failures import Failure
from orchestrator.release import ROOT
from orchestrator.storage.backend import Storage
from orchestrator.trainers.contract import Stopped, TrialError
from tests.programs.conftest import alive, wait_for

FAMILY = """
    import subprocess
    stubborn = "import os, signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
    daemon = subprocess.run(["sh", "-c", "setsid sleep 600 >&2 & echo $!"], stdout=-1).stdout
    child = subprocess.Popen([sys.executable, "-c", stubborn], start_new_session=True)
    (OUT / "pids").write_text(f"{os.getpid()} {child.pid} {int(daemon)}")
    report(epoch=1, score=1)
"""


def function(folder, source, call="train:main", **keys):
    folder.write({"train.py": source})
    study = {"trainer": {"kind": "function", "call": call}, "metric": "score", **keys}
    folder.write({"study.yaml": json.dumps(study)})


def test_values_stay_single_arguments(folder):
    values = {"a": "two words; $(x) '{seed}\"", "b": "", "c": [1, "é"], "d": True, "e": {"f": 1e-5}}
    folder.script("(OUT / 'seen').write_text(json.dumps(ARGUMENTS)); report(score=1)")
    folder.study(
        *["{a}", "{b}", "{c}", "--d={d}", "{e.f}", "{{a}}", "${a}"], '{"k": 1}', 7, settings=values
    )
    folder.run()
    seen = [values["a"], "", '[1, "é"]', "--d=true", "1e-05", "{a}", "${a}", '{"k": 1}', "7"]
    assert json.loads((folder.files.out / "seen").read_text()) == seen


@pytest.mark.parametrize(
    ("run", "keys", "said"),
    [
        ("python train.py {out}", {}, "seed reaches no placeholder"),
        ("python train.py {seed}", {}, r'pass "\{out\}"'),
        ("python train.py {seed} {out} {lrr}", {"settings": {"lr": 1}}, "Did you mean 'lr'"),
        (
            "python train.py {seed} {out}",
            {"factors": {"f": {"a": {}, "b": {"lr": 2}}}},
            "'lr' has no effect.*reaches no placeholder",
        ),
        (
            "python train.py {seed} {out} {o.a}",
            {"settings": {"o": {"a": 1, "b": 1}}, "factors": {"f": {"a": {}, "b": {"o.b": 2}}}},
            "'o.b' has no effect",
        ),
        (
            "python train.py {seed} {out}",
            {"search": {"trials": 2, "space": {"lr": {"low": 0.1, "high": 1}}}},
            "'lr' has no effect",
        ),
        ("python trian.py {seed} {out}", {}, "there is no .*trian.py"),
        ("pyhton train.py {seed} {out}", {}, "no program 'pyhton'"),
        ("train.py {seed} {out}", {}, "not executable"),
        ("python train.py {seed} {out}", {"options": {"python": "no/python"}}, "no interpreter"),
    ],
)
def test_a_command_that_cannot_work_is_refused(folder, run, keys, said):
    folder.script("")
    folder.study(run=run.split(), **keys)
    with pytest.raises(InputError, match=said):
        folder.plan()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("trian:main", "no module 'trian'"),
        ("train:mian", "no 'mian'"),
        ("train.py:main", "names no"),
    ],
)
def test_a_function_that_is_not_there_is_refused(folder, call, said):
    function(folder, "def main(trial): pass", call)
    with pytest.raises(InputError, match=said):
        folder.plan()


def test_a_function_is_seeded_and_may_return_numpys_numbers(folder):
    source = """
import random, sys
import numpy as np
DRAWN = np.random.rand()

def main(trial):
    assert "orchestrator" not in sys.modules and trial.data is None and trial.out.is_dir()
    trial.report(epoch=0, score=np.float32(0.5), note="text")
    drawn = DRAWN + random.random() + np.random.rand() + hash("a") % 1000
    return {"score": np.array([drawn]), "given": trial.settings["a"]["b"], "seed": trial.seed}
"""
    function(folder, source, settings={"a": {"b": 3}})
    first = folder.run()
    assert first["given"] == 3 and folder.result.history == [{"epoch": 1, "score": 0.5}]
    assert folder.run(folder.grid[0].task(1, 0))["score"] != first["score"]
    function(folder, f"{source}# again", settings={"a": {"b": 3}})
    assert folder.run() == first


def test_a_program_sees_only_its_threads_and_no_gpu(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("PATH", os.defpath)
    folder.script("""
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "" and sys.prefix == ARGUMENTS[0]
        report(score=int(os.environ["OMP_NUM_THREADS"]), mkl=int(os.environ["MKL_NUM_THREADS"]))
    """)
    folder.study(sys.prefix)
    assert folder.run(threads=3) == {"score": 3, "mkl": 3}


@pytest.mark.parametrize(
    ("body", "kind", "said"),
    [
        ("report(score=1); print('one\\ntwo'); sys.exit(3)", "program", "code 3. .*: one . two$"),
        ("1 / 0", "program", r'File "train.py", line \d+.*ZeroDivisionError'),
        ("os.kill(os.getpid(), 9)", "program", "SIGKILL"),
        ("pass", "program", "reported no metrics"),
        ("report(note='text')", "program", "reported no metrics"),
        (
            "report(score=1); open(OUT / 'metrics.jsonl', 'a').write('{\"score\": 0.')",
            "program",
            "torn last line.*line 2",
        ),
        ("report(score=1); time.sleep(600)", "hung", "hung: it was silent and idle"),
        ("sys.exit('torch.OutOfMemoryError: CUDA out of memory')", "memory", "Out of GPU memory"),
        ("sys.exit('RuntimeError: CUDA error: unspecified launch failure')", "error", "launch"),
    ],
)
def test_a_failure_says_what_happened(folder, body, kind, said):
    folder.script(body)
    folder.study(settings={"resources.patience": 0.02 if kind == "hung" else 10})
    with pytest.raises(TrialError) as caught:
        folder.run(task := folder.plan())
    failure = Failure.of(caught.value)
    assert failure.kind == kind and not task.is_done(task.result(folder.context))
    assert re.search(said, failure.message.splitlines()[-1])


def test_a_silent_program_lives_while_it_is_busy(folder):
    folder.script("end = time.time() + 2.5\nwhile time.time() < end: pass\nreport(score=1)")
    folder.study(settings={"resources.patience": 0.01})
    assert folder.run() == {"score": 1}


def test_a_stored_result_serves_any_metric_that_is_a_number(folder):
    folder.script("report(score=float('nan'), loss=2, **{'test/loss': 3})")
    assert folder.run() == {} and "score is not finite" in folder.result.diverged
    assert folder.result.history == [{"epoch": 1, "loss": 2, "not_finite/score": 1}]
    folder.study(metric="los")
    assert "Did you mean 'loss'?" in folder.plan().result(folder.context).diverged
    folder.study(metric="loss", direction="min")
    task = folder.plan()
    assert task.metrics(task.result(folder.context)) == {"loss": 2, "test/loss": 3}


def stop_at(epochs):
    def report(news):
        if news.get("epochs", 0) >= epochs:
            raise Stopped

    return report


@pytest.mark.parametrize("resumes", [False, True])
def test_a_second_attempt_finds_the_folder_and_mixes_no_lines(folder, resumes):
    folder.script(f"""
        second = (OUT / ".tmp-state").exists()
        (OUT / ".tmp-state").mkdir(exist_ok=True)
        for epoch in range(2 * second * {resumes}, 2 + second):
            report(epoch=epoch, score=10 * second + epoch)
        if not second:
            open(OUT / "metrics.jsonl", "a").write('{{"epoch": 2, "sco')
            time.sleep(600)
    """)
    with pytest.raises(Stopped):
        folder.run(task := folder.plan(), stop_at(2))
    before = task.result(folder.context)
    assert len(before.history) == 2 and folder.run(task) == {"score": 12}
    scores = [(row["epoch"], row["score"]) for row in folder.result.history]
    assert scores == ([(1, 0), (2, 1), (3, 12)] if resumes else [(1, 10), (2, 11), (3, 12)])
    assert (folder.result.training == before.training) == resumes


@pytest.mark.parametrize("end", ["exit", "stop"])
def test_no_descendant_outlives_the_trial(folder, end):
    folder.script(FAMILY + "    time.sleep(600)" * (end == "stop"))
    with pytest.raises(Stopped):
        folder.run(report=stop_at(1))
    assert not alive((folder.files.out / "pids").read_text().split())


@pytest.mark.parametrize("victims", ["worker", "worker and its child"])
def test_no_descendant_outlives_a_killed_worker(folder, victims):
    folder.script(FAMILY + "    time.sleep(600)")
    task = folder.plan()
    script = (
        "import pickle, sys; task, context = pickle.load(sys.stdin.buffer); task.run(context, id)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as worker:
        pickle.dump((task, folder.context), worker.stdin)
        worker.stdin.close()
        out = folder.workspace.trials / task.identity / "out"
        wait_for((out / "metrics.jsonl").exists)
        pids = (out / "pids").read_text().split()
        scratch = psutil.Process(int(pids[0])).cwd()
        assert len(alive(pids)) == 3
        for child in psutil.Process(worker.pid).children() * (victims != "worker"):
            child.kill()
        worker.send_signal(signal.SIGKILL)
    wait_for(lambda: not alive(pids) and not os.path.lexists(scratch))


def test_the_docs_print_the_examples_as_they_are():
    page = (ROOT / "docs/trainers.md").read_text()
    for name in ("function.py", "function.yaml", "script.py", "script.yaml"):
        assert (ROOT / "examples/classifier" / name).read_text() in page


@pytest.mark.slow
def test_through_s3_a_program_finds_its_folder_on_any_node(folder, serve_s3, tmp_path):
    folder.script("""
        if not (OUT / "deep/state").exists():
            (OUT / "deep").mkdir()
            (OUT / "deep/state").write_text("7")
            report(epoch=1, score=0)
            time.sleep(600)
        report(epoch=2, score=int((OUT / "deep/state").read_text()))
    """)
    with serve_s3(tmp_path, "key", "secret") as client:
        client.create_bucket(Bucket="lab")
        storage, task = Storage.at("s3://lab/runs"), folder.plan()
        with pytest.raises(Stopped):
            folder.run(task, stop_at(1), storage=storage)
        assert folder.run(task, storage=storage) == {"score": 7}
    assert len(folder.result.history) == 2 and folder.files.log.read_text().count("$ ") == 2
