"""Model files and hyperparameter files in a study."""

import io
from pathlib import Path
from zipfile import ZipFile

import pytest

from nets.errors import InputError
from orchestrator.runner.bundle import Bundle
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import assignments
from orchestrator.trainers import schemas
from orchestrator.trainers.detector.notes import recipe_notes
from orchestrator.trainers.detector.settings import DetectorSettings

SMALL = (Path(__file__).parents[1] / "models/small.yaml").read_text()
COMPARED = """
settings: {model.attention: [{kind: se, at: 12}], %s}
factors:
  model: {file: {%s}, arch: {%s}}
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "small.yaml").write_text(SMALL)
    (tmp_path / "hyp.mine.yaml").write_text("lr0: 2e-3\nloss_ota: 0\nfl_gamma: 1.5\npaste_in: 0.1")


@pytest.mark.parametrize(
    "keys",
    [
        ("", "model.config: small.yaml", "model.arch: yolov7-tiny"),
        ("model.config: small.yaml", "", "model.arch: yolov7-tiny"),
        ("model.arch: yolov7-tiny", "model.config: small.yaml", ""),
    ],
)
def test_a_factor_compares_a_file_with_an_architecture_in_a_quick_run(plan, keys):
    planned = plan(COMPARED % keys)
    file, arch = (planned.settings(levels).model for levels in planned.grid().values())
    assert (file.name, file.width, file.attention[0].at) == ("small.yaml", 0.25, "layer.12")
    assert (arch.name, arch.attention[0].at) == ("yolov7-tiny", "backbone.elan1")


def test_the_command_line_names_a_layer_of_the_study_s_file(plan):
    planned = plan("settings: {model.config: small.yaml}", "model.blocks=[{at: [3], kind: c2f}]")
    assert planned.base.model.blocks[0].places == ("layer.3",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("settings: {model: {config: small.yaml, arch: yolov7}}", "stands in place of"),
        (
            "factors: {a: {x: {model.config: small.yaml}}, b: {y: {model.arch: yolov7}}}",
            "both factors.a and factors.b vary",
        ),
        ("settings: {model.config: gone.yaml}", r"settings: model.config: .*gone.yaml: No such"),
        ("settings: {model.config: hyp.mine.yaml}", "is not a model file"),
        ("settings: {model.config: 7}", "Give a model file's path"),
        ("settings: {train.recipe: small.yaml}", "small.yaml: unknown key 'nc'"),
        ("settings: {train.recipe: sprnt}", "Did you mean 'sprint'"),
        ("factors: {a: {x: {model.modules: {A: se}}}}", "'model.modules' has no effect"),
    ],
)
def test_mistakes_are_refused(plan, text, message):
    with pytest.raises(InputError, match=message):
        plan(text).grid()


def test_only_the_content_is_in_the_identity(describer, tmp_path):
    saved = "\ufeff" + SMALL.replace("nc: 80", "nc: 1 # ships").replace("'", "").replace(", ", ",")
    (tmp_path / "copy.yaml").write_text(saved, newline="\r\n")
    (tmp_path / "edit.yaml").write_text(SMALL.replace("0.1)", "0.2)"))
    first, copy, edit = (
        describer(f"settings: {{model.config: {name}.yaml}}").grid()[0]
        for name in ("small", "copy", "edit")
    )
    assert first.digest == copy.digest != edit.digest
    assert first.record.settings["model.config"].startswith("small.yaml ")
    assert "model.arch" not in first.record.settings


def test_a_study_keeps_the_file_that_it_first_read(plan, tmp_path):
    planned = plan("settings: {model.config: small.yaml}")
    (tmp_path / "small.yaml").unlink()
    assert planned.settings({}) == planned.base


def test_a_count_of_anchors_has_them_fitted(plan, tmp_path):
    (tmp_path / "counted.yaml").write_text(SMALL.replace("[nc, anchors]", "[nc, 2]"))
    planned = plan("settings: {model.config: counted.yaml}", "train.recipe='p5'")
    assert planned.base.model.anchors == "fitted"


def test_a_hyperparameter_file_is_a_recipe(plan, tmp_path):
    text = "settings: {train.recipe: hyp.mine.yaml, loss.focal_alpha: 0.5}"
    base = plan(text, data=str(tmp_path)).base
    loss = base.loss.assignment, base.loss.focal_gamma, base.loss.focal_alpha
    assert (base.train.lr, *loss) == (0.002, "neighbours", 1.5, 0.5)
    assert list(recipe_notes([base.train.recipe, "p5"])) == [
        "hyp.mine.yaml: paste_in: 0.1 is not supported, so training is as with 0."
    ]
    for line, message in (("lr0: 0", "lr0 is 0, and sets train.lr"), ("lr0: x", "Give a number")):
        (tmp_path / "hyp.mine.yaml").write_text(line)
        with pytest.raises(InputError, match=message):
            plan(text)


def test_both_files_travel_to_a_cluster_s_head(plan, tmp_path, monkeypatch):
    (tmp_path / "a.yaml").write_text("settings: {model.config: small.yaml, train.recipe: p5}")
    given = assignments(DetectorSettings, [f"train.recipe={tmp_path}/hyp.mine.yaml"])
    bundle, archive = Bundle(StudyFile(tmp_path / "a.yaml", schemas()), given), io.BytesIO()
    bundle.write(archive)
    ZipFile(archive).extractall(tmp_path / "head")
    for name in ("small.yaml", "hyp.mine.yaml"):
        (tmp_path / name).unlink()
    monkeypatch.chdir(tmp_path / "head")
    base = plan(tmp_path / "head/a.yaml", *bundle.sets).base
    assert (base.model.name, base.train.lr) == ("small.yaml", 0.002)
