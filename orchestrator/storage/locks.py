"""A lock on a name in the storage. It is made of plain files, so it needs no lock manager.

A process adds a claim to `locks/`, and has the lock if it then finds no other claim on the name.
Of two that try together at least one sees the other, and withdraws. A claim is written only once,
so a holder whose claim was removed as abandoned cannot get it back, and stops at its next write.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from xxhash import xxh64_hexdigest

from orchestrator.storage.backend import Storage

FOLDER = "locks"
HEARTBEAT_SECONDS = 5
ABANDONED_SECONDS = 30
"""A claim may be removed after so long without a heartbeat."""


class Busy(Exception):
    """Another process holds the lock."""


@contextmanager
def locked(storage: Storage, name: str, wait: float = 0) -> Iterator[None]:
    """Hold the file or folder `name`, or raise `Busy` after `wait` seconds.

    If the lock is lost meanwhile, `Storage.put` and `nets.files.atomic` raise `Busy` in place of
    writing there.
    """
    deadline = time.monotonic() + wait
    while not (claim := _claim(storage, name)):
        if time.monotonic() >= deadline:
            raise Busy
        time.sleep(random.SystemRandom().uniform(0.05, 0.3))

    def check() -> None:
        if not storage.exists(claim):
            raise Busy

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                impatient.touch(f"{claim}.heartbeat")

    impatient, released = replace(storage, patience=0), threading.Event()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        with storage.guarded(name, check):
            yield
    except FileNotFoundError:
        check()  # The next holder clears away half-written files.
        raise
    finally:
        released.set()
        heart.join()
        with suppress(OSError):  # The claim then expires.
            _remove(impatient, claim)


def is_locked(storage: Storage, name: str) -> bool:
    if not _claims(storage, name):
        return False
    with suppress(Busy), locked(storage, name):
        return False
    return True


def _claim(storage: Storage, name: str) -> str | None:
    """The name of this process's new claim, unless another's is in force."""
    own = f"{_prefix(name)}-{_machine()}-{os.getpid()}-{uuid.uuid4().hex}"
    storage.touch(own)
    now = storage.modified(own)  # By the storage's clock, since the nodes' clocks may differ.
    for other in _claims(storage, name) - {own}:
        if _abandoned(storage, other, now):
            _remove(storage, other)
    if _claims(storage, name) == {own}:
        return own
    storage.delete(own)
    return None


def _claims(storage: Storage, name: str) -> set[str]:
    prefix = _prefix(name)
    return {file for file in storage.names(FOLDER) if file.startswith(prefix) and "." not in file}


def _prefix(name: str) -> str:
    return f"{FOLDER}/{xxh64_hexdigest(name.encode())}"


def _abandoned(storage: Storage, claim: str, now: float) -> bool:
    _, machine, pid, _ = claim.split("-")
    if machine == _machine() and not _is_running(int(pid)):
        return True
    last = storage.modified(f"{claim}.heartbeat") or storage.modified(claim)
    return now - last > ABANDONED_SECONDS


def _remove(storage: Storage, claim: str) -> None:
    storage.delete(claim)
    storage.delete(f"{claim}.heartbeat")


def _machine() -> str:
    """The same for processes that see each other's ids. Containers may share a host name."""
    boot = [file.read_text() for file in Path("/proc/sys/kernel/random").glob("boot_id")]
    namespace = Path("/proc/self/ns/pid").resolve().name
    return xxh64_hexdigest(repr((socket.gethostname(), boot, namespace)).encode())


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
