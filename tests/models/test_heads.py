import numpy as np
import pytest
import torch

from nets.config import LossConfig
from nets.models.build import assemble, build
from nets.models.graph import Shape
from nets.models.head import level_head
from nets.samples import Targets
from nets.training.muon import hidden_matrices

HEADS = ("decoupled", "anchor-free")


@pytest.mark.parametrize(
    ("kind", "channels", "wanted"),
    [("decoupled", (128, 256, 512), 1_920_895), ("anchor-free", (64, 128, 256), 897_648)],
)
def test_the_parameters_are_those_of_yolox_s_and_yolov8n(kind, channels, wanted):
    """With 80 classes and one box per cell. The 16 values of the bins are not parameters here."""
    levels = list(map(Shape, channels, (8, 16, 32)))
    heads = torch.nn.ModuleList(level_head(kind, each, levels, 80, 1, "silu") for each in levels)
    assert sum(parameter.numel() for parameter in heads.parameters()) == wanted


@pytest.mark.parametrize("head", HEADS)
def test_only_the_head_differs_from_the_baseline(spec, head):
    plain, other = (build(spec(head=each)).state_dict() for each in ("anchors", head))
    shared = {name for name in plain if not name.startswith(("detect.", "anchors"))}
    assert plain.keys() & other.keys() == shared | ({"anchors"} if head == "decoupled" else set())
    assert all(torch.equal(plain[name], other[name]) for name in shared)


@pytest.mark.parametrize("head", HEADS)
def test_adding_a_level_leaves_the_others_heads_as_they_are(spec, head):
    levels = (["p3", "p4", "p5"], ["p2", "p3", "p4", "p5", "p6"])
    few, many = (build(spec(head=head, levels=each)).detect.state_dict() for each in levels)
    assert all(torch.equal(tensor, many[name]) for name, tensor in few.items())


@pytest.mark.parametrize("head", HEADS)
def test_with_one_class_both_towers_learn(spec, images, head):
    model = build(spec(classes=1, head=head))
    targets = Targets(image=np.array([0]), boxes=np.float32([[8, 8, 24, 30]]), labels=np.array([0]))
    sum(model.criterion(LossConfig())(model(images[..., :64]), targets).values()).backward()
    assert all(parameter.grad.any() for parameter in model.detect["0"].parameters())


@pytest.mark.parametrize("head", HEADS)
def test_muon_takes_the_towers_but_not_their_outputs(spec, head):
    model = assemble(spec(head=head))
    kernels = {name for name, each in model.named_parameters() if each.ndim == 4}
    left = kernels - hidden_matrices(model)
    assert len(left) == 6 and all(name.endswith(".2.layer.weight") for name in left)


@pytest.mark.parametrize("level", ["p2", "p4", "p5"])
def test_an_anchor_free_box_can_span_the_image_at_any_level(spec, images, level):
    model = build(spec(head="anchor-free", levels=[level]))
    (logits,) = model(images)
    logits[..., :-2].unflatten(-1, (4, -1))[..., -1] = 99
    boxes, _ = model.decode([logits], (64, 96))
    assert (boxes[..., 2:] - boxes[..., :2]).min() >= 896
