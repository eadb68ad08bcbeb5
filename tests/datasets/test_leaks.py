"""Copies, overlaps and video frames across splits, and images that only seem related."""

import json
import subprocess
import sys

import cv2
import numpy as np
import PIL.Image
import pytest

from nets.errors import InputError
from nets.images import read_image
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions

TURNS = [PIL.Image.Transpose(number) for number in range(7)]


def scene(seed, width=128, height=96):
    """A texture, made with whole numbers so that it is the same on every machine."""
    coarse = np.random.RandomState(seed).randint(0, 256, (height // 4, width // 4), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR_EXACT)


def turn(pixels, method):
    return np.array(PIL.Image.fromarray(pixels).transpose(method))


def rotate(pixels, angle, expand=False):
    return np.array(PIL.Image.fromarray(pixels).rotate(angle, PIL.Image.BILINEAR, expand))


def roboflow(stem, version):
    return f"{stem}_jpg.rf.{version:032x}.jpg"


def stills(folder, count, first=0):
    return {f"{folder}still {seed}x{seed}.bmp": scene(seed) for seed in range(first, first + count)}


def dealt(pictures, seed=0):
    """Put a fifth of the pictures, at random, in `val`."""
    held = np.random.RandomState(seed).permutation(len(pictures)) < len(pictures) // 5
    return {
        f"{'val' if is_held else 'train'}/{name}": pixels
        for is_held, (name, pixels) in zip(held, pictures.items(), strict=True)
    }


def names(part):
    return [name.rpartition("/")[2] for name in part.truth.names]


def numbers(part):
    return {int(name[-8:-4]) for name in names(part)}


def shares(found):
    return [len(part) for part in found.splits.values()]


def assert_stops(root, cache):
    with pytest.raises(InputError, match=r"data\.resplit=true.*data\.duplicates=keep"):
        load_dataset(DataOptions(path=str(root)), cache)
    accepted = load_dataset(DataOptions(path=str(root), duplicates="keep"), cache)
    assert len(accepted.train) == accepted.audit["splits_given"]["train"]
    assert "Scores are inflated" in accepted.notes[-1]


ALTERATIONS = {
    **{method.name: lambda pixels, method=method: turn(pixels, method) for method in TURNS},
    "stretched flip": lambda pixels: cv2.resize(pixels[::-1], (100, 100)),
    "crop": lambda pixels: pixels[9:83, 21:120],
    "mirrored crop": lambda pixels: pixels[5:90, 110:3:-1],
    "zoom": lambda pixels: cv2.resize(pixels[10:85, 7:107], (128, 96)),
    "shift": lambda pixels: np.pad(pixels, ((13, 0), (0, 22)))[:96, 22:],
    "any angle": lambda pixels: rotate(pixels, 33),
}


@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
def test_altered_copies_of_every_validation_image_are_dropped(files, root, read, alter):
    real, val = stills("train/", 12), stills("val/", 6, first=100)
    copies = {f"train/other{i}.jpg": alter(pixels) for i, pixels in enumerate(val.values())}
    found = read(files.flat(root, real | val | copies))
    assert set(found.splits["train"].truth.names) == {f"images/{name}" for name in real}
    assert (len(found.audit["pairs"]), found.audit["leak"]) == (6, None)


def test_names_find_what_pixels_alone_do_not_and_may_also_coincide(files, root, read):
    pictures = stills("train/", 20)
    for i in range(8):
        # A few shapes on a plain ground: too little to match unless the names point to it.
        plain = np.full((96, 128), 40, np.uint8)
        for x, y in np.random.RandomState(i).randint(25, 60, (3, 2)):
            plain[y : y + 9, x + 15 : x + 35] += 70
        pictures[f"valid/{roboflow(f'{i:04}', 0)}"] = plain
        pictures[f"train/{roboflow(f'{i:04}', 1)}"] = rotate(
            plain[:, :: (-1) ** i], 9 + 20 * i, i > 3
        )
    for i in range(8, 16):
        for name in (f"{i:04}.jpg", roboflow(f"{i:04}", i)):
            for split in ("train", "valid"):
                pictures[f"{split}/{name}"] = scene(1000 + len(pictures))
    kept = names(read(files.flat(root, pictures)).splits["train"])
    assert len(kept) == 36
    assert not any(roboflow(f"{i:04}", 1) in kept for i in range(8))


@pytest.mark.parametrize("given", [False, True])
def test_a_made_split_keeps_versions_together(files, root, read, given):
    pictures = {}
    for i in range(20):
        versions = scene(i), scene(i)[:, ::-1], np.rot90(scene(i)), rotate(scene(i), 15)
        for version, pixels in enumerate(versions):
            end = ("", "_flip", "_rot90", "_b")[version]
            pictures[roboflow(f"{i:02}", version) if given else f"{i:02}{end}.jpg"] = pixels
    found = read(files.flat(root, dealt(pictures) if given else pictures), resplit=given)
    assert shares(found) == [56, 16, 8]
    assert [len({name[:2] for name in names(p)}) for p in found.splits.values()] == [14, 4, 2]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("s{}_{}.bmp", r"(.*)_\d"), ("s{}/{}.bmp", r"(.*)/"), ("s{}/{}.bmp", r"^images/([^/]+)/")],
)
def test_resplit_groups_without_the_old_folder(files, root, read, name, pattern):
    pictures = {name.format(i // 5, i % 5): scene(i, 32, 32) for i in range(50)}
    found = read(files.flat(root, dealt(pictures)), resplit=True, groups=pattern)
    scenes = [{n.split("/", 2)[2][:2] for n in p.truth.names} for p in found.splits.values()]
    assert (shares(found), [len(own) for own in scenes]) == ([35, 10, 5], [7, 2, 1])


def morphing(count):
    """Frames that change slowly, so that neighbours are alike and yet no copies."""
    frame = np.zeros((48, 64))
    for index in range(count):
        frame = 0.5 * frame + (scene(index, 64, 48) - 128.0) / 2
        yield (frame + 128).astype(np.uint8)


def panning(count):
    view = scene(0, 64 + 4 * count, 64)
    return (view[:, 4 * index : 4 * index + 64] for index in range(count))


@pytest.mark.parametrize("video", [morphing, panning])
@pytest.mark.parametrize("name", ["frame_{:04}.png", "{:04}.png"])
def test_a_video_split_at_random_stops_and_is_split_again(files, root, read, cache, video, name):
    files.flat(root, dealt({name.format(i): frame for i, frame in enumerate(video(120))}))
    assert_stops(root, cache)
    found = read(root, resplit=True)
    train, val, test = map(numbers, found.splits.values())
    assert (len(val), len(test)) == (24, 12)
    assert len(train) >= 55
    assert sum(bool({n - 1, n + 1} & train) for n in val) <= 8
    if video is panning:
        assert min(abs(a - b) for a in train for b in val | test) > 8


def test_videos_in_stretches_or_in_their_own_splits_are_kept(files, root, read):
    frames = list(morphing(160))
    pictures = {f"train/b/frame_{i:04}.png": frames[i] for i in range(40)}
    pictures |= {f"val/b/frame_{i:04}.png": frames[50 + i] for i in range(30)}
    for i in range(90, 160):
        pictures[f"{'val' if 110 <= i < 130 else 'train'}/a/frame_{i:04}.png"] = frames[i]
    found = read(files.flat(root, pictures))
    assert (shares(found), found.audit["problems"]) == ([90, 50], [])


def tiled(pattern, scenes, side=6, step=32, blank=False):
    """Tiles of 64 px by name, and each name's scene and corner."""
    pictures, places = {}, {}
    for number in range(scenes):
        whole = scene(number, *[64 + step * (side - 1)] * 2)
        for x, y in np.ndindex(side, side):
            x, y, count = x * step, y * step, len(places)
            name = pattern.format(s=number, x=x, y=y, x2=x + 64, y2=y + 64, n=count * 7919 % 1009)
            pictures[name] = scene(count, 64, 64) if blank else whole[y : y + 64, x : x + 64]
            places[name] = number, x, y
    return pictures, places


def overlapping(found, places):
    train, *held = ([places[name] for name in names(part)] for part in found.splits.values())
    return sum(
        any(s == t and max(abs(x - u), abs(y - v)) < 64 for t, u, v in train)
        for part in held
        for s, x, y in part
    )


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        # With unrelated pixels, or an overlap too thin to see, only the names can tell.
        ("P{s:04}_{x}_{x2}_{y}_{y2}.png", {"blank": True}),
        ("P{s:04}_{x}_{y}_{x2}_{y2}.png", {"step": 60}),
        ("P{s:04}__1__{x}___{y}.png", {"step": 60}),
        ("P{s:04}__64__{x}___{y}.png", {"blank": True}),
        ("P{s:04}_y{y}_x{x}.png", {"step": 48}),
        ("{n}.png", {}),
    ],
)
@pytest.mark.parametrize(("scenes", "side"), [(1, 8), (10, 3)])
def test_overlapping_tiles(files, root, read, cache, pattern, keys, scenes, side):
    pictures, places = tiled(pattern, scenes, side, **keys)
    assert_stops(files.flat(root, dealt(pictures)), cache)
    found = read(root, resplit=True)
    assert overlapping(found, places) == 0
    if scenes == 10:
        assert shares(found) == [63, 18, 9]
    else:
        assert shares(found)[1:] == [13, 6]
        assert shares(found)[0] >= 25


