"""What is settled without Ultralytics."""

import io
import json
import sys
from importlib.util import find_spec
from zipfile import ZipFile

import pytest

from nets.errors import InputError
from orchestrator.runner.bundle import Bundle, program_files
from orchestrator.study.file import StudyFile
from orchestrator.study.plan import Overrides
from orchestrator.trainers import schemas
from orchestrator.trainers.programs.program import Program
from orchestrator.trainers.programs.project import Project
from orchestrator.trainers.ultralytics import arguments
from orchestrator.trainers.ultralytics.modelfile import read_definition
from orchestrator.trainers.ultralytics.program.layers import Layer, pair
from orchestrator.trainers.ultralytics.trainer import _code
from orchestrator.workspace import Workspace
from orchestrator.yamlfile import parse_yaml

DEFAULTS = {"epochs": 100, "batch": 16, "imgsz": 640, "optimizer": "auto", "lr0": 0.01}
ABOUT = {"version": "1.2", "defaults": DEFAULTS | {"mosaic": 1.0, "workers": 8, "box": 7.5}}
ROWS = "backbone: [[-1, 1, A, [8]]]\nhead: [[-1, 1, B, [nc]]]\n"


def checked(gpu=False, rt_detr=False, **given):
    return arguments.checked(arguments.settable(given), ABOUT, gpu=gpu, rt_detr=rt_detr)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"mosiac": 0}, "Ultralytics 1.2 has no such argument. Did you mean 'mosaic'"),
        ({"lr": 0.1}, "Did you mean 'lr0'"),
        ({"train.epochs": 3}, "Did you mean 'epochs'"),
        ({"device": 0}, "resources"),
        ({"patience": 10}, "stop early"),
        ({"fraction": 0.5}, "data.fraction"),
        ({"erasing": 0.1}, "does not read it"),
        ({"batch": -1}, "free memory"),
        ({"batch": 0.7}, "free memory"),
        ({"epochs": True}, "whole number"),
        ({"box": 5, "rt_detr": True}, "RT-DETR does not read it"),
    ],
)
def test_an_argument_that_would_not_take_effect_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        checked(**given)


def test_only_arguments_that_change_a_trial_count():
    assert checked(mosaic=1, epochs=100, workers=2) == checked() != checked(mosaic=0.5)
    assert checked(patience=0, cache=False, plots=False) == checked()
    assert checked(workers=2, gpu=True) != checked(gpu=True)
    assert checked(lr0=0.01) != checked()  # `auto` would choose another.
    assert checked(lr0=0.01, optimizer="SGD") == checked(optimizer="SGD")


@pytest.fixture
def read(tmp_path):
    (shipped := tmp_path / "package/cfg/models/v1").mkdir(parents=True)
    (shipped / "net1.yaml").write_text(f"nc: 80\nscales: {{n: [1], s: [2]}}\n{ROWS}")
    return lambda name, scale="": read_definition(name, scale, [tmp_path], tmp_path / "package")


def test_a_model_file_counts_by_its_content_and_scale(read, tmp_path):
    text = f"\ufeff# Mine.\nnc: 3\nscales:\n  n: [1]\n  s: [2]\n\n{ROWS}".replace("\n", "\r\n")
    (tmp_path / "net1-mine.yaml").write_text(text, encoding="utf-8")
    assert read("net1s-mine.yaml", "s") == read("net1s.yaml", "s") != read("net1n.yaml", "n")
    assert read("net1-mine.yaml") == read("net1n.yaml", "n")


def test_the_users_file_comes_before_ultralytics_own(read, tmp_path):
    (tmp_path / "net1.yaml").write_text(ROWS.replace("A", "Mine"))
    assert read("net1n.yaml", "n")["backbone"][0][2] == "Mine"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("net1x.yaml", None, "no scale 'x'. It has: n, s"),
        ("nett1.yaml", None, "Did you mean 'net1.yaml'"),
        ("absent/net1.yaml", None, "does not exist"),
        ("data.yaml", "train: images", "no model file"),
        ("short.yaml", ROWS.replace("-1, 1, B", "B"), "layer 1"),
    ],
)
def test_a_bad_model_file_is_named(read, tmp_path, name, text, words):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=words):
        read(name, "x" * (name == "net1x.yaml"))


def conv(inputs, outputs, width, kind="Conv"):
    return Layer(kind, True, width, (("weight", (outputs, inputs, 3, 3)), ("bias", (outputs,))))


def test_layers_are_paired_across_insertions_removals_and_moves():
    a, b, c, twin = conv(3, 8, 32), conv(8, 8, 32), conv(8, 8, 16), conv(8, 8, 32, "Other")
    new = Layer("Gate", True, 32, (("bias", (8,)),))
    assert pair([a, new, b, c], [a, b, c]) == {0: 0, 2: 1, 3: 2}
    assert pair([a, c], [a, b, c]) == {0: 0, 1: 2}  # The same shapes, at another level.
    assert pair([a, twin, b], [a, b]) == {0: 0, 2: 1}
    assert pair([a, b, b], [a, b]) == {0: 0, 1: 1}
    assert pair([c, a, b], [a, b, c]) == {0: 2, 1: 0, 2: 1}


def test_an_interpreter_without_ultralytics_is_named(study):
    if find_spec("ultralytics"):
        pytest.skip("this interpreter has it")
    with pytest.raises(InputError, match=f"{sys.executable} has no Ultralytics"):
        study(sys.executable)


def test_a_fork_that_does_not_import_shows_why(study, project):
    (project / "ultralytics").mkdir()
    (project / "ultralytics/__init__.py").write_text("import a_missing_module")
    with pytest.raises(InputError, match=r"(?s)does not run in.*a_missing_module"):
        study(sys.executable)


def test_model_files_and_weights_go_with_a_study_to_a_cluster(project, tmp_path):
    (project / "models").mkdir()
    for name in ("models/net1-mine.yaml", "start.pt"):
        (project / name).write_text(name)
    levels = {"a": {"model": "plain.yaml"}, "b": {"model": str(project / "models/net1n-mine.yaml")}}
    content = {"trainer": {"kind": "ultralytics", "python": "/only/on/the/cluster"}}
    content |= {"settings": {"pretrained": "start.pt"}, "factors": {"model": levels}}
    (path := project / "study.yaml").write_text(json.dumps(content))
    file = StudyFile(path, schemas())
    sources = program_files(file, Overrides(), Workspace(tmp_path / "runs"))
    Bundle(file, sources=sources).write(upload := io.BytesIO())
    archive = ZipFile(upload)
    assert {*archive.namelist()} == {
        "study.yaml",
        "plain.yaml",
        "models/net1-mine.yaml",
        "start.pt",
    }
    sent = parse_yaml(archive.read("study.yaml"), "")["factors"]["model"]
    assert [each["model"] for each in sent.values()] == ["plain.yaml", "models/net1n-mine.yaml"]


def test_of_the_libraries_that_a_fork_imports_no_version_counts(project, tmp_path):
    (project / "ultralytics").mkdir()
    (project / "ultralytics/__init__.py").write_text("import numpy")
    program = Program(arguments=["{python}"], imports=["ultralytics"])
    own = Project(project / "study.yaml", Workspace(tmp_path / "runs"))
    snapshot = own.snapshot(program, sys.executable, None)
    assert "numpy" in snapshot.libraries
    assert {*_code(snapshot, "1.2")} == {"ultralytics/__init__.py", "ultralytics's version"}
