import json
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from orchestrator.reference import ROOT, editor_schema, generated
from orchestrator.trainers.detector.settings import QUICK
from orchestrator.yamlfile import parse_yaml, read_yaml

FOLDER = ROOT / "search_spaces"
VARIANTS = {
    "placement": "none backbone-12 neck-64 neck-76 neck-102",
    "attention": "none simam cbam ca seam",
    "ablation": "none+ciou+elan none+ciou+c3 none+siou+elan none+siou+c3 "
    "simam+ciou+elan simam+ciou+c3 simam+siou+elan simam+siou+c3",
    "detectors": "yolov7 sam-yolo cbam ca seam ssd retinanet faster-rcnn",
    "ship_attention": "none se cbam eca ca ese",
    "loss": "ciou iou giou diou siou",
    "small_objects": "p3+plain+ciou p3+plain+nwd p3+spd+ciou p3+spd+nwd "
    "p2+plain+ciou p2+plain+nwd p2+spd+ciou p2+spd+nwd",
    "hyperparameters": "baseline",
    "joint": "baseline",
    "gan_augmentation": "real generated repeated pasted",
}


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.yaml")), ids=lambda file: file.stem)
def test_each_file_plans_in_every_mode(plan, file):
    modes = {"-demo": {}, "-quick": {"data": "ships", "quick": True}, "": {"data": "ships"}}
    for suffix, options in modes.items():
        made = plan(file, **options)
        assert made.name == file.stem + suffix
        assert made.seeds < made.max_seeds
        assert list(made.grid()) == VARIANTS.get(file.stem, "baseline").split()
        assert made.kind == ("detector" if file.stem in VARIANTS else "consingan")
        if made.kind == "consingan":
            continue
        model = made.base.model
        size = (QUICK["model.arch"], QUICK["model.width"]) if suffix else ("yolov7", 1)
        assert (model.arch, model.width) == size
        assert (model.attention, model.c3, made.base.loss.box) == ((), (), "ciou")
    assert file.read_text().startswith("# yaml-language-server: $schema=schema.json\n")
    Draft202012Validator(editor_schema()).validate(read_yaml(file))


@pytest.mark.parametrize("data", [None, pytest.param("ships", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_builds_and_is_its_own_trial(describer, name, data):
    described = describer(FOLDER / f"{name}.yaml", data=data)
    assert len({each.digest for each in described.grid()}) == len(VARIANTS[name].split())
    assert bool(described.extremes()) == (VARIANTS[name] == "baseline")


def test_a_dry_run_prints_the_plan_as_json_and_trains_nothing(tmp_path):
    command = [sys.executable, "-m", "orchestrator.sweep", FOLDER / "placement.yaml"]
    command += ["--dry-run", "--json", "--seeds", "2", "--address", "local"]
    command += ["--set", "model.width=1", "--set", "data.simulated={train: 4, val: 2, test: 0}"]
    result = subprocess.run([*command, "--workspace", tmp_path], capture_output=True, check=True)
    printed = json.loads(result.stdout)
    assert printed["trials"] == 10
    assert [each["name"] for each in printed["variants"]] == VARIANTS["placement"].split()
    assert {each["parameters"] for each in printed["variants"]} == {6_014_988}
    assert all(each["gflops"] > 0 for each in printed["variants"])
    assert "blocks" not in printed["variants"][0]
    assert "+ neck.mid4  simam added to ELAN" in result.stderr.decode()
    assert {path.name for path in tmp_path.iterdir()} <= {"datasets", "memos"}


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text("utf-8") != text]
    assert not stale, "run `python -m orchestrator.reference`"


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("settings: {train: {lr: 0.1}, data.simulated.val: 3, data.subset: a.txt}", True),
        ("settings: {data.slices.near: a.txt, data.extra.x: {path: x}}", True),
        ("factors: {f: {a: , b: {model.c3: [12, $place], train.lr: $rate}}}", True),
        ("quick: {seeds: 2, train.epochs: 3}", True),
        ("quick: {train.epochs: 0}", False),
        ("settings: {train.epoch: 3}", False),
        ("settings: {train.lr: fast}", False),
        ("factors: {f: {a: {model.attention: [{kind: se, at: neck.p9}]}}}", False),
        ("metric: accuracy", False),
    ],
)
def test_an_editor_tells_right_from_wrong(text, valid):
    assert Draft202012Validator(editor_schema()).is_valid(parse_yaml(text, "text")) == valid
