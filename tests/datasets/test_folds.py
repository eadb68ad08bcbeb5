"""Stratified splits, folds and fractions."""

import numpy as np
import pytest

from nets.errors import InputError
from nets.samples import Truth
from orchestrator.datasets.duplicates import FINGERPRINT_BYTES
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.splits import SHARES, fold_shares, make_split
from orchestrator.datasets.strata import stratified_order
from orchestrator.datasets.subsets import Subset


def stems(part):
    return [name.rpartition("/")[2].partition(".")[0] for name in part.truth.names]


def labelled(seed, names, chances=(0.9, 0.4, 0.06, 0.03)):
    """An image has a box of each class with that class's chance."""
    image, labels = np.nonzero(np.random.default_rng(seed).random((len(names), 4)) < chances)
    return Truth(
        classes=tuple("abcd"),
        names=names,
        sizes=np.full((len(names), 2), 9),
        image=image,
        boxes=np.tile([1.0, 1, 5, 5], (len(image), 1)),
        labels=labels,
        crowd=np.zeros(len(image), bool),
    )


def split(truth, shares, groups=None, linked=()):
    pairs = np.array(linked, int).reshape(-1, 2)
    made, _ = make_split(
        truth.names,
        np.zeros((len(truth.names), FINGERPRINT_BYTES), np.int8),
        alike=pairs,
        linked=pairs,
        identical=pairs[:0],
        shares=shares,
        groups=groups,
        seed=0,
        shuffles_video=lambda made: False,
        classes=truth,
    )
    assert sorted(np.concatenate(list(made.values()))) == list(range(len(truth.names)))
    return made


def boxes(truth, images):
    return np.bincount(truth.labels[np.isin(truth.image, images)], minlength=4)


@pytest.fixture
def load(cache):
    return lambda path=None, **keys: load_dataset(
        DataOptions(path=path and str(path), **keys), cache
    )


def write(files, root, count, folder=lambda index: "", rare=range(0)):
    names = {i: f"{folder(i)}site{i % 10}-{chr(97 + i // 10)}" for i in range(count)}
    files.flat(root, {f"{name}.png": files.picture(i) for i, name in names.items()})
    for index in rare:
        files.put(root / f"labels/{names[index]}.txt", "1 0.5 0.5 0.25 0.25")
    return root


@pytest.mark.parametrize("shares", [SHARES, fold_shares(5)])
@pytest.mark.parametrize("seed", range(4))
def test_every_class_gets_its_share(seed, shares):
    truth = labelled(seed, [f"{index}.png" for index in range(400)])
    totals = boxes(truth, range(400))
    for name, images in split(truth, shares).items():
        share = shares[name] / sum(shares.values())
        assert len(images) == round(400 * share)
        assert boxes(truth, images) == pytest.approx(share * totals, abs=1.5, rel=0.04)


@pytest.mark.parametrize("shares", [SHARES, fold_shares(4)])
@pytest.mark.parametrize("seed", range(4))
def test_stratifying_parts_no_group_and_no_copies(seed, shares):
    rng = np.random.default_rng(seed)
    scenes, copies = rng.integers(0, 100, 300), rng.integers(0, 300, (10, 2))
    truth = labelled(seed, [f"scene{scene}_chip{i}.png" for i, scene in enumerate(scenes)])
    where = np.zeros(300, int)
    for number, (name, images) in enumerate(split(truth, shares, r"scene(\d+)_", copies).items()):
        where[images] = number
        assert len(images) == pytest.approx(300 * shares[name] / sum(shares.values()), abs=4)
        assert boxes(truth, images)[:3].all()
    assert (where[copies[:, 0]] == where[copies[:, 1]]).all()
    assert all(len(set(where[scenes == scene])) <= 1 for scene in range(100))


@pytest.mark.parametrize(("count", "folds"), [(12, 8), (23, 5), (7, 7), (101, 10)])
def test_folds_are_even(count, folds):
    truth = labelled(0, [f"{index}.png" for index in range(count)])
    sizes = [len(images) for images in split(truth, fold_shares(folds)).values()]
    assert max(sizes) - min(sizes) <= 1


def test_one_long_chain_of_overlaps_is_cut_into_stretches():
    truth = labelled(0, [f"{index}.png" for index in range(100)])
    made = split(truth, fold_shares(5), linked=[(i, i + 1) for i in range(99)])
    assert sorted((own[0], own[-1]) for own in made.values()) == [
        (start, start + 19) for start in range(0, 100, 20)
    ]


def test_the_earlier_split_is_kept_for_one_class_and_on_request(files, root, load):
    earlier = ["site0-a", "site5-a", "site5-c", "site8-a", "site8-c", "site9-a"]  # 0.4.0's
    assert stems(load(write(files, root, 30)).val) == earlier
    write(files, root, 30, rare=(1, 3, 4, 6, 7))
    assert stems(load(root, stratify=False).val) == earlier
    assert not load(root, stratify=False).val.truth.labels.any()
    assert load(root).val.truth.labels.sum() == 1


@pytest.mark.parametrize(
    "given", [("train", "val", "test"), ("train", "val"), ("train", "test"), ()]
)
def test_each_image_but_the_test_split_is_validated_on_once(files, root, load, given):
    write(files, root, 40, lambda index: f"{given[index % len(given)]}/" if given else "")
    plain, dataset = load(root), load(root, folds=4)
    pool = sorted(plain.train.files + plain.val.files)
    assert sorted(file for fold in dataset.folds for file in fold.val.files) == pool
    for fold in dataset.folds:
        assert sorted(fold.train.files + fold.val.files) == pool
        assert (fold.test and fold.test.digest) == (plain.test and plain.test.digest)
        assert fold.train.pool is fold.val.pool is dataset.train.pool
    assert len({fold.digest for fold in dataset.folds}) == 4


