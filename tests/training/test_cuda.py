"""What only a GPU can show. All of it skips without one."""

import numpy as np
import pytest
import torch

from nets.training import memory
from nets.training.checkpoint import load_checkpoint, save_checkpoint
from nets.training.loop import fit
from nets.training.passes import EagerPass, GraphedPass
from tests.built_ins import BUILT_INS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ADAMW, MUON = {"train.optimizer": "adamw"}, {"train.optimizer": "muon"}
NOISY = {f"augment.{key}": 0.05 for key in ("brightness", "pixel_noise", "poisson", "speckle")}
NOISY |= {"augment.blur": 1.5, "augment.rotation": 10, "augment.mixup": 0.5}
SIMAM = {"model.attention": [{"kind": "simam", "at": 76}]}
CROPS = {"train.image_size": 160, "train.crop": 96, "train.rare_classes": 0.5}
HEADS = [
    {"model.head": "decoupled", "loss.box": "nwd", "loss.focal_gamma": 1.5},
    {"model.head": "anchor-free", "loss.box": "inner-wiou"},
]


@pytest.fixture(autouse=True)
def restore_determinism():
    yield
    torch.use_deterministic_algorithms(False)


def gradient(trainer):
    images, targets = trainer.augmented(np.arange(4), 0, 0)
    # In flat regions, rounding decides max-pooling's ties, which moves the gradient by 3%.
    noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(0))
    terms = trainer.accumulate((images + noise.to(images.device)) / 2, targets)
    return trainer.state.gradients.cpu(), sum(terms.values()).item()


@pytest.mark.parametrize("edits", [SIMAM, BUILT_INS])
def test_a_graphed_step_equals_the_cpus(make_trainer, monkeypatch, edits):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    trainer = make_trainer(edits | {"train.image_size": 128}, device="cuda")
    assert isinstance(trainer.passes, GraphedPass)
    ours, loss = gradient(trainer)
    wanted, wanted_loss = gradient(make_trainer(edits | {"train.image_size": 128}))
    assert loss == pytest.approx(wanted_loss, rel=1e-3)
    assert (ours - wanted).norm() / wanted.norm() < 0.02


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("edits", [SIMAM, CROPS, BUILT_INS])
def test_graphs_train_exactly_like_eager_mode(make_trainer, monkeypatch, edits, precision):
    keys = edits | {"train.deterministic": True, "train.precision": precision}
    graphed = make_trainer(keys, device="cuda")
    monkeypatch.setattr("nets.training.trainer.GraphedPass", EagerPass)
    eager = make_trainer(keys, device="cuda")
    start = graphed.state.values.clone()
    for trainer in (graphed, eager) * 4:
        trainer.train_epoch()
    assert not torch.equal(graphed.state.values, start)
    assert torch.equal(graphed.state.values, eager.state.values)


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize(
    "keys", [{}, ADAMW | {"train.clip_norm": 1.0}, MUON, NOISY, CROPS, BUILT_INS, *HEADS]
)
def test_no_step_waits_for_the_gpu(make_trainer, monkeypatch, keys, resident):
    monkeypatch.setattr(memory, "RESIDENT_SHARE", float(resident))
    trainer = make_trainer(keys | {"train.precision": "bf16"}, device="cuda")
    last = trainer.schedule.batches_per_epoch
    torch.cuda.set_sync_debug_mode("error")
    try:
        row = trainer.train_epoch(lambda done: done == last and torch.cuda.set_sync_debug_mode(0))
    finally:
        torch.cuda.set_sync_debug_mode(0)
    assert np.isfinite(row["loss"])


@pytest.mark.parametrize("keys", [NOISY, ADAMW | {"train.precision": "fp16"}, MUON, *HEADS])
def test_a_deterministic_run_resumes_exactly(make_trainer, tmp_path, keys):
    keys = {"train.deterministic": True, "train.precision": "bf16"} | keys
    whole, first, second = (make_trainer(keys, device="cuda") for _ in range(3))
    for _ in range(2):
        whole.train_epoch()
    save_checkpoint(first, [first.train_epoch()], tmp_path / "checkpoint")
    load_checkpoint(second, tmp_path / "checkpoint")
    second.train_epoch()
    assert torch.equal(second.average_state.values, whole.average_state.values)


@pytest.mark.parametrize("keys", [*HEADS, {"loss.box": "torchvision.ops:distance_box_iou_loss"}])
def test_each_head_and_an_own_loss_are_graphed_and_equal_the_cpus(make_trainer, monkeypatch, keys):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    trainer = make_trainer(keys, device="cuda")
    assert isinstance(trainer.passes, GraphedPass)
    assert gradient(trainer)[1] == pytest.approx(gradient(make_trainer(keys))[1], rel=1e-2)


@pytest.mark.parametrize("allowed", [True, False])
def test_an_own_module_is_graphed_if_it_allows_it(make_trainer, monkeypatch, gates, allowed):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    keys = {"model.attention": [{"kind": "gates:Gate", "at": 76, "args": {"allowed": allowed}}]}
    trainer = make_trainer(keys, device="cuda")
    assert isinstance(trainer.passes, GraphedPass) == allowed
    assert gradient(trainer)[1] == pytest.approx(gradient(make_trainer(keys))[1], rel=1e-2)


KINDS = ("simam", "se", "cbam", "eca", "ca", "seam")
EVERYTHING = {
    "model.arch": "yolov7",
    "model.c3": "paper",
    "loss.box": "siou",
    "model.attention": [{"kind": kind, "at": "neck.p3"} for kind in KINDS],
}


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    "keys",
    [EVERYTHING, BUILT_INS, {"model.backbone": "resnet18"}]
    + [{"model.arch": arch} for arch in ("ssd", "retinanet", "faster-rcnn")],
    ids=["yolov7", "built-ins", "timm", "ssd", "retinanet", "faster-rcnn"],
)
def test_every_family_trains_and_validates(make_trainer, scenes, keys, deterministic):
    if deterministic and keys.get("model.arch") == "faster-rcnn":
        pytest.skip("torchvision takes minutes to compile its deterministic RoI pooling")
    extra = {"train.precision": "bf16", "train.image_size": 128}
    trainer = make_trainer(keys | extra | {"train.deterministic": deterministic}, device="cuda")
    start, history = trainer.average_state.values.clone(), []
    fit(trainer, scenes(128), history)
    assert [0 <= row["map50"] <= 1 for row in history] == [True, True]
    assert not torch.equal(trainer.average_state.values, start)