@pytest.mark.parametrize("pattern", ["P{s}_{x}_{x2}_{y}_{y2}.png", "P{s}_{x}_{y}.png"])
def test_tiles_that_only_touch_are_no_leak(files, root, read, pattern):
    pictures, _ = tiled(pattern, 1, step=64)
    pictures |= {f"2024_{i}_{j}.png": scene(9 * i + j, 64, 64) for i in (1, 20) for j in range(9)}
    assert read(files.flat(root, dealt(pictures))).audit["problems"] == []


def board(files, root, name, pieces, noise=0, error=0):
    """A chess board from a fixed camera, with a labelled piece on each of the numbered squares."""
    rng = np.random.RandomState(len(list(root.rglob("*.txt"))))
    pixels = np.kron(np.indices((8, 8)).sum(axis=0) % 2 * 90 + 80, np.ones((20, 20)))
    pixels = pixels + scene(0, 160, 160) / 8 + rng.normal(0, noise, (160, 160))
    rows = []
    for x, y in np.column_stack(np.divmod(pieces, 8)) * 20 + 10:
        cv2.circle(pixels, (int(x), int(y)), 6, 20, -1)
        rows.append(f"0 {(x + error) / 160} {y / 160} {(12 + error) / 160} {12 / 160}")
    files.put(root / "images" / name, pixels.clip(0, 255).astype(np.uint8))
    files.put((root / "labels" / name).with_suffix(".txt"), "\n".join(rows))


