"""Against a real S3 server, which is stopped and started again."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nets.errors import InputError
from orchestrator.storage import locks
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import RESULT, Result
from orchestrator.storage.locks import Busy
from orchestrator.storage.trials import TrialStore

pytestmark = pytest.mark.slow
ACCOUNT = "AKIAADA", "secret"


def test_every_operation_waits_out_an_outage(serve_s3, tmp_path):
    Result(seconds=1).write(tmp_path)
    with serve_s3(tmp_path, *ACCOUNT) as client:
        client.create_bucket(Bucket="outage")
        storage = Storage.at("s3://outage/study")
        store = TrialStore(storage, "abc")
        store.publish(tmp_path, tmp_path / RESULT)
        storage.touch("old")

    def hold():
        with TrialStore(storage, "other").held():
            return True

    with ThreadPoolExecutor(5) as pool:
        waiting = [
            pool.submit(storage.put, tmp_path / RESULT, "new"),
            pool.submit(storage.delete, "old"),
            pool.submit(storage.exists, store.name(RESULT)),
            pool.submit(store.fetch, tmp_path / "copy"),
            pool.submit(hold),
        ]
        with pytest.raises(InputError, match="does not answer"):
            replace(storage, patience=10).exists("old")
        with pytest.raises(InputError, match="--storage: The storage does not answer"):
            Storage.at("s3://outage/other")
        assert not any(each.done() for each in waiting)
        with serve_s3(tmp_path, *ACCOUNT, signal.SIGKILL):
            assert [each.result() for each in waiting[2:]] == [True, Result(seconds=1), True]
            assert [each.result() for each in waiting[:2]] == [None, None]
            assert storage.exists("new") and not storage.exists("old")


def test_a_wrong_bucket_or_credential_is_not_waited_for(serve_s3, tmp_path, monkeypatch):
    with serve_s3(tmp_path, *ACCOUNT, signal.SIGKILL) as client:
        client.create_bucket(Bucket="right")
        for uri, secret in ("s3://wrong/a", ACCOUNT[1]), ("s3://right/a", "wrong"):
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
            with pytest.raises(InputError, match="--storage: The storage refused"):
                Storage.at(uri)
        with pytest.raises(InputError, match="refused"):
            Storage("s3://right/a", patience=20).put(tmp_path / "s3.json", "file")


def test_a_bucket_is_locked_like_a_folder(serve_s3, tmp_path, monkeypatch):
    Result().write(tmp_path)
    with serve_s3(tmp_path, *ACCOUNT, signal.SIGKILL) as client:
        client.create_bucket(Bucket="locked")
        store = TrialStore(Storage.at("s3://locked"), "abc")
        monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 3600)
        with pytest.raises(Busy), store.held():
            assert store.in_use()
            monkeypatch.setattr(locks, "ABANDONED_SECONDS", 1)
            time.sleep(2.5)
            assert not store.in_use()
            store.publish(tmp_path, tmp_path / RESULT)
        assert not store.storage.exists(store.name(RESULT))
