import numpy as np
import pytest

from nets.errors import InputError
from nets.images import fit
from orchestrator.datasets.duplicates import (
    FINGERPRINT_BYTES,
    NEAR,
    fingerprint,
    lookalikes,
    nearest,
    similarities,
    turned,
)
from orchestrator.datasets.load import load_dataset, survey
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.splits import SHARES, make_split

SPLITS = ("train", "val", "test")


def stems(part):
    return [name.rpartition("/")[2].partition(".")[0] for name in part.truth.names]


def random_prints(count, seed=0):
    return np.random.default_rng(seed).integers(-60, 60, (count, FINGERPRINT_BYTES), np.int8)


def assign(names, copies=(), groups=None, seed=0, prints=None):
    prints = random_prints(len(names)) if prints is None else prints
    pairs = np.array(copies, int).reshape(-1, 2)
    made, _ = make_split(
        names,
        prints,
        alike=pairs,
        linked=pairs,
        identical=pairs[:0],
        shares=SHARES,
        groups=groups,
        seed=seed,
        shuffles_video=lambda made: False,
    )
    assert sorted(np.concatenate(list(made.values()))) == list(range(len(names)))
    return np.array([next(s for s in made if index in made[s]) for index in range(len(names))])


@pytest.fixture
def leaky(files, root):
    pictures = {f"train/t{i}.png": files.picture(i, 128, 96) for i in range(4)}
    pictures |= {f"val/v{i}.png": files.picture(10 + i, 128, 96) for i in range(3)}
    pictures["test/held.png"] = files.picture(20)
    pictures["train/exact.png"] = pictures["test/held.png"]
    pictures["train/near.jpg"] = (fit(pictures["val/v0.png"], 90) * 0.8).astype(np.uint8)
    return files.flat(root, pictures)


@pytest.mark.parametrize(
    ("setting", "kept"), [("near", []), ("exact", ["near"]), ("keep", ["exact", "near"])]
)
def test_training_copies_are_dropped(leaky, read, setting, kept):
    found = read(leaky, duplicates=setting)
    assert stems(found.splits["train"]) == [*kept, "t0", "t1", "t2", "t3"]
    assert (len(found.splits["val"]), len(found.splits["test"])) == (3, 1)
    assert any("copies of held-out images" in note for note in found.audit["notes"])


@pytest.mark.parametrize("sea", [0, 0.5, 2, 10])
def test_dark_chips_with_a_ship_in_the_same_place_differ(sea):
    rng = np.random.default_rng(0)
    chips = rng.gamma(4, sea / 4, (20, 256, 256, 1))
    chips[:, 120:136, 100:156] = rng.uniform(200, 255, (20, 16, 56, 1))
    prints = np.array([fingerprint(chip[..., 0].astype(np.uint8)) for chip in chips])
    assert len(lookalikes(prints)) == 0


def test_the_search_finds_planted_copies_and_nothing_else():
    prints = random_prints(4000)
    prints[:200] = prints[2000:2200] + random_prints(200, seed=1) // 2  # A cosine of about 0.89.
    assert {*map(frozenset, lookalikes(prints).tolist())} == {
        frozenset([i, 2000 + i]) for i in range(200)
    }
    prints[:200] = [turned(prints[i], i % 8) for i in range(200)]
    pairs = np.unique(nearest(prints, np.arange(2000), np.arange(2000, 4000)), axis=0)
    pairs = pairs[similarities(prints, *pairs.T).max(axis=0) >= NEAR]
    assert pairs.tolist() == [[i, 2000 + i] for i in range(200)]


@pytest.mark.parametrize("seed", range(5))
def test_made_splits_keep_copies_and_groups_together(seed):
    rng = np.random.default_rng(seed)
    scenes = rng.integers(0, 120, 300)
    names = [f"scene{scene}_chip{index}.png" for index, scene in enumerate(scenes)]
    copies = rng.integers(0, 300, (10, 2))
    splits = assign(names, copies, r"scene(\d+)_", seed)
    assert (splits[copies[:, 0]] == splits[copies[:, 1]]).all()
    assert all(len(set(splits[scenes == scene])) == 1 for scene in scenes)
    assert [(splits == split).sum() for split in SPLITS] == pytest.approx([210, 60, 30], abs=4)
    assert (splits == assign(names, copies, r"scene(\d+)_", seed)).all()
    assert (splits != assign(names, copies, r"scene(\d+)_", seed + 1)).any()


def test_video_is_split_in_blocks_and_numbered_stills_are_not():
    def changes(splits):
        return (splits[1:] != splits[:-1]).sum()

    numbered = [f"{index}.jpg" for index in range(200)]
    one_background = random_prints(200) + random_prints(1, seed=1)
    assert changes(assign([f"frame_{name}" for name in numbered])) <= 12
    assert changes(assign(numbered, prints=one_background)) <= 12
    assert changes(assign(numbered)) > 50


@pytest.mark.parametrize("count", range(2, 8))
def test_tiny_datasets_get_training_and_validation_images(count):
    assert {"train", "val"} <= set(assign([f"{index}.jpg" for index in range(count)]))


def test_copies_stay_together_in_an_unsplit_folder(files, root, read):
    files.flat(root, {f"{i}{end}": files.picture(i) for i in range(10) for end in (".png", ".jpg")})
    found = read(root)
    assert [len(part) for part in found.splits.values()] == [14, 4, 2]
    assert all(stems(part)[::2] == stems(part)[1::2] for part in found.splits.values())


def test_subsets_and_slices(files, leaky, read, tmp_path):
    listing = str(
        files.put(tmp_path / "list.txt", "\ufeffT1\r\nimages\\train\\t2.png\r\nv1\r\nnone")
    )
    found = read(leaky, subset=listing)
    assert [stems(part) for part in found.splits.values()] == [["t1", "t2"], ["v1"], ["held"]]
    assert [p["line"] for p in found.audit["problems"] if p["kind"] == "unknown name"] == [4]
    assert stems(read(leaky, slices={"some": listing}).sets["some"]) == ["v1"]
    files.put(tmp_path / "list.txt", "t1")
    with pytest.raises(InputError, match="names only training images"):
        read(leaky, slices={"some": listing})


def test_extra_sets_are_mapped_and_do_not_leak(files, leaky, read, tmp_path):
    items = files.items()
    items[0].pixels = files.picture(3, 128, 96)
    extra = {"path": str(files.voc(tmp_path / "other", items)), "classes": {"船": "ship"}}
    found = read(leaky, names=["ship", "plane", "CAR"], extra={"other": extra})
    assert stems(found.splits["train"]) == ["t0", "t1", "t2"]
    theirs = [box[0] for item in items for box in item.boxes]
    counts = {"ship": theirs.count("船"), "plane": 0, "CAR": theirs.count("car")}
    assert found.audit["sets"]["other"]["classes"] == counts
    with pytest.raises(InputError, match="no class 'ship'"):
        read(leaky, extra={"other": extra})


def test_a_dataset_without_training_images_can_only_be_scored(cache, files, tmp_path):
    root = files.flat(tmp_path / "held", {"val/a.png": files.picture(0)})
    options = DataOptions(path=str(root))
    assert list(survey(options, cache).splits) == ["val"]
    with pytest.raises(InputError, match="no training split"):
        load_dataset(options, cache)
