"""What every variant must do, whatever it is made of."""

import numpy as np
import pytest
import torch

from nets.config import YOLO_ARCHS, LossConfig
from nets.hardware import autocast
from nets.models.build import build
from nets.models.cost import count
from nets.models.layout import yolov7
from nets.models.registry import ATTENTION
from nets.models.weights import load_model, save_model
from nets.samples import Targets

CPU = torch.device("cpu")
PLACES = yolov7("yolov7", 1, [3, 4, 5]).places
MODES = ("after", "inside", "replace")
VARIANTS = {
    **{arch: {"arch": arch} for arch in YOLO_ARCHS},
    **{
        kind: {"attention": [{"kind": kind, "at": 76, "mode": mode} for mode in MODES]}
        for kind in (*ATTENTION.kinds, "timm:gc")
    },
    "everywhere": {"arch": "yolov7", "attention": [{"kind": "se", "at": at} for at in PLACES]},
    "c3": {
        "c3": ["neck.p3"],
        "c3_depth": 2,
        "attention": [{"kind": "se", "at": 76, "mode": "inside"}],
    },
    "decoupled": {"head": "decoupled", "levels": ["p2", "p4"], "activation": "PReLU"},
    "anchor-free": {"head": "anchor-free", "levels": ["p4", "p6"], "activation": "Mish"},
    "paper": {"arch": "yolov7", "c3": "paper", "width": 0.1},
    "timm": {"backbone": "test_resnet", "attention": [{"kind": "eca", "at": "backbone.elan2"}]},
    **{arch: {"arch": arch, "resnet": 10} for arch in ("ssd", "retinanet", "faster-rcnn")},
    "bottlenecks": {"arch": "ssd", "resnet": 50},
}
BOXES = Targets(
    image=np.array([0, 0, 0]),
    boxes=np.array([[8, 8, 24, 30], [20, 10, 60, 50], [2, 2, 62, 62]], np.float32),
    labels=np.array([0, 1, 1]),
)
NO_BOXES = Targets(image=BOXES.image[:0], boxes=BOXES.boxes[:0], labels=BOXES.labels[:0])


@pytest.fixture(params=VARIANTS)
def variant(request, spec):
    return spec(**VARIANTS[request.param])


def test_trains_in_bf16_with_and_without_boxes(variant, images):
    model = build(variant).to(memory_format=torch.channels_last)
    criterion = model.criterion(LossConfig())
    for targets in (NO_BOXES, BOXES):
        with autocast(CPU, "bf16"):
            loss = sum(criterion(model(images[..., :64]), targets).values())
        loss.backward()
        assert loss.isfinite()
    gradients = [parameter.grad for parameter in model.parameters()]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)
    assert loss > 0 and any(gradient.any() for gradient in gradients)


def test_folding_and_saving_keep_the_output(variant, images, settle, tmp_path):
    model = settle(build(variant), images)
    save_model(model, tmp_path / "model.safetensors")
    folded = model.folded()
    with torch.no_grad():
        expected = model(images)
        torch.testing.assert_close(folded(images), expected, rtol=1e-3, atol=1e-3)
        torch.testing.assert_close(
            load_model(tmp_path / "model.safetensors").model(images), expected
        )
        with autocast(CPU, "bf16"):
            outputs = folded(images)
        boxes, scores = folded.decode(outputs, (64, 96))
    assert not torch.equal(outputs[0], outputs[0].bfloat16().float()), "the head ran in bf16"
    assert boxes.dtype == scores.dtype == torch.float32
    assert boxes.shape == (2, scores.shape[1], 4) and scores.shape[2] == 2
    assert boxes.isfinite().all() and scores.min() >= 0 and scores.max() <= 1
    cost = count(variant)
    assert cost["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert cost["parameters_folded"] < cost["parameters"] and cost["gflops"] > 0


def test_building_depends_on_the_seed_alone(variant):
    before = torch.get_rng_state()
    first = build(variant, 5).state_dict()
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    torch.testing.assert_close(build(variant, 5).state_dict(), first, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["seam", "faster-rcnn"])
def test_a_folded_copy_is_independent_of_a_flat_buffer(spec, name):
    model = build(spec(**VARIANTS[name]))
    tensors = [t for t in (*model.parameters(), *model.buffers()) if t.is_floating_point()]
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.data = part.view(tensor.shape)
    folded = model.folded()
    flat.fill_(torch.nan)
    assert model.training and not folded.training
    for tensor in (*folded.parameters(), *folded.buffers()):
        assert tensor.isfinite().all()
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