def positions(count, game):
    """Unrelated positions, or a game in which one piece of twelve jumps at a time."""
    rng = np.random.RandomState(0)
    pieces = rng.choice(64, 12, replace=False)
    for move in range(count):
        pieces = pieces.copy() if game else rng.choice(64, 12, replace=False)
        pieces[move % 12] = rng.choice(np.setdiff1d(np.arange(64), pieces))
        yield pieces


@pytest.mark.parametrize("game", [False, True])
def test_a_fixed_camera_gives_no_copies_but_true_ones(files, root, read, game):
    boards = dealt({f"IMG_{i:04}.jpg": pieces for i, pieces in enumerate(positions(50, game))})
    for name, pieces in boards.items():
        board(files, root, name, pieces, noise=2)
    assert read(root).audit["problems"] == []
    assert shares(read(root, resplit=True)) == pytest.approx([35, 10, 5], abs=2)

    first, second, third = [name for name in boards if name.startswith("val")][:3]
    board(files, root, "train/labelled again.png", boards[first], error=3)
    for copy, original in (("bytes.jpg", second), ("fewer labels.png", third)):
        source = root / "images" / original
        files.put(
            root / "images/train" / copy,
            read_image(source) if "png" in copy else source.read_bytes(),
        )
        files.put((root / "labels/train" / copy).with_suffix(".txt"), "0 0.1 0.9 0.1 0.1")
    pairs = read(root).audit["pairs"]
    assert [pair["of"].split("images/")[1] for pair in pairs] == [second, third, first]


def test_a_fixed_cameras_video_is_still_a_video(files, root, cache):
    for name, x in dealt({f"{x:04}.png": x for x in range(0, 300, 5)}).items():
        pixels = scene(0, 320, 96)
        pixels[40:56, x : x + 16] = 255
        files.put(root / "images" / name, pixels)
        files.put((root / "labels" / name).with_suffix(".txt"), f"0 {(x + 8) / 320} 0.5 0.05 0.167")
    assert_stops(root, cache)


def test_a_split_that_misses_its_shares_says_what_it_made(files, root, read):
    pictures = {f"{'ab'[i % 4 == 0]}_{i}x{i}.bmp": scene(i) for i in range(12)}
    found = read(files.flat(root, pictures), groups="([ab])_")
    assert "into 9 train, 3 val, 0 test" in found.audit["notes"][-1]
    assert not any("7:2:1 into" in note for note in found.audit["notes"])


