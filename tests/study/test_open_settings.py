"""Settings of the user's own, alone and beside the detector's in one study."""

import pytest

from nets.config import Section
from nets.errors import InputError
from orchestrator.study.file import StudyFile
from orchestrator.study.plan import Overrides, Plan
from orchestrator.study.settings import OpenSettings
from orchestrator.trainers import schemas


class Options(Section):
    run: tuple[str, ...] = ()


class Mine(OpenSettings):
    trainer: Options = Options()


def read(study, **overrides):
    plan = Plan(StudyFile(study, {**schemas(), "mine": Mine}), Overrides(**overrides))
    return plan, {name: plan.settings(levels) for name, levels in plan.grid().items()}


OWN = {"trainer": {"kind": "mine", "run": ["a"]}, "metric": "loss", "direction": "min"}


@pytest.mark.parametrize("value", ["$HOME", "$(ls); x", "", None, [1, {"a": 2}], {"a.b": 1}, 1.0])
def test_a_value_arrives_as_it_was_written(value):
    plan, variants = read(OWN | {"factors": {"f": {"a": {}, "b": {"x": value}}}})
    assert variants["b"].given == {"x": value} and type(variants["b"].given["x"]) is type(value)
    assert (plan.name, plan.has_data, plan.quick, plan.better) == ("study", False, False, "lower")


def test_a_dotted_key_sets_one_entry_of_a_map_and_is_otherwise_a_name():
    levels = {"a": {}, "b": {"optim.lr": 2, "net.depth": 3}}
    _, variants = read(OWN | {"settings": {"optim": {"lr": 1, "wd": 0}}, "factors": {"f": levels}})
    assert variants["a"].given == {"optim": {"lr": 1, "wd": 0}}
    assert variants["b"].given == {"optim": {"lr": 2, "wd": 0}, "net.depth": 3}


def test_the_trainers_options_are_keys():
    levels = {"a": {}, "b": {"trainer": {"run": ["b"]}}}
    _, variants = read(OWN | {"factors": {"f": levels}})
    assert [each.trainer.run for each in variants.values()] == [("a",), ("b",)]
    assert read(OWN, sets=["trainer.run=[c]"])[0].base.trainer.run == ("c",)


def test_a_search_takes_a_plain_name_for_a_key_unless_a_level_uses_it():
    space = {"dropout": {"low": 0, "high": 1}, "size": {"choices": [4, 8]}}
    study = {"settings": {"dropout": 0.0}, "factors": {"f": {"a": {}, "b": {"width": "$size"}}}}
    plan, _ = read(OWN | study | {"search": {"trials": 2, "space": space}})
    assert type(plan.search.space["dropout"].high) is float
    point = {"f": "b", "dropout": 0.5, "size": 8}
    assert plan.settings(point).given == {"dropout": 0.5, "width": 8}


def test_each_trainer_of_a_study_gets_its_own_keys():
    study = {
        "settings": {"train": {"epochs": 3}, "epochs": 4, "data.split_seed": 7},
        "factors": {
            "model": {"tiny": {}, "theirs": {"trainer": {"kind": "mine"}, "model": "x.yaml"}},
            "rate": {"usual": {}, "low": {"train.lr": 0.001, "lr0": 0.002}},
        },
    }
    plan, variants = read(study, data="ships", sets=["train.batch=32", "batch=8"])
    ours, theirs = variants["tiny+low"], variants["theirs+low"]
    assert plan.kinds == ["detector", "mine"] and theirs.data == ours.data
    assert (ours.train.epochs, ours.train.lr, ours.train.batch) == (3, 0.001, 32)
    assert theirs.given == {"epochs": 4, "batch": 8, "model": "x.yaml", "lr0": 0.002}


MINE = {"a": {}, "b": {"trainer.kind": "mine"}}


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"trainer": "mine"}, "name the one of your metrics"),
        (OWN | {"metric": "test/loss"}, "would let the test split choose"),
        (OWN | {"settings": {"seed": 1}}, "as 'seeds'"),
        (OWN | {"settings": {"data": "mnist"}}, "another name"),
        (OWN | {"settings": {"data.pth": "x"}}, "Did you mean 'data.path'"),
        (OWN | {"trainer": {"kind": "mine", "runn": []}}, "Did you mean 'trainer.run'"),
        ({"trainer": {"run": ["a"]}}, "Is trainer.kind missing"),
        ({"margin": 1}, "less than 1"),
        ({"factors": {"f": MINE, "g": MINE}}, "vary 'trainer.kind'"),
        ({"factors": {"f": {"a": {}, "b": {"trainer": "mien"}}}}, "Did you mean 'mine'"),
        ({"factors": {"f": MINE | {"a": {"epochs": 3}}}}, "unknown key 'epochs'"),
        (OWN | {"factors": {"f": {"a": {}, "b": {"trainer": "detector"}}}}, "of the detector"),
    ],
)
def test_mistakes_are_named(study, cause):
    with pytest.raises(InputError, match=cause):
        read(study)
