import shutil
from dataclasses import replace

import pytest

from nets.config import AugmentConfig
from nets.models.build import build
from nets.models.weights import save_model
from nets.recipes import RECIPES
from orchestrator.study.identity import trial_identity
from orchestrator.study.layers import assignments, resolve
from orchestrator.trainers.detector import settings
from orchestrator.trainers.detector.settings import DetectorSettings, configuration_digest

SMALL = "settings: {model.arch: yolov7-tiny, model.width: 0.125, train.image_size: 64}"


def of(*sets):
    return configuration_digest(
        resolve(DetectorSettings, [assignments(DetectorSettings, sets)]), "data", "", ""
    )


@pytest.fixture
def described(describer):
    def describe(*sets, text=SMALL, **options):
        return describer(text, *sets, **{"data": "ships", **options}).grid()[0]

    return describe


def test_the_digest_is_pinned(monkeypatch):
    """Stored trials are found by it. If a new key moved it, add that key to `NEUTRAL`."""
    monkeypatch.setattr(settings, "NUMERICS", 1)
    assert of("train.precision=fp32") == "bed080838d88c770425d"
    assert trial_identity("bed080838d88c770425d", 0) == "7442d1d7d0348a24016d"


def test_a_later_key_at_its_neutral_value_keeps_identities(monkeypatch):
    class Augment(AugmentConfig):
        fog: float = 0.0

    class Later(DetectorSettings):
        augment: Augment = Augment()

    def later(fog):
        return configuration_digest(Later(augment=Augment(fog=fog)), "data", "", "")

    assert later(0) != of()
    monkeypatch.setitem(settings.NEUTRAL, "augment.fog", 0.0)
    assert later(0) == of() != later(0.1)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([], ["resources.workers=2", "resources.threads=3", "resources.compile=true"]),
        ([], ["data.path=elsewhere", "data.slices.near=near.txt"]),
        ([], ["train.recipe=p5", "train.ema_ramp=2000", "loss.anchor_ratio=4"]),
        ([], ["model.upsample=nearest", "model.fusion={kind: concat}"]),
        ([], ["model.upsample={kind: nearest}", "model.blocks=[{at: neck.up3, kind: nearest}]"]),
        (["model.upsample=carafe"], ["model.upsample={kind: carafe}"]),
        ([], ["model.resnet=18", "model.c3_depth=2"]),
        (["train.lr=0.1", "loss.box=iou"], ["loss.box=iou", "train.lr=1e-1"]),
        (["model.c3=[12, 76]"], ["model.c3=[neck.p3, backbone.elan1]"]),
        (["train.batch=8"], ["train.batch=8", "train.micro_batch=8"]),
        (["augment.mosaic=0"], ["augment.mosaic=0", "augment.mixup=1"]),
        (["model.head=decoupled"], ["model.head=decoupled", "loss.dfl_gain=1"]),
        (
            ["model.head=anchor-free"],
            ["model.head=anchor-free", "loss.object_gain=3", "model.anchors=fitted"],
        ),
        (
            ["train.recipe=sprint", "train.ema_reach=null"],
            ["train.recipe=sprint", "train.ema_ramp=4000"],
        ),
        (["model.arch=ssd"], ["model.arch=ssd", "loss.box=iou"]),
        (
            ["train.recipe=tiny"],
            [f"{key}={value}" for key, value in RECIPES["tiny"].items()],
        ),
    ],
)
def test_what_cannot_change_the_result_is_left_out(one, other):
    assert of(*one) == of(*other)


def test_seed_data_precision_and_numerics_count(described, dataset, monkeypatch):
    base = described().digest
    assert trial_identity(base, 0) != trial_identity(base, 1)
    assert described(dataset=replace(dataset, digest="other")).digest != base
    assert described(precision="bf16").digest != base
    assert described("train.precision=fp32", precision="bf16").digest == base
    monkeypatch.setattr(settings, "NUMERICS", settings.NUMERICS + 1)
    assert described().digest != base


def test_names_and_the_study_s_rules_do_not_count(described):
    text = f"{SMALL}\nname: other\nseeds: 9\nmetric: f1\nfactors: {{f: {{plain: }}}}"
    assert described(text=text, data="moved").digest == described().digest


def test_weights_count_by_content(described, tmp_path):
    scratch = described()
    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_model(build(scratch.spec, 0), first)
    shutil.copy(first, second)
    digest = described(f"model.weights={first}").digest
    assert scratch.digest != digest == described(f"model.weights={second}").digest
    save_model(build(scratch.spec, 1), first)
    assert described(f"model.weights={first}").digest != digest


def test_a_user_s_module_counts_by_its_source(described, tmp_path, monkeypatch):
    source = "import torch\nclass Gate(torch.nn.Identity):\n    gain = 1\n"
    monkeypatch.syspath_prepend(tmp_path)

    def digest(text):
        (tmp_path / "identity_gate.py").write_text(text)
        return described("model.attention=[{kind: 'identity_gate:Gate', at: 76}]").digest

    assert digest(source) == digest(source) != digest(source.replace("1", "2"))
