"""What a quick run chooses from its data."""

from dataclasses import replace

import numpy as np
import pytest

from nets.errors import InputError
from nets.samples import Truth
from orchestrator.trainers.detector.quick import BUDGET, CROPS, MOST_EPOCHS, SIZES, VISIBLE

STUDY = "factors: {loss: {ciou: {}, siou: {loss.box: siou}}}\n"


@pytest.fixture
def chosen(plan, dataset, tmp_path):
    """Each variant's `train` settings and the reasons, on images with one square of each side."""

    def make(sides, *sets, file=STUDY, images=500, native=2000, labels=None, quick=True):
        image = np.arange(images).repeat(len(sides))
        truth = Truth(
            classes=("a", "b"),
            names=[str(index) for index in range(images)],
            sizes=np.full((images, 2), native),
            image=image,
            boxes=np.tile(np.outer(sides, [0, 0, native, native]), (images, 1)),
            labels=np.tile(labels or [0] * len(sides), images),
            crowd=np.zeros(len(image), bool),
        )
        train = replace(dataset.train, truth=truth, rows=np.arange(images))
        planned = plan(file, *sets, data=str(tmp_path), quick=quick)
        reasons = planned.suit(replace(dataset, train=train))
        levels = planned.grid().values()
        return [planned.settings(each).train for each in levels], " ".join(reasons)

    return make


@pytest.mark.parametrize("seed", range(20))
def test_any_data_gets_the_same_budget_and_one_choice_for_all_variants(chosen, seed):
    rng = np.random.default_rng(seed)
    images = int(rng.integers(100, 2000))
    sides = (10 ** rng.uniform(-2.5, -0.5) * rng.lognormal(0, 0.5, 6)).clip(max=1)
    (first, second), _ = chosen(sides, images=images, native=int(rng.integers(100, 4000)))
    assert first == second
    assert SIZES[0] <= first.image_size <= SIZES[1] and first.input_size <= CROPS[1]
    an_epoch = images * first.input_size**2
    assert abs(first.epochs * an_epoch - BUDGET) <= an_epoch / 2


def test_small_objects_are_enlarged_and_cropped(chosen):
    (train, _), why = chosen([0.03, 0.05])
    assert (train.image_size, train.crop) == (544, 128) and 0.03 * 544 >= VISIBLE > 0.03 * 512
    assert "544 px" in why and "crops of 128 px" in why


@pytest.mark.parametrize(
    ("sides", "native", "size", "reason"),
    [
        ([0.01], 300, 320, "no more detail"),
        ([0.01, 0.5], 2000, 384, "would not fit"),
        ([0.002], 4000, 1024, "the most"),
    ],
)
def test_the_plan_says_what_limits_the_size(chosen, sides, native, size, reason):
    (train, _), why = chosen(sides, native=native)
    assert train.image_size == size and reason in why


def test_large_objects_stay_whole_and_few_images_stop_early(chosen):
    (train, _), why = chosen([0.6, 0.95], images=10)
    assert (train.image_size, train.crops, train.epochs) == (160, False, MOST_EPOCHS)
    assert "crops" not in why


def test_only_rare_classes_are_drawn_more_often(chosen):
    assert chosen([0.1] * 4, labels=[0, 0, 1, 1])[0][0].rare_classes == 0
    assert chosen([0.1] * 4, labels=[0, 0, 0, 1])[0][0].rare_classes == 0.5


def test_the_users_keys_win_and_the_rest_suits_them(chosen):
    (train, _), _ = chosen([0.03], "train.crop=256")
    assert (train.image_size, train.crop, train.epochs) == (544, 256, 8)
    (train, _), _ = chosen([0.03], file=STUDY + "quick: {train.epochs: 3}")
    assert (train.image_size, train.crop, train.epochs) == (544, 128, 3)
    (train, _), _ = chosen([0.03], "train.crop=null")
    assert (train.image_size, train.crop, train.epochs) == (160, None, 19)


def test_a_crop_that_the_chosen_size_leaves_idle_is_refused(chosen):
    with pytest.raises(InputError, match="has no effect"):
        chosen([0.3], "train.crop=256")


def test_a_size_and_a_length_leave_nothing_to_choose(chosen):
    own = "train.image_size=160", "train.epochs=16"
    (train, _), why = chosen([0.03] * 4, *own, labels=[0, 0, 0, 1])
    assert (train.crop, train.rare_classes, why) == (None, 0, "")


def test_the_full_runs_size_is_replaced_and_a_full_run_chooses_nothing(chosen):
    file = STUDY + "settings: {train.image_size: 1280, train.epochs: 300}"
    assert chosen([0.03], file=file)[0][0].image_size == 544
    (train, _), why = chosen([0.03], file=file, quick=False)
    assert (train.image_size, train.epochs, train.crop, why) == (1280, 300, None, "")


def test_sizes_are_compared_on_whole_images_for_equal_epochs(chosen):
    file = "factors: {size: {small: {train.image_size: 160}, large: {train.image_size: 320}}}"
    (small, large), _ = chosen([0.03], file=file)
    assert (small.image_size, large.image_size, large.crops) == (160, 320, False)
    assert small.epochs == large.epochs == 16


def test_a_level_without_epochs_of_its_own_gets_the_budget(chosen):
    (usual, longer), why = chosen([0.03], file="factors: {length: {a: {}, b: {train.epochs: 60}}}")
    assert (usual.epochs, longer.epochs) == (30, 60) and "its own train.epochs" in why


def test_a_fraction_of_the_images_fills_the_budget_too(chosen):
    assert chosen([0.03], "data.fraction=0.25")[0][0].epochs == 120


@pytest.mark.parametrize(("arch", "crop"), [("retinanet", None), ("yolov7", 128)])
def test_only_studies_of_yolos_get_crops(chosen, arch, crop):
    file = "factors: {model: {tiny: {}, other: {model.arch: " + arch + "}}}"
    assert [train.crop for train in chosen([0.03], file=file)[0]] == [crop, crop]


def test_a_smaller_limit_on_the_images_is_kept(plan, tmp_path):
    file = "settings: {data.max_train: 100, data.max_held_out: 900}"
    data = plan(file, data=str(tmp_path), quick=True).base.data
    assert (data.max_train, data.max_held_out) == (100, 400)


def test_real_images_stay_as_small_as_generated_ones(chosen):
    file = "factors: {added: {no: {}, yes: {synthetic.images: 8}}}"
    (train, _), why = chosen([0.03], file=file)
    assert (train.image_size, train.crop) == (160, None) and "generated" in why
