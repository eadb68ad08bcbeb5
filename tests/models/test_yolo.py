import math

import pytest
import torch
from torchvision.ops import box_convert

from nets.config import YOLO_ARCHS
from nets.errors import InputError
from nets.models.build import assemble, build
from nets.models.layout import yolov7
from nets.models.official.names import rename
from nets.places import PLACES

BACKBONE = [f"backbone.elan{index}" for index in (1, 2, 3, 4)]
NECK = ["neck.mid4", "neck.p3", "neck.p4", "neck.p5"]


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_the_layout_has_exactly_the_places_of_the_schema():
    assert tuple(yolov7("yolov7", 1, range(2, 7)).places) == PLACES


@pytest.mark.parametrize(
    ("arch", "classes", "training", "folded"),
    [
        ("yolov7", 80, 37_622_682, 36_905_341),
        ("yolov7", 7, 37_228_920, 36_512_236),
        ("yolov7", 1, 37_196_556, 36_479_926),
        ("yolov7-tiny", 80, 6_228_762, 6_219_709),
        ("yolov7-tiny", 7, 6_031_224, 6_022_828),
        ("yolov7-tiny", 1, 6_014_988, 6_006_646),
    ],
)
def test_parameter_counts_are_the_official_ones(spec, arch, classes, training, folded):
    model = assemble(spec(classes, arch=arch, width=1))
    assert (parameters(model), parameters(model.folded())) == (training, folded)


@pytest.mark.parametrize(
    ("c3", "depth", "expected"),
    [
        (BACKBONE, 1, 38_706_296),
        (NECK, 1, 31_592_312),
        (NECK, 3, 33_644_920),
        (BACKBONE + NECK, 1, 33_069_688),
        (["neck.p5"], 1, 33_622_392),
        ("paper", 1, 33_804_920),
    ],
)
def test_c3_parameter_counts(spec, c3, depth, expected):
    assert parameters(assemble(spec(7, arch="yolov7", width=1, c3=c3, c3_depth=depth))) == expected


@pytest.mark.parametrize(
    ("c3", "percent"), [(NECK, -5.1), (BACKBONE, -17.3), (BACKBONE + NECK, -22.4)]
)
def test_c3_savings_on_tiny(spec, c3, percent):
    change = parameters(assemble(spec(7, width=1, c3=c3))) / 6_031_224 - 1
    assert round(100 * change, 1) == percent


@pytest.mark.parametrize("arch", YOLO_ARCHS)
def test_outputs_match_the_official_code(spec, reference, arch):
    model = assemble(spec(arch=arch, width=1)).eval()
    state, image, expected = reference(arch, model.anchors)
    model.load_state_dict(rename(state, arch))
    for form in (model, model.folded()):
        with torch.no_grad():
            outputs = form(image)
        boxes, scores = form.decode(outputs, (64, 96))
        probabilities = torch.cat([output.flatten(1, 3) for output in outputs], 1)[
            ..., 4:
        ].sigmoid()
        found = torch.cat([box_convert(boxes, "xyxy", "cxcywh"), probabilities], -1)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
        products = expected[..., 4:5] * expected[..., 5:]
        torch.testing.assert_close(scores, products, rtol=1e-3, atol=1e-3)


def test_one_class_is_scored_by_objectness_alone(spec, images):
    model = build(spec(1)).eval()
    outputs = model(images)
    assert [output.shape for output in outputs] == [
        (2, 3, 64 // s, 96 // s, 6) for s in (8, 16, 32)
    ]
    objectness = torch.cat([output[..., 4].flatten(1) for output in outputs], 1).sigmoid()
    torch.testing.assert_close(model.decode(outputs, (64, 96))[1][..., 0], objectness)


def test_the_head_starts_at_its_priors(spec):
    state = build(spec(7, width=1)).state_dict()
    for level, stride in enumerate((8, 16, 32)):
        bias = state[f"detect.{level}.layer.conv.bias"].view(3, 12)
        prior = [0] * 4 + [math.log(8 * stride**2 / 640**2)] + [math.log(0.6 / 6.01)] * 7
        assert (bias - torch.tensor(prior)).abs().max() < 0.1
        for name, mean in (("shift", 0), ("scale", 1)):
            vector = state[f"detect.{level}.layer.{name}"]
            assert vector.ndim == 1
            assert 0.01 < (vector - mean).square().mean().sqrt() < 0.03


@pytest.mark.parametrize("arch", YOLO_ARCHS)
@pytest.mark.parametrize(
    "change",
    [
        {"attention": [{"kind": "seam", "at": 12}, {"kind": "seam", "at": 76, "mode": "inside"}]},
        {"attention": [{"kind": "simam", "at": 76, "mode": "replace"}]},
        {"c3": "paper"},
        {"classes": 5},
    ],
)
def test_shared_layers_start_from_the_same_weights(spec, arch, change):
    plain = build(spec(arch=arch), seed=3).state_dict()
    variant = build(spec(arch=arch, **change), seed=3).state_dict()
    shared = [
        name for name in plain if name in variant and plain[name].shape == variant[name].shape
    ]
    assert len(shared) > len(plain) / 3
    assert all(torch.equal(plain[name], variant[name]) for name in shared)


def test_each_seed_and_each_layer_has_its_own_weights(spec):
    first, second = (build(spec(), seed).state_dict() for seed in (0, 1))
    kernels = [name for name in first if name.endswith("conv.weight")]
    assert not any(torch.equal(first[name], second[name]) for name in kernels)
    assert len({first[name].flatten()[0].item() for name in kernels}) == len(kernels)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"c3": ["neck.spp"]}, "model.c3: neck.spp is not an ELAN"),
        ({"attention": [{"kind": "simam", "at": "head.p3", "mode": "inside"}]}, "needs an ELAN"),
        ({"attention": [{"kind": "simam", "at": 76, "mode": "replace"}], "c3": "paper"}, "both"),
        ({"attention": [{"kind": "simam", "at": 12}], "backbone": "resnet18"}, "does not exist"),
        ({"c3": "paper", "backbone": "resnet18"}, "once model.backbone is set"),
        ({"pretrained_backbone": True}, "model.pretrained_backbone"),
        ({"arch": "ssd", "attention": [{"kind": "simam", "at": 12}]}, "model.attention applies"),
        ({"arch": "retinanet", "c3": "paper"}, "model.c3 applies"),
        ({"arch": "faster-rcnn", "backbone": "resnet18"}, "model.backbone applies"),
        ({"arch": "ssd", "pretrained_backbone": True}, "only model.width 1"),
        ({"classes": 0}, "at least one class"),
    ],
)
def test_impossible_models_are_refused(spec, config, message):
    with pytest.raises(InputError, match=message):
        build(spec(**config))