def test_the_data_command_shows_a_leak_that_stops_a_sweep(files, root, tmp_path):
    files.flat(root, dealt(tiled("{n}.png", 1)[0]))
    command = [sys.executable, "-m", "orchestrator.data", root, "--workspace", tmp_path / "runs"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "No problems" not in text
    assert "data.resplit=true" in text
    audit = json.loads(subprocess.run([*command, "--json"], capture_output=True).stdout)
    assert "cannot mend" in audit["leak"]
    assert audit["pairs_sheet"] in text
    assert PIL.Image.open(audit["pairs_sheet"]).height > 320 * len(audit["pairs"]) // 3


def sound(kind):
    """Datasets that release 0.3.0 split without a leak, and the keys to read them with."""
    if kind == "video":
        return {f"frame_{i}.bmp": frame for i, frame in enumerate(morphing(200))}, {}
    if kind == "copies":
        return stills("a/", 30) | {name: p // 2 for name, p in stills("b/", 9).items()}, {}
    if kind == "groups":
        return {f"s{i % 13}_{i}.bmp": scene(i) for i in range(40)}, {"groups": r"s(\d+)_"}
    sizes = {"train": 30, "val": 9, "test": 5} if kind != "no val" else {"train": 30, "test": 5}
    numbered = {f"{s}/{i:04}.bmp": scene(100 * n + i) for s, n in sizes.items() for i in range(n)}
    return numbered, {"resplit": True, "split_seed": 3} if kind == "resplit" else {}


@pytest.mark.parametrize(
    ("kind", "digest"),
    [
        ("given", "7fab199a8a20ac79a1b6b258a463c12c"),
        ("no val", "bdefd95e2380b7a3c29ef6e6036bade2"),
        ("resplit", "cadfdb99b722fc64ba724e0dc38624a2"),
        ("video", "9e112a56cb558d3c39fc571b923f5b69"),
        ("copies", "57a17c3ae380b4ad379dfc81ef431fd4"),
        ("groups", "a60f3bb609568ee0522be2db9bab8ab1"),
    ],
)
def test_sound_datasets_keep_the_digests_of_release_0_3_0(files, root, cache, kind, digest):
    pictures, keys = sound(kind)
    options = DataOptions(path=str(files.flat(root, pictures)), **keys)
    assert [load_dataset(options, cache).digest for _ in ("read", "cached")] == [digest] * 2


def test_unrelated_mosaics_with_the_same_object_are_no_copies(files, root, read):
    rng, pictures = np.random.RandomState(0), {}
    for index in range(200):
        side = 4 + index % 2 * 4
        pixels = np.kron(rng.randint(0, 120, (48 // side, 64 // side)), np.ones((side, side)))
        pixels[18:30, 24:40] = 230
        pictures[f"{index}x{index}.bmp"] = pixels.astype(np.uint8)
    assert read(files.flat(root, dealt(pictures))).audit["pairs"] == []


@pytest.mark.parametrize("resplit", [False, True])
def test_names_that_pixels_mostly_bear_out_are_trusted(files, root, read, resplit):
    pictures = stills("train/", 30, first=100)
    for i in range(10):
        pictures[f"valid/{roboflow(i, 0)}"] = scene(i)
        pictures[f"train/{roboflow(i, 1)}"] = rotate(scene(i), 20) if i < 7 else scene(50 + i)
    found = read(files.flat(root, pictures), resplit=resplit)
    stems = [{name.partition(".")[0] for name in names(part)} for part in found.splits.values()]
    assert sum(map(len, stems)) == 40


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (23, 23), (700, 24)])
def test_tiny_thin_and_blank_images_are_searched_too(files, root, read, size):
    rng = np.random.RandomState(0)
    pictures = {f"{i}_{i}_flip.png": rng.randint(0, 256, size, np.uint8) for i in range(10)}
    pictures |= {f"{i}_{i}.png": np.full(size, i, np.uint8) for i in range(10)}
    assert sum(shares(read(files.flat(root, pictures)))) == 20


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"frame_{i:04}_cam1",
        lambda i: f"ulm_000001_{i:06}_leftImg8bit",
        lambda i: f"{i}_1920x1080",
        lambda i: f"2023-01-05_12-30-{i // 5:02}.{i % 5 * 200:03}",
    ],
)
def test_a_frame_number_need_not_be_the_last_in_its_name(files, root, read, name):
    places = dealt({f"{name(i)}.png": 4 + 2 * i for i in range(50)}, seed=1)
    for path, x in places.items():
        files.put(root / "images" / path, cv2.rectangle(scene(5), (x, 40), (x + 20, 60), 255, -1))
        row = f"0 {(x + 10) / 128} {50 / 96} {20 / 128} {20 / 96}"
        files.put((root / "labels" / path).with_suffix(".txt"), row)
    assert "from a video split at random" in read(root).audit["leak"]
    assert "50 video frames in contiguous blocks" in str(read(root, resplit=True).audit["notes"])


@pytest.mark.parametrize("overlapping", [True, False])
def test_a_thin_overlap_bears_out_two_numbers_in_a_name(files, root, read, overlapping):
    places = [(x, y) for x in range(0, 500, 115) for y in range(0, 500, 115)]
    tiles = {
        f"P1_{x}_{y}.png": scene(0 if overlapping else x + 9 * y, 600, 600)[y:, x:][:128, :128]
        for x, y in places
    }
    assert bool(read(files.flat(root, dealt(tiles))).audit["pairs"]) == overlapping
