"""What one node writes, another sees at once, although it has just looked and found nothing."""

import pytest

from orchestrator.storage.files import RESULT, Result
from orchestrator.storage.trials import TrialStore

TRIAL = "trials/abc"


def in_folder(storage, scratch):
    with storage.folder(TRIAL) as folder:
        return (folder / RESULT).exists()


def fetched(storage, scratch):
    storage.fetch(TRIAL, scratch)
    return (scratch / RESULT).exists()


@pytest.mark.parametrize("folder_exists", [False, True])
@pytest.mark.parametrize(
    "sees",
    [
        in_folder,
        fetched,
        lambda storage, _: storage.exists(f"{TRIAL}/{RESULT}"),
        lambda storage, _: Result.read(storage.local(TRIAL)).seconds,
        lambda storage, _: TrialStore(storage, "abc").fetch(storage.local(TRIAL)).seconds,
    ],
)
def test_a_new_result_is_seen(nodes, tmp_path, sees, folder_exists):
    driver, worker = nodes
    if folder_exists:
        driver.local(TRIAL).mkdir(parents=True)
    path = driver.local(f"{TRIAL}/{RESULT}")
    assert not sees(driver, tmp_path / "copy") and not path.exists()
    Result(seconds=1).write(worker.local(TRIAL))
    assert not path.exists(), "the mount remembers that it was absent"
    assert sees(driver, tmp_path / "copy")


def test_a_replaced_result_is_read_whole(nodes):
    driver, worker = nodes
    for epochs in (1, 500, 2):
        result = Result(history=[{"loss": 1}] * epochs)
        result.write(worker.local(TRIAL))
        assert Result.read(driver.local(TRIAL)) == result
