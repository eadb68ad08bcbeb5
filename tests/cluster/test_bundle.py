import os
import shutil
from contextlib import chdir
from pathlib import Path
from zipfile import ZipFile

import pytest

from orchestrator import sweep
from orchestrator.runner.bundle import Bundle, program_files
from orchestrator.shipped import spaces
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import assignments
from orchestrator.study.plan import Overrides
from orchestrator.trainers import read_plan, schemas
from orchestrator.trainers.detector.settings import DetectorSettings
from tests.programs.conftest import Folder

FACTORS = """
name: moved
question: "Größe: 1e-3?"
quick: {seeds: 2, data: {subset: [../lists/few.txt]}}
settings:
  data:
    path: ../ships
    slices: {harbour: ../lists/harbour.txt, there: /only/on/the/head.txt}
  train.lr: 1e-5
factors:
  start:
    1.0: {model.weights: "models:/ships@champion"}
    tuned: {model.weights: a/best.pt, model.attention: [{kind: "mine.gate:Gate", at: 64}]}
    other: {model.weights: b/best.pt}
"""
SEARCH = """
factors: {start: {plain: {}, tuned: {model.weights: $file}}}
search: {trials: 2, space: {file: {choices: [a/best.pt, b/best.pt]}}}
"""


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Gives the plan that the head reads, once the laptop's files are out of reach."""
    files = [
        "study/a/best.pt",
        "study/b/best.pt",
        "lists/few.txt",
        "lists/harbour.txt",
        "unused.py",
    ]
    texts = {name: name for name in [*files, "my list.txt"]}
    texts |= {"mine/gate.py": "import torch, helper", "helper.py": "from mine import gate"}
    for name, text in texts.items():
        (tmp_path / "laptop" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "laptop" / name).write_text(text)
    (tmp_path / "laptop/ships").mkdir()
    monkeypatch.chdir(tmp_path / "laptop")

    def send(text, *keys, options=()):
        Path("study/space.yaml").write_text(text, encoding="utf-8")
        bundle = Bundle(
            StudyFile("study/space.yaml", schemas()), assignments(DetectorSettings, keys)
        )
        with (tmp_path / "upload").open("wb") as file:
            bundle.write(file)
        for name in texts:
            Path(name).unlink()
        ZipFile(tmp_path / "upload").extractall(tmp_path / "head")
        monkeypatch.chdir(tmp_path / "head")
        args = sweep.arguments([*bundle.arguments, *options])
        return read_plan(args.space, Overrides(args.set, args.data, args.quick))

    return send


def test_what_a_file_refers_to_arrives_and_the_dataset_stays(send, tmp_path):
    plan = send(FACTORS, options=["--quick"])
    data, variants = plan.base.data, {n: plan.settings(v) for n, v in plan.grid().items()}
    assert (plan.name, plan.seeds, plan.space.question) == ("moved-quick", 2, "Größe: 1e-3?")
    assert list(variants) == ["1.0", "tuned", "other"] and plan.base.train.lr == 1e-5
    assert variants["1.0"].model.weights == "models:/ships@champion"
    assert Path(variants["tuned"].model.weights).read_text() == "study/a/best.pt"
    assert Path(variants["other"].model.weights).read_text() == "study/b/best.pt"
    assert Path(data.subset[0]).read_text() == "lists/few.txt"
    assert Path(data.slices["harbour"]).read_text() == "lists/harbour.txt"
    assert data.slices["there"] == "/only/on/the/head.txt"
    assert data.path == str(tmp_path / "laptop/ships")
    assert sorted(map(str, Path().rglob("*.py"))) == ["helper.py", "mine/gate.py"]


def test_each_of_several_datasets_stays_and_its_lists_arrive(send, tmp_path):
    plans = send(
        "datasets: {a: ../ships, b: {path: ../ships, subset: ../lists/few.txt}}"
    ).by_dataset
    assert {plan.base.data.path for plan in plans.values()} == {str(tmp_path / "laptop/ships")}
    assert Path(plans["b"].base.data.subset[0]).read_text() == "lists/few.txt"


def test_a_searchs_choices_of_weights_arrive(send):
    choices = send(SEARCH).search.space["file"].choices
    assert [Path(choice).read_text() for choice in choices] == [
        "study/a/best.pt",
        "study/b/best.pt",
    ]


def test_the_command_lines_keys_keep_their_meaning(send):
    keys = [
        "data.path=/data/a: b",
        r"data.groups=^(\w+)_[0-9]+$",
        "train.lr=1e-5",
        "model.c3=paper",
    ]
    keys += ["data.names=['1', ship]"]
    plan = send("seeds: 2", *keys, "data.subset=my list.txt")
    data = plan.base.data
    assert (data.path, data.groups, data.names) == ("/data/a: b", r"^(\w+)_[0-9]+$", ("1", "ship"))
    assert (plan.base.train.lr, plan.base.model.c3) == (1e-5, "paper")
    assert Path(data.subset[0]).read_text() == "my list.txt"


@pytest.mark.parametrize("name", spaces())
def test_a_file_with_nothing_to_move_arrives_as_written(name, tmp_path):
    with chdir(tmp_path), Path("upload").open("w+b") as file:
        Bundle(StudyFile(spaces()[name], schemas()), assignments(DetectorSettings, [])).write(file)
        assert ZipFile(file).read(f"{name}.yaml") == spaces()[name].read_bytes()


def test_a_programs_code_goes_with_its_siblings_and_editable_installs(tmp_path, monkeypatch):
    laptop = Folder(tmp_path / "laptop/project")
    laptop.write({"../common/near.py": "A = 1", "../../fork/far/__init__.py": "", "b.yaml": "4"})
    laptop.write({"../../fork/far/value.txt": "2", "a.yaml": "0", "unused.py": ""})
    laptop.script("""
        sys.path.append("../common")
        import far, near
        far = int(Path(far.__file__).with_name("value.txt").read_text())
        report(score=near.A + far + int(open(ARGUMENTS[0]).read()))
    """)
    levels = {"b": {"file": "b.yaml"}, "a": {"file": "a.yaml"}, "own": {"trainer": "detector"}}
    settings = {"data.path": "/only/on/the/cluster"}
    laptop.study("{file}", metric="map50", settings=settings, factors={"file": levels})
    with monkeypatch.context() as patch, (tmp_path / "upload").open("wb") as upload:
        patch.setenv("PYTHONPATH", str(tmp_path / "fork"))
        file = StudyFile(laptop.path / "study.yaml", schemas())
        sources = program_files(file, Overrides(), laptop.workspace)
        (bundle := Bundle(file, sources=sources)).write(upload)
    shutil.rmtree(tmp_path / "laptop"), shutil.rmtree(tmp_path / "fork")
    ZipFile(tmp_path / "upload").extractall(tmp_path / "head")
    assert (
        read_plan(tmp_path / "head/project/study.yaml", Overrides(data=".")).kinds[1] == "detector"
    )
    head = Folder(tmp_path / "head" / bundle.folder)
    head.study("{file}", settings={"file": "b.yaml"})
    assert head.run() == {"score": 7} and (head.path / "a.yaml").exists()
    assert not (head.path / "unused.py").exists()


def test_a_file_far_above_the_study_stays_inside_the_bundle(tmp_path):
    (path := tmp_path / "study.yaml").write_text("seeds: 2")
    name = "../" * (len(tmp_path.parts) + 1) + "model.yaml"
    bundle = Bundle(StudyFile(path, schemas()), sources={name: path})
    assert os.path.normpath(Path(bundle.folder, name)) == "model.yaml"
