import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nets.files import atomic
from orchestrator.storage import locks
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import Result
from orchestrator.storage.locks import Busy, is_locked, locked
from orchestrator.storage.trials import TrialStore

HOLDER = """
import sys
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import Result
from orchestrator.storage.locks import Busy
from orchestrator.storage.trials import TrialStore

store = TrialStore(Storage.at(sys.argv[1]), "abc")
try:
    with store.held():
        print("held", flush=True)
        input()
        Result(training="first").write(store.storage.local(store.name()))
except Busy:
    print("busy")
"""


@pytest.fixture
def storage(tmp_path):
    return Storage.at(str(tmp_path))


@pytest.fixture
def holder(storage):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER, storage.uri], **pipes) as process:
        assert process.stdout.readline() == "held\n"
        yield process
        process.kill()


def age(storage, seconds):
    for file in storage.local(locks.FOLDER).iterdir():
        os.utime(file, (file.stat().st_mtime - seconds,) * 2)


def test_a_killed_holder_frees_the_trial_at_once(storage, holder):
    store = TrialStore(storage, "abc")
    assert store.in_use() and not TrialStore(storage, "ab").in_use()
    holder.kill()
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # It stays a zombie.
    assert not store.in_use()
    with store.held():
        assert store.in_use()
    assert storage.names(locks.FOLDER) == []


def test_a_silent_holder_loses_the_trial_and_writes_nothing_when_it_wakes(storage, holder):
    store = TrialStore(storage, "abc")
    holder.send_signal(signal.SIGSTOP)
    assert store.in_use()
    age(storage, locks.ABANDONED_SECONDS + 1)
    with store.held():
        Result(training="second").write(folder := storage.local(store.name()))
    holder.send_signal(signal.SIGCONT)
    assert holder.communicate("\n")[0] == "busy\n"
    assert Result.read(folder).training == "second"


def test_another_machines_process_id_says_nothing(storage, holder, monkeypatch):
    holder.kill()
    holder.wait()
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert is_locked(storage, "trials/abc")
    age(storage, locks.ABANDONED_SECONDS + 1)
    assert not is_locked(storage, "trials/abc")


def test_the_heartbeat_keeps_an_old_claim(storage, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.01)
    with locked(storage, "sets/a"):
        age(storage, 3600)
        while time.time() - max(map(storage.modified, storage.names(locks.FOLDER))) > 10:
            time.sleep(0.01)
        assert is_locked(storage, "sets/a")
    assert storage.names(locks.FOLDER) == []


def test_two_nodes_exclude_each_other_where_flock_is_only_local(nodes):
    one, other = nodes
    with locked(one, "sets/a"), pytest.raises(Busy), locked(other, "sets/a"):
        pass
    assert not is_locked(other, "sets/a")


def test_no_update_is_lost_among_contenders(storage):
    counter = storage.local("counter")
    counter.write_text("0")

    def add(_):
        with locked(storage, "counter", wait=120), atomic(counter) as partial:
            value = int(counter.read_text())
            time.sleep(0.002)
            partial.write_text(str(value + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(40)))
    assert counter.read_text() == "40"
