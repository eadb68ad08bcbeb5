import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from nets.errors import InputError
from nets.evaluation import matches as module
from nets.evaluation.matches import Matches
from nets.evaluation.metrics import score
from nets.evaluation.names import METRICS


def repeated(truth, found, counts):
    """The dataset that `counts` describes, written out."""
    picks = np.repeat(np.arange(len(counts)), counts)
    image, rows = np.nonzero(picks[:, None] == truth.image)
    truth = replace(
        truth,
        sizes=truth.sizes[picks],
        image=image,
        boxes=truth.boxes[rows],
        labels=truth.labels[rows],
        crowd=truth.crowd[rows],
    )
    image, rows = np.nonzero(picks[:, None] == found.image)
    return truth, replace(found[rows], image=image)


@pytest.mark.parametrize("seed", range(10))
def test_a_resample_scores_as_the_repeated_images_do(random_case, seed, monkeypatch):
    monkeypatch.setattr(module, "_CELLS_AT_ONCE", 12_000)
    truth, found = random_case(seed, ties=False)
    drawn = np.random.default_rng(seed).multinomial(6, [1 / 6] * 6, 4)
    counts = np.vstack([np.ones(6, int), np.zeros(6, int), drawn])
    matches = score(truth, found).matches
    expected = [score(*repeated(truth, found, row)).metrics for row in counts]
    for metric in METRICS:
        values = [metrics.get(metric, np.nan) for metrics in expected]
        assert matches.resampled(metric, counts) == pytest.approx(values, abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("seed", range(8))
def test_saved_matches_give_the_same_resamples(random_case, seed, tmp_path):
    truth, found = random_case(seed)
    matches = score(truth, found[: None if seed else 0]).matches
    matches.save(tmp_path / "matches")
    loaded = Matches.load(tmp_path / "matches")
    counts = np.random.default_rng(seed).integers(0, 3, (3, loaded.images))
    for metric in METRICS:
        np.testing.assert_array_equal(
            loaded.resampled(metric, counts), matches.resampled(metric, counts)
        )


def test_newer_and_broken_files_are_refused(tmp_path):
    path = tmp_path / "matches.npz"
    np.savez(path, version=module.FORMAT_VERSION + 1)
    with pytest.raises(InputError, match="newer version"):
        Matches.load(path)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match="not readable"):
        Matches.load(path)


def test_scoring_and_drawing_do_not_import_torch():
    code = "import sys, nets.evaluation.metrics, nets.evaluation.drawing; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
