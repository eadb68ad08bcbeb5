import pytest
import torch

from nets.hardware import autocast
from nets.models.build import build
from nets.models.cost import count, latency
from nets.models.layers import precast


def test_yolov7_has_its_published_cost(spec):
    cost = count(spec(80, 640, arch="yolov7", width=1))
    assert (cost["parameters"], cost["parameters_folded"]) == (37_622_682, 36_905_341)
    assert cost["gflops"] == pytest.approx(104.7, abs=0.3)


def test_faster_rcnn_counts_its_second_stage(spec):
    few, many = (count(spec(classes, 640, arch="faster-rcnn", resnet=10)) for classes in (1, 3))
    proposals, hidden, more_outputs = 1000, 128, 2 * 5
    assert (many["gflops"] - few["gflops"]) * 1e9 == pytest.approx(
        2 * proposals * hidden * more_outputs
    )


@pytest.mark.parametrize("arch", ["yolov7", "faster-rcnn"])
def test_latency_is_per_batch_and_leaves_the_model_alone(spec, arch):
    model = build(spec(arch=arch, resnet=10))
    result = latency(model, torch.device("cpu"), "bf16", batch=2)
    assert result["fps"] * result["latency_ms"] == pytest.approx(2000)
    assert model.training and {p.dtype for p in model.parameters()} == {torch.float32}


def test_casting_weights_once_changes_nothing(spec, images, settle):
    model = settle(build(spec()), images).to(memory_format=torch.channels_last)
    with autocast(torch.device("cpu"), "bf16"):
        expected = model.folded()(images)
        torch.testing.assert_close(precast(model.folded(), torch.bfloat16)(images), expected)
