import pytest

from nets.recipes import RECIPES
from orchestrator.trainers.detector.settings import QUICK

LAYERED = """
    seeds: 7
    settings: {train.epochs: 91, train.image_size: 96, augment.flip: 0.1, augment.scale: 0.11}
    quick: {train.image_size: 128, augment.flip: 0.2, augment.blur: 1}
    factors: {blur: {base: {}, more: {augment.blur: 3}}}
"""


def test_later_layers_win(plan):
    quick = plan(LAYERED, "augment.flip=0.3")
    base = quick.base
    assert base.train.optimizer == RECIPES[QUICK["train.recipe"]]["train.optimizer"]
    assert base.augment.scale == 0.11
    assert base.train.epochs == QUICK["train.epochs"]
    assert base.train.image_size == 128
    assert base.augment.flip == 0.3
    assert [quick.settings(levels).augment.blur for levels in quick.grid().values()] == [1, 3]


def test_a_full_run_has_no_quick_settings(plan):
    base = plan(LAYERED, data="ships").base
    assert (base.train.epochs, base.train.image_size, base.augment.blur) == (91, 96, 0)


@pytest.mark.parametrize(
    ("options", "name", "seeds"),
    [
        ({}, "study-demo", 3),
        ({"quick": True}, "study-demo", 3),
        ({"data": "ships", "quick": True}, "study-quick", 3),
        ({"data": "ships"}, "study", 7),
        ({"name": "other", "seeds": 4}, "other-demo", 4),
    ],
)
def test_the_mode_decides_the_name_and_the_seeds(plan, options, name, seeds):
    made = plan(LAYERED, **options)
    assert (made.name, made.seeds) == (name, seeds)


def test_quick_settings_keep_a_comparison_detector(plan):
    model = plan("settings: {model.arch: ssd}").base.model
    assert (model.arch, model.resnet) == ("ssd", QUICK["model.resnet"])


def test_the_recipe_follows_each_variant_s_detector(plan):
    made = plan("factors: {f: {yolo: , ssd: {model.arch: ssd}}}", data="ships")
    rates = [made.settings(levels).train.lr for levels in made.grid().values()]
    assert rates == [0.01, RECIPES["ssd"]["train.lr"]]


def test_factors_are_crossed_with_the_baseline_first(plan):
    made = plan("factors: {f: {z: , a: {train.lr: 1}}, g: {y: , b: {loss.box: iou}}}")
    assert list(made.grid()) == ["z+y", "z+b", "a+y", "a+b"]


def test_level_names_stay_as_they_are_spelt(plan):
    names = ["1e-3", "0.10", "1", "1.0", "true", "no", "null", "007", "2024-01-01", "船"]
    levels = "".join(f"    {name}: {{train.epochs: {n + 1}}}\n" for n, name in enumerate(names))
    assert list(plan(f"factors:\n  0.5:\n{levels}".encode()).grid()) == names


CLEAN = "settings:\n  train.lr: 0.001\n  train.final_lr: 0.001\n  model.c3: [neck.p3]\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}\n\nfactors:\n  # none yet\n",
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("neck.p3", "76"),
        "settings: {train: {lr: &rate 0.001, final_lr: *rate}, model: {c3: [neck.p3]}}",
        "settings: {<<: {train.lr: 1, model.c3: [76]}, train.lr: .001, train.final_lr: 1E-3}",
    ],
)
def test_other_spellings_give_the_same_settings(plan, text):
    assert plan(text).base == plan(CLEAN).base


def test_paths_start_from_where_they_were_written(plan, tmp_path, monkeypatch):
    (tmp_path / "ships").mkdir()
    monkeypatch.chdir(tmp_path / "ships")
    text = "settings: {data: {path: ships, subset: [a, b], extra: {x: {path: x}}}}"
    data = plan(text, "data.slices.near=2024 #1.txt", "data.extra.x.classes={0: car}").base.data
    assert data.path == str(tmp_path / "ships")
    assert data.subset == (str(tmp_path / "a"), str(tmp_path / "b"))
    assert (data.extra["x"].path, data.extra["x"].classes) == (str(tmp_path / "x"), {"0": "car"})
    assert data.slices == {"near": str(tmp_path / "ships/2024 #1.txt")}


def test_a_variable_can_be_a_path(plan, tmp_path):
    made = plan("""
        factors: {start: {scratch: , tuned: {model.weights: $file}}}
        search: {trials: 2, space: {file: {choices: [a.pt, "models:/a@champion"]}}}
    """)
    for file, found in [("a.pt", str(tmp_path / "a.pt")), ("models:/a@champion",) * 2]:
        assert made.settings({"start": "tuned", "file": file}).model.weights == found


def test_the_key_decides_whether_a_range_is_whole(plan):
    space = "augment.flip: {low: 0, high: 1}, train.epochs: {low: 1, high: 9}"
    ranges = plan(f"search: {{trials: 2, space: {{{space}}}}}").search.space.values()
    assert [type(each.low) for each in ranges] == [float, int]


def test_values_that_are_impossible_only_together_are_no_mistake(describer):
    space = "train.batch: {choices: [16, 48]}, train.micro_batch: {choices: [16, 32]}"
    found = describer(f"search: {{trials: 2, space: {{{space}}}}}").extremes()
    sizes = {(each.settings.train.batch, each.settings.train.micro_batch) for each in found}
    assert sizes == {(16, 16), (48, 16), (16, 32)}
