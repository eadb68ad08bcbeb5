import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from nets.errors import InputError
from nets.images import fit, read_image
from orchestrator.datasets import cache as tables
from orchestrator.datasets import store
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.store import open_samples


@pytest.fixture
def load(files, root, cache):
    files.yolo(root, files.items(count=15))
    return lambda path=root: load_dataset(DataOptions(path=str(path)), cache)


def test_stored_pixels_are_those_of_predict_and_are_not_copied(load, root, cache, monkeypatch):
    monkeypatch.setattr(store, "BATCH_BYTES", 15_000)
    before = {file: file.stat().st_mtime_ns for file in root.rglob("*")}
    dataset = pickle.loads(pickle.dumps(load()))
    images = open_samples(dataset, dataset.train, 64, cache).images
    for image, file in zip(pickle.loads(pickle.dumps(images)), dataset.train.files, strict=True):
        assert np.array_equal(image, fit(read_image(Path(file)), 64))
    assert np.shares_memory(images[4], images[-1])
    assert not images[0].flags.writeable
    assert before == {file: file.stat().st_mtime_ns for file in root.rglob("*")}


def test_concurrent_trials_build_one_store(load, cache, monkeypatch):
    dataset, builds, build = load(), [], store._build
    monkeypatch.setattr(store, "_build", lambda *args: builds.append(build(*args)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: open_samples(dataset, dataset.val, 32, cache), range(4)))
    assert len(builds) == 1


def test_digests_follow_content_and_not_place(load, files, root, cache, tmp_path):
    first = load()
    open_samples(first, first.val, 32, cache)
    assert load(shutil.copytree(root, tmp_path / "moved")).digest == first.digest
    files.put(next((root / "labels/test").iterdir()), "0 .5 .5 .2 .2")
    assert load().digest == first.digest
    files.put(next((root / "labels/val").iterdir()), "0 .5 .5 .2 .2")
    second = load()
    assert second.digest != first.digest

    image = Path(first.val.files[0])
    modified = image.stat().st_mtime_ns
    files.put(image, np.zeros((50, 50, 3), np.uint8))
    os.utime(image, ns=(modified, modified))
    third = load()
    assert third.digest != second.digest
    assert not open_samples(third, third.val, 32, cache).images[0].any()
    with pytest.raises(InputError, match="changed since"):
        open_samples(first, first.val, 64, cache)
    assert not list(cache.rglob(".partial*"))


def test_damaged_stores_are_rebuilt_and_newer_ones_refused(load, cache, monkeypatch):
    dataset = load()
    expected = open_samples(dataset, dataset.val, 32, cache).images[0].copy()
    next(cache.glob("stores/*.arrow")).write_bytes(b"cut short")
    assert np.array_equal(open_samples(dataset, dataset.val, 32, cache).images[0], expected)
    monkeypatch.setattr(tables, "VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        open_samples(dataset, dataset.val, 32, cache)


def test_simulated_scenes(cache):
    dataset = load_dataset(DataOptions(), cache)
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (384, 96, 96)
    val = open_samples(dataset, dataset.val, 160, cache)
    # If either changes, raise simulated.VERSION.
    assert dataset.digest == "505b5bea5ad913fb88586fd460b4d3b6"
    assert np.mean(val.images[:]) == pytest.approx(45.245, abs=0.01)
    for index, (x1, y1, x2, y2) in zip(val.truth.image, val.truth.boxes, strict=True):
        x, y = round((x1 + x2) / 2), round((y1 + y2) / 2)
        assert val.images[index][y - 2 : y + 2, x - 2 : x + 2].mean() > 90

    inshore = open_samples(dataset, dataset.sets["inshore"], 160, cache)
    first = val.truth.names.index(inshore.truth.names[0])
    assert np.array_equal(inshore.images[0], val.images[first])
    assert len(list(cache.glob("stores/*.arrow"))) == 1
