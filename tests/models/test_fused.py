import copy
import platform
from types import SimpleNamespace

import pytest
import torch

from nets.models import fused
from nets.models.build import build
from nets.models.layers import Conv, FoldedConv, join_kernels, precast

NEVER = 2**62


@pytest.fixture
def differentiate(monkeypatch):
    """A copy's outputs, running statistics and gradients, with or without the fused layer."""

    def run(module, inputs, min_values, mixed=False):
        monkeypatch.setattr(fused, "MIN_VALUES", min_values)
        module, inputs = copy.deepcopy(module), [x.clone().requires_grad_() for x in inputs]
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            outputs = module(inputs if len(inputs) > 1 else inputs[0])
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        generator = torch.Generator().manual_seed(2)
        pulls = [torch.randn(out.shape, generator=generator) + 0.1 for out in outputs]
        sum((out * pull).sum() for out, pull in zip(outputs, pulls, strict=True)).backward()
        gradients = [tensor.grad for tensor in (*inputs, *module.parameters())]
        return [tensor.detach().double() for tensor in (*outputs, *module.buffers(), *gradients)]

    return run


def error(got, wanted):
    return ((got - wanted).norm() / wanted.norm().clamp(min=1e-9)).item()


@pytest.mark.parametrize("activation", ["leaky", "silu", "none"])
@pytest.mark.parametrize(
    ("widths", "kernel", "stride", "side"),
    [([3], 3, 2, 21), ([16], 3, 1, 12), ([8, 16, 8], 1, 1, 12), ([8, 8], 1, 1, 40)],
)
def test_a_fused_layer_is_as_exact_as_pytorchs(
    differentiate, activation, widths, kernel, stride, side
):
    torch.manual_seed(0)
    layer = Conv(sum(widths), 24, activation, kernel, stride)
    layer.conv.draw()
    layer.bn.weight.data.normal_()[0] = 0
    layer.bn.bias.data.normal_()
    inputs = [torch.randn(4, width, side, side + 2) + 0.5 for width in widths]
    wanted = differentiate(layer, inputs, NEVER)
    assert max(map(error, differentiate(layer, inputs, 0), wanted)) < 1e-4
    ours, plain = (differentiate(layer, inputs, least, mixed=True) for least in (0, NEVER))
    assert not torch.equal(ours[-3], plain[-3])
    for got, usual, exact in zip(ours, plain, wanted, strict=True):
        assert error(got, exact) <= 1.5 * error(usual, exact) + 0.003


@pytest.mark.parametrize(
    "config",
    [
        {"attention": [{"kind": "se", "at": 76, "mode": "inside"}]},
        {"arch": "yolov7", "c3": "paper"},
        {"arch": "yolov7", "attention": [{"kind": "eca", "at": 12, "mode": "replace"}]},
    ],
)
def test_a_whole_model_trains_the_same_fused(differentiate, spec, images, config):
    model, inputs = build(spec(**config)).double(), [images.double()]
    ours, wanted = (differentiate(model, inputs, least) for least in (0, NEVER))
    assert max(map(error, ours, wanted)) < 1e-5


@pytest.mark.parametrize("arch", ["yolov7", "yolov7-tiny"])
def test_joined_kernels_are_as_exact_as_autocast(spec, images, settle, arch):
    inside = [{"kind": "se", "at": 76, "mode": "inside"}]
    model = settle(build(spec(arch=arch, attention=inside)), images)
    exact = model.folded()(images)
    joined = join_kernels(precast(model.folded(), torch.float32))
    assert max(map(error, joined(images), exact)) < 1e-5
    joined = join_kernels(precast(model.folded(), torch.bfloat16))
    with torch.autocast("cpu", torch.bfloat16):
        ours, plain = joined(images), model.folded()(images)
    for got, usual, wanted in zip(ours, plain, exact, strict=True):
        assert error(got, wanted) < 1.5 * error(usual, wanted)


@pytest.fixture
def operators(monkeypatch):
    """Gives `fused` other oneDNN operators, on a CPU that it takes to be fast in bf16."""

    def use(namespace):
        monkeypatch.setattr(fused, "_onednn", namespace)
        monkeypatch.setattr(fused, "onednn_is_faster", lambda dtype: dtype == torch.bfloat16)
        fused.onednn_works.cache_clear()

    yield use
    fused.onednn_works.cache_clear()


def changed_operators(convolve=None, add=None):
    real = torch.ops.mkldnn
    return SimpleNamespace(
        _convolution_pointwise=convolve or real._convolution_pointwise,
        _convolution_pointwise_=SimpleNamespace(binary=add or real._convolution_pointwise_.binary),
    )


def without_activation(*arguments):
    return torch.ops.mkldnn._convolution_pointwise(*arguments[:7], "none", [], "")


@pytest.mark.parametrize(
    "broken",
    [
        lambda: torch.ops.no_such_library,
        lambda: changed_operators(convolve=torch.ops.aten.relu),
        lambda: changed_operators(convolve=without_activation),
        lambda: changed_operators(add=lambda total, *rest: total),
    ],
    ids=["removed", "other arguments", "wrong activation", "wrong sum"],
)
def test_plain_pytorch_stands_in_for_broken_operators(differentiate, operators, broken):
    operators(broken())
    assert not fused.onednn_works(torch.float32) and not fused.onednn_works(torch.bfloat16)
    torch.manual_seed(0)
    layer, inputs = Conv(8, 16, "silu", 3), [torch.randn(4, 8, 12, 12) + 0.5]
    layer.conv.draw()
    ours, exact = differentiate(layer, inputs, 0, mixed=True), differentiate(layer, inputs, NEVER)
    assert max(map(error, ours, exact)) < 0.03
    folded = FoldedConv(torch.randn(16, 8, 3, 3), torch.randn(16), 1, "silu")
    plain = folded(inputs[0])
    assert torch.equal(join_kernels(folded)(inputs[0]), plain)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86 only")
def test_the_check_accepts_working_operators_and_draws_no_random_numbers():
    fused.onednn_works.cache_clear()
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert fused.onednn_works(torch.float32)
        assert fused.onednn_works(torch.bfloat16) or not fused.onednn_is_faster(torch.bfloat16)
    assert torch.equal(torch.get_rng_state(), state)
