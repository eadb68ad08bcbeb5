import subprocess
import sys
from functools import partial

import numpy as np
import PIL.Image
import pytest

from orchestrator.datasets.load import load_dataset
from orchestrator.storage.backend import Storage
from orchestrator.study.layers import Layer, resolve
from orchestrator.trainers.contract import Context
from orchestrator.trainers.detector.settings import DetectorSettings
from orchestrator.workspace import Workspace

SMALL = {
    "gan.stages": 3,
    "gan.iterations": 24,
    "gan.taper": 0.0,
    "gan.size": 24,
    "gan.coarsest": 14,
    "gan.filters": 8,
    "gan.weight_std": 0.2,
    "gan.critic_steps": 1,
    "synthetic.sources": 2,
    "synthetic.labels": "mask",
}


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """One large bright square in each image, which a GAN's mask picks up within seconds."""
    root, rng = tmp_path_factory.mktemp("data") / "squares", np.random.default_rng(0)
    for split, count in (("train", 8), ("val", 3)):
        for part in ("images", "labels"):
            (root / part / split).mkdir(parents=True)
        for index in range(count):
            image = rng.integers(0, 120, (48, 48), np.uint8)
            (x, y), side = rng.integers(0, 18, 2), 30 if index < 6 else 4
            image[y : y + side, x : x + side] += 130
            PIL.Image.fromarray(image).save(root / f"images/{split}/{split}{index}.png")
            box = np.array([x + side / 2, y + side / 2, side, side]) / 48
            text = "" if index == 7 else f"1 {' '.join(map(str, box))}\n"
            (root / f"labels/{split}/{split}{index}.txt").write_text(text)
    (root / "classes.txt").write_text("pier\nship\n")
    return root


@pytest.fixture(scope="session")
def small(squares):
    def settings(changes=()):
        keys = SMALL | {"data.path": str(squares), "data.duplicates": "exact"} | dict(changes)
        return resolve(DetectorSettings, [Layer.read(DetectorSettings, "test", keys, squares)])

    return settings


@pytest.fixture(scope="session")
def new_context(tmp_path_factory, small):
    def context():
        root = tmp_path_factory.mktemp("runs")
        dataset = load_dataset(small().data, root / "datasets")
        return Context(dataset, Workspace(root), Storage.at(str(root)))

    return context


@pytest.fixture(scope="session")
def command(squares):
    """Starts a real command on the squares, with small GANs."""

    def start(name, folder, *arguments, keys=SMALL):
        words = [sys.executable, "-m", f"orchestrator.{name}", "--data", squares, "--quick"]
        words += [f"--set={key}={value}" for key, value in keys.items()]
        words += ["--set=data.duplicates=exact", "--address=local", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(words, cwd=folder, **pipes)

    def run(*arguments, code=0, **options):
        process = start(*arguments, **options)
        output, errors = process.communicate(timeout=900)
        assert process.returncode == code, output + errors
        return output, errors

    runner = partial(run)
    runner.start, runner.keys = start, SMALL
    return runner
