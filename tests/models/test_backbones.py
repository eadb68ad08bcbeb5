import pytest
import timm
import torch

from nets.errors import InputError
from nets.models.build import build


@pytest.mark.parametrize(
    "name", ["mobilenetv3_small_050", "convnext_atto", "swin_tiny_patch4_window7_224"]
)
def test_a_backbone_takes_training_and_padded_evaluation_shapes(spec, name):
    model = build(spec(backbone=name)).eval()
    for height, width in ((64, 64), (64, 32), (32, 64)):
        with torch.no_grad():
            outputs = model(torch.rand(1, 3, height, width))
        assert [out.shape[2:4] for out in outputs] == [
            (height // s, width // s) for s in (8, 16, 32)
        ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnett18", "Did you mean 'resnet18'"),
        ("resnet18.unknown", "Leave out the part after the dot"),
        ("test_vit", "does not give features at strides 8, 16 and 32"),
    ],
)
def test_unsuitable_backbones_are_refused(spec, name, message):
    with pytest.raises(InputError, match=f"model.backbone.*{message}"):
        build(spec(backbone=name))


def test_the_comparison_detectors_start_from_one_resnet(spec):
    ssd, *others = (
        build(spec(arch=arch, resnet=18), 2).backbone.state_dict()
        for arch in ("ssd", "retinanet", "faster-rcnn")
    )
    for other in others:
        torch.testing.assert_close(other, ssd, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [{"backbone": "resnet18.a1_in1k"}, {"arch": "ssd", "resnet": 18}]
)
def test_imagenet_weights_load_only_when_asked_for(spec, config):
    try:
        expected = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight
    except OSError:
        pytest.skip("the model hub cannot be reached")
    wanted = spec(width=1, pretrained_backbone=True, **config)
    assert torch.equal(build(wanted, download=True).backbone.net.conv1.weight, expected)
    assert not torch.equal(build(wanted).backbone.net.conv1.weight, expected)
