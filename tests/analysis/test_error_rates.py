"""Error rates and power on simulated scores, whose truth is known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from benchmarks.verdicts import draw, simulate
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.sequential import Differences, Rule, follow, seeds_needed
from orchestrator.analysis.verdicts import contenders

STUDIES = 4000


@pytest.fixture
def random():
    return np.random.default_rng(7)


def at_most(rate, studies=STUDIES):
    return rate + 2 * np.sqrt(rate * (1 - rate) / studies)


@pytest.mark.parametrize(("seeds", "gain", "power"), [(3, 4, 0.65), (5, 2, 0.5)])
def test_five_variants_have_the_promised_power_and_errors(random, seeds, gain, power):
    rule, null = Rule(seeds, seeds), np.zeros(4)
    assert simulate(np.array([gain, 0, 0, 0]), rule, 20_000, random).power > power + 0.03
    assert 0.03 < simulate(null, rule, 20_000, random).false_verdicts < 0.05
    for noise in ("one variant 4×", "the baseline 4×", "one variant 100×"):
        assert simulate(null, rule, 20_000, random, noise).false_verdicts < 0.07


@pytest.mark.parametrize("variants", [2, 5])
def test_looks_keep_the_error_of_verdicts_and_of_equivalence(random, variants):
    rule = Rule(3, 20, margin=1.5)
    null = simulate(np.zeros(variants - 1), replace(rule, margin=0), STUDIES, random)
    assert 0.025 < null.false_verdicts < at_most(0.05)
    at_margin = simulate(np.full(variants - 1, 1.5), rule, STUDIES, random)
    assert at_margin.false_verdicts < 0.05
    assert at_margin.coverage > 0.95


def test_looks_beyond_the_simulated_ones_keep_the_error(random):
    assert 0.015 < simulate(np.zeros(1), Rule(3, 300), 2000, random).false_verdicts < 0.055


def test_more_comparisons_than_are_simulated_keep_the_error(random):
    assert simulate(np.zeros(199), Rule(3, 3), 1000, random).false_verdicts < 0.05


@pytest.mark.parametrize("rule", [Rule(5, 5), Rule(3, 20)])
def test_missing_seeds_keep_the_error(random, rule):
    scores = random.standard_normal((STUDIES, 5, rule.last))
    scores[random.random(scores.shape) < 0.2] = np.nan
    found = follow(Differences(scores[:, 1:] - scores[:, :1]), rule).found
    assert found.clear.any(1).mean() < at_most(0.05)


def test_coarsely_rounded_scores_keep_the_error(random):
    scores = (0.5 * random.standard_normal((STUDIES, 5, 3))).round()
    found = follow(Differences(scores[:, 1:] - scores[:, :1], 1 / np.sqrt(6)), Rule(3, 3)).found
    assert found.clear.any(1).mean() < 0.05


@pytest.mark.parametrize(("noisy", "rate"), [(1, 0.05), (4, 0.07)])
def test_the_effects_of_two_factors_keep_the_error(random, noisy, rate):
    signs = np.array([[a, b, a * b] for a, b in product((-1, 1), repeat=2)]).T
    scores = random.standard_normal((STUDIES, 4, 3)) * np.array([1, 1, 1, noisy])[:, None]
    found = follow(Differences(signs @ scores), Rule(3, 3, common=False)).found
    assert 0.02 < found.clear.any(1).mean() < at_most(rate)


def on_images(random, lasting, seeds, studies=1000):
    """Five variants on 32 images, each of which adds to a score both always and for one seed."""
    images = lasting * random.standard_normal((studies, 5, 1, 32))
    images = images + random.standard_normal((studies, 5, seeds, 32))
    images = images[:, 1:] - images[:, :1]
    return Differences(images.mean(-1), replicates=images / np.sqrt(32))


def test_intervals_cover_images_that_always_favour_one_side(random):
    differences, rule = on_images(random, 1, 20), Rule(3, 20)
    assert follow(replace(differences, replicates=None), rule).found.clear.any(1).mean() > 0.5
    found = follow(differences, rule).found
    assert found.clear.any(1).mean() < 0.05
    assert np.median(found.least) == pytest.approx(2.65 * np.sqrt(2 / 32), rel=0.1)


def test_image_noise_that_changes_with_the_seed_is_not_counted_twice(random):
    differences, rule = on_images(random, 0, 3), Rule(3, 3)
    both, seeds = (follow(d, rule).found for d in (differences, Differences(differences.values)))
    assert 1 < both.half_width.mean() / seeds.half_width.mean() < 1.03


def test_seeds_stop_where_the_images_are_the_limit(random):
    rule = Rule(3, 20)
    outcome = follow(on_images(random, 3, 20, studies=200), rule)
    assert outcome.stopped.all()
    assert outcome.seeds.mean() < 6
    assert not seeds_needed(outcome.found, rule)[~outcome.found.clear].any()


@pytest.mark.parametrize("rule", [Rule(1, 1), Rule(3, 3), Rule(3, 20)])
def test_folds_that_share_training_images_keep_the_error(random, rule):
    # Nadeau and Bengio's model: any two of K folds have a correlation of 1 / K.
    shape = (1000, 5, rule.last, 5)
    scores = np.sqrt(0.2) * random.standard_normal((*shape[:2], 1, 1))
    scores = scores + np.sqrt(0.8) * random.standard_normal((*shape[:2], 1, 5))
    scores = scores + random.standard_normal(shape)
    if rule.first > 1:
        scores += random.standard_normal((*shape[:3], 1))
    by_fold = scores[:, 1:] - scores[:, :1]
    found = follow(Differences(by_fold.mean(-1), by_fold=by_fold), rule).found
    assert np.isfinite(found.half_width).all()
    assert 0 < found.clear.any(1).mean() < at_most(0.05, 1000)


def test_the_seeds_said_to_be_needed_usually_settle_it(random):
    differences = draw(random.uniform(-2, 2, 4), 200, 200, random)
    first = follow(differences, Rule(5, 5, margin=1)).found
    needed = seeds_needed(first, Rule(5, 5, margin=1))
    used = follow(differences, Rule(5, 200, margin=1)).seeds
    assert 0.7 < (used <= needed)[~first.settled(1)].mean() < 0.95


@pytest.mark.parametrize(("better", "sign"), [("higher", 1), ("lower", -1)])
def test_the_truly_best_variant_is_among_the_contenders(random, better, sign):
    names, kept = list("abcde"), []
    for _ in range(100):
        scores = sign * (random.standard_normal((5, 5)) + np.array([[0], [8], [8], [8.1], [3]]))
        grid = Grid(names, list(range(5)), scores, np.zeros((5, 5), bool), [5], better)
        best = names[(sign * scores).mean(1).argmax()]
        kept += [best, *contenders(grid, best)]
    assert kept.count("d") >= 95
    assert kept.count("a") + kept.count("e") < 10
