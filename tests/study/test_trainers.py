import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nets.config import Section
from nets.errors import InputError
from orchestrator.study.file import StudyFile
from orchestrator.study.plan import Overrides, Plan
from orchestrator.study.settings import Settings
from orchestrator.trainers import read_plan


@pytest.mark.parametrize(
    ("text", "kind", "metric"),
    [
        ("trainer:", "detector", "map50_95"),
        ("trainer: {kind: detector}\nmetric: f1", "detector", "f1"),
        ("metric: sifid", "consingan", "sifid"),
        ("trainer: {kind: consingan}\nmax_seeds: 5\nmargin: 0.01", "consingan", "sifid"),
    ],
)
def test_the_trainer_and_the_metric_follow_each_other(plan, text, kind, metric):
    made = plan(text)
    assert (made.kind, made.metric) == (kind, metric)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("trainer: {kind: consingen}", "Did you mean 'consingan'?"),
        ("trainer: {knd: detector}", "Did you mean 'kind'?"),
        ("trainer: [consingan]", "It must be a map"),
        ("metric: sfid", "Did you mean 'sifid'?"),
        ("trainer: {kind: detector}\nmetric: sifid", "not a metric of the detector trainer"),
        ("metric: sifid\nsearch: {trials: 2, minimize: [gflops]}", "does not measure 'gflops'"),
        ("metric: sifid\nsearch: {trials: 2, limits: {parameters: 9}}", "measure 'parameters'"),
        ("metric: sifid\nsettings: {train.lr: 1}", "'train.lr' has no effect"),
        ("metric: sifid\nsettings: {synthetic.images: 9}", "of this study. Remove it."),
        ("settings: {gan.stages: 4}", "Set synthetic.images too"),
    ],
)
def test_what_a_trainer_lacks_is_refused(plan, text, cause):
    with pytest.raises(InputError) as refusal:
        plan(text, data="ships")
    assert cause in str(refusal.value)


def test_a_gan_study_may_keep_a_detectors_quick_keys(plan):
    assert plan("metric: sifid\nquick: {train.epochs: 3, gan.size: 64}").base.gan.size == 64


def test_a_dict_is_planned_as_the_file_that_is_kept_of_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    levels = {"z": {}, 1e-3: {"train.lr": 1e-3}, "no": {"train": {"epochs": np.int64(2)}}}
    settings = {"data.subset": Path("a.txt"), "model.c3": (12,)}
    given = read_plan({"question": "Größe: 🚢?", "settings": settings, "factors": {"f": levels}})
    assert list(given.grid()) == ["z", "0.001", "no"]
    assert str(tmp_path / "a.txt") in given.base.data.subset
    Path(given.path.name).write_bytes(given.source)
    kept = read_plan(given.path.name)
    assert (kept.name, kept.space, kept.base) == (given.name, given.space, given.base)
    assert list(kept.grid()) == list(given.grid())


@pytest.mark.parametrize(
    "study",
    [{"seeds": 0}, {"seeds": print}, {"margin": float("nan")}, {"settings": {"train.epoch": 1}}],
)
def test_a_bad_dict_is_called_the_study(study):
    with pytest.raises(InputError, match=r"^the study[:,]"):
        read_plan(study)


def test_a_new_trainer_needs_only_a_subclass(tmp_path):
    class Tree(Section):
        depth: int = 3
        table: str = ""

    class Forest(Settings):
        tree: Tree = Tree()
        metrics, default_metric, paths = ("error",), "error", ("tree.table",)

    study = {"factors": {"depth": {"low": {}, "high": {"tree": {"depth": 9}}}}}
    made = Plan(StudyFile(study, {"forest": Forest}), Overrides(["tree.table=1"]))
    assert (made.kind, made.metric) == ("forest", "error")
    high = made.settings(made.grid()["high"])
    assert high.effective() == {"tree.depth": 9, "tree.table": str(Path("1").resolve())}


def test_planning_imports_no_pytorch():
    program = "import sys, orchestrator.trainers as t; t.read_plan({}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "ray", "mlflow"} & set(modules)
