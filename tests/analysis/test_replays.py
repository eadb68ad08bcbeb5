"""The rule on studies drawn from the recorded runs in benchmarks/."""

import numpy as np
import pytest

from benchmarks.settling import DATASETS, SHUFFLED, draw, replay


@pytest.mark.parametrize("dataset", DATASETS)
def test_real_noise_gives_few_false_verdicts(dataset):
    studies = draw(dataset, 2000, 20, np.random.default_rng(0), SHUFFLED)
    *_, now = replay(studies, (0, 0, 0)).values()
    assert now.false < 0.05


@pytest.mark.parametrize("dataset", DATASETS)
def test_planted_gains_are_settled_with_far_fewer_trainings(dataset):
    studies = draw(dataset, 100, 100, np.random.default_rng(0))
    before, *_, now = replay(studies, (0.02, 0, 0)).values()
    assert now.trainings < 0.35 * before.trainings
    assert now.settled > 0.8