def test_folds_keep_groups_and_copies_together_and_the_test_split_out(files, root, load):
    write(files, root, 40, lambda index: "val/" if index % 4 else "train/")
    extra = {"train/twin.jpg": files.picture(1), "test/held.png": files.picture(2)}
    dataset = load(files.flat(root, extra), folds=3, groups=r"site(\d)")
    for fold in dataset.folds:
        train, val = ({name[:5] for name in stems(part)} for part in (fold.train, fold.val))
        assert not train & val and ("twin" in val) == ("site1" in val)
        assert "site2-a" not in stems(fold.train) + stems(fold.val)
    with pytest.raises(InputError, match="too few unrelated images or groups for 12 folds"):
        load(root, folds=12, groups=r"site(\d)")


def test_no_fold_trains_on_an_extra_set_which_changes_no_fold(files, root, load, tmp_path):
    write(files, root, 20, lambda index: "val/" if index % 4 else "train/")
    other = files.flat(tmp_path / "other", {"same.png": files.picture(3)})
    plain, dataset = load(root, folds=4), load(root, folds=4, extra={"x": {"path": str(other)}})
    assert [fold.val.digest for fold in dataset.folds] == [fold.val.digest for fold in plain.folds]
    assert not any("site3-a" in stems(fold.train) for fold in dataset.folds)


def test_a_slice_is_the_listed_images_of_each_fold(files, root, load, tmp_path):
    write(files, root, 30, lambda index: ("train/", "val/", "test/")[index % 3])
    listing = files.put(tmp_path / "list.txt", "site0-a\nsite1-a\nsite2-a")
    folds = load(root, folds=5, slices={"some": str(listing)}).folds
    for fold in folds:
        expected = [name for name in stems(fold.val) if name in ("site0-a", "site1-a")]
        assert (stems(fold.sets["some"]) if fold.sets else []) == expected
    assert sum(len(fold.sets.get("some", ())) for fold in folds) == 2


def test_simulated_scenes_have_folds(load):
    counts = {"train": 20, "val": 10, "test": 4}
    plain, folds = load(simulated=counts), load(simulated=counts, folds=3).folds
    validated = sorted(file for fold in folds for file in fold.val.files)
    assert validated == plain.train.files + plain.val.files
    assert all(set(fold.sets["inshore"].files) < set(fold.val.files) for fold in folds)


@pytest.mark.parametrize("seed", range(4))
def test_every_beginning_of_the_order_is_stratified(seed):
    truth = labelled(seed, [f"{index}.png" for index in range(500)])
    order, totals = stratified_order(truth, seed), boxes(truth, range(500))
    assert sorted(order) == list(range(500)) and boxes(truth, order[:5]).all()
    for count in (50, 125, 250):
        expected = totals * count / 500
        assert boxes(truth, order[:count]) == pytest.approx(expected, abs=2.5, rel=0.15)


def test_fractions_are_nested_and_leave_the_rest_alone(load):
    whole = load(simulated={"train": 30, "val": 10, "test": 4}, folds=2)
    fold = whole.folds[1]

    def part(fraction, seed=0, **keys):
        options = DataOptions(fraction=fraction, **keys)
        return Subset(fold=1).with_fraction(options, seed).of(whole)

    assert part(1.0, 3) is part(0.99) is fold
    trains = [set(part(fraction).train.files) for fraction in (0.001, 0.25, 0.5, 1.0)]
    assert list(map(len, trains)) == [1, 5, 10, 20]
    assert trains[0] < trains[1] < trains[2] < trains[3]
    half = part(0.5)
    assert (half.val, half.test, half.train.pool) == (fold.val, fold.test, fold.train.pool)
    assert len({half.digest, fold.digest, part(0.5, 1).digest}) == 3
    assert part(0.5, 7, fraction_seed=0).digest == half.digest

    repeated = part(0.25, equal_updates=True).train
    assert repeated.files == np.repeat(part(0.25).train.files, 4).tolist()
    once = repeated.view(np.arange(0, 20, 4))
    assert once.digest == part(0.25).train.digest


@pytest.mark.slow
def test_the_dashcam_s_rare_classes_are_all_validated_on(load, real_data):
    for seed in range(3):
        dataset = load(real_data / "dashcam", unlabelled="skip", split_seed=seed)
        assert len(np.unique(dataset.val.truth.labels)) == 9


def test_limits_take_a_fixed_sample_and_say_so(files, root, read):
    names = [f"{'train' if n < 30 else 'val'}/{n}-a.png" for n in range(42)]
    files.flat(root, {name: files.picture(n) for n, name in enumerate(names)})
    whole, limited = read(root), read(root, max_train=10, max_held_out=5)
    for split, count in {"train": 10, "val": 5}.items():
        assert len(part := limited.splits[split]) == len(part.pool.files) == count
        assert set(stems(part)) < set(stems(whole.splits[split]))
    assert "Uses 10 of the 30 images in train" in " ".join(limited.audit["notes"])
    assert read(root, max_train=10).splits["train"].digest == limited.splits["train"].digest
    assert read(root, max_train=30).splits["train"].digest == whole.splits["train"].digest
