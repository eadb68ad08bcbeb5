"""Each built-in block, sampler and fusion against its paper, and what all of them must do."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import deform_conv2d

from nets.errors import InputError
from nets.models.build import assemble, build
from nets.models.folding import folded_copy
from nets.models.layers import Kernel, precast
from nets.models.parts import sampling
from nets.models.parts.deformable import PACE
from nets.models.registry import ACTIVATION, BLOCK, DOWNSAMPLER, FUSION, UPSAMPLER, resolve
from nets.training.muon import hidden_matrices

STEPS = [(BLOCK, 1), (UPSAMPLER, 2), (DOWNSAMPLER, 0.5)]
EVERY = [
    pytest.param(role, kind, scale, id=f"{role.noun} {kind}")
    for role, scale in STEPS
    for kind in role.kinds
]
LAST = torch.channels_last


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make(role, kind, *channels, activation="silu", trained=True, **args):
    """In evaluation mode. Once `trained`, none of its weights is zero or one."""
    module = resolve(role, kind)(*channels, activation, **args)
    for layer in module.modules():
        if isinstance(layer, Kernel):
            layer.draw()
    with torch.no_grad():
        for weight in module.parameters() if trained else ():
            weight += torch.randn_like(weight) / (weight[0].numel() + 8) ** 0.5
    return module.eval()


def features(channels, height=5, width=7, dtype=torch.float32):
    return torch.randn(2, channels, height, width, dtype=dtype).to(memory_format=LAST)


def kernel_weights(module):
    return sum(weight.numel() for weight in module.parameters() if weight.ndim == 4)


def gap(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def assert_same_with_gradients(found, wanted, *inputs):
    slope = torch.randn_like(wanted)
    results = [
        (out, *torch.autograd.grad(out, inputs, slope, retain_graph=True))
        for out in (found, wanted)
    ]
    torch.testing.assert_close(*results)


@pytest.fixture(params=["cpu", "gpu and export"])
def either_path(request, monkeypatch):
    if request.param != "cpu":
        monkeypatch.setattr(sampling, "_Bags", sampling._Gathers)


@pytest.mark.parametrize(("role", "kind", "scale"), EVERY)
def test_any_channels_size_and_activation_train_and_fold(role, kind, scale):
    sizes = [(2, 2), (6, 10)] if scale < 1 else [(1, 1), (3, 5)]
    for (inputs, outputs), size in product([(8, 8), (8, 24), (40, 8)], sizes):
        module = make(role, kind, inputs, outputs, activation=nn.PReLU).train()
        x = features(inputs, *size).requires_grad_()
        out = module(x)
        assert out.shape == (2, outputs, size[0] * scale, size[1] * scale)
        gradients = torch.autograd.grad(out.square().sum(), [x, *module.parameters()])
        assert all(each.isfinite().all() for each in gradients)
        folded = folded_copy(nn.Sequential(module.eval()))
        assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
        assert gap(folded(x), module(x)) < 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("role", "kind", "scale"), EVERY)
def test_reduced_precision_keeps_positions_on_a_wide_map(role, kind, scale, dtype):
    module, x = make(role, kind, 8, 16), features(8, 2, 600).requires_grad_()
    with torch.autocast("cpu", dtype):
        out = module(x.to(dtype))
        folded = precast(folded_copy(nn.Sequential(module)), dtype)(x.to(dtype))
    wanted = module(x)
    assert out.dtype == folded.dtype == dtype
    assert max(gap(out, wanted), gap(folded, wanted)) < 0.02
    slopes = (torch.autograd.grad(each.float().square().sum(), x)[0] for each in (out, wanted))
    assert gap(*slopes) < 0.2  # Rounding decides the ties of pools, and which pixels are read.


@pytest.mark.parametrize(("role", "kind", "scale"), EVERY)
def test_no_pass_needs_a_value_on_the_host(role, kind, scale):
    """The meta device refuses to give one, as a CUDA graph does."""
    x = features(8, 4, 6).to("meta").requires_grad_()
    make(role, kind, 8, 16).to("meta").train()(x).sum().backward()
    assert x.grad.shape == x.shape


@pytest.mark.slow
@pytest.mark.parametrize(("role", "kind", "scale"), EVERY)
def test_the_compiler_follows_a_whole_pass(role, kind, scale):
    module, x = make(role, kind, 8, 16), features(8, 4, 6).requires_grad_()
    torch.compiler.reset()
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    assert_same_with_gradients(compiled(x), module(x), x)


@pytest.mark.parametrize(
    ("role", "kind", "args", "wanted"),
    [
        (BLOCK, "conv", {"kernel": 5}, 25 * 32 * 64),
        (BLOCK, "c2f", {"depth": 3}, 32 * 64 + 3 * 2 * 9 * 32 * 32 + (3 + 2) * 32 * 64),
        # Equation 5 of GhostNet: n / s · c · k² + (s − 1) · n / s · d².
        (BLOCK, "ghost", {}, 32 * 32 * 9 + 32 * 9),
        (DOWNSAMPLER, "ghost", {"ratio": 4, "cheap_kernel": 5}, 16 * 32 * 9 + 3 * 16 * 25),
        (BLOCK, "gsconv", {"kernel": 1}, 32 * 32 + 32 * 25),
        # The partial convolution has a sixteenth of a whole one's weights.
        (BLOCK, "pconv", {}, 32 * 64 + 9 * 64 * 64 // 16 + 2 * 64 * 128),
        (BLOCK, "sppf", {}, 32 * 16 + 4 * 16 * 64),
        (BLOCK, "deformable", {}, 9 * 32 * 64 + 9 * 32 * 3 * 9),
        (DOWNSAMPLER, "space-to-depth", {}, 9 * 4 * 32 * 64),
        (UPSAMPLER, "carafe", {}, 32 * 64 + 64 * 64 + 9 * 64 * 4 * 25),
        (UPSAMPLER, "dysample", {}, 32 * 64 + 64 * 2 * 4 * 4),
    ],
)
def test_weights_number_what_the_paper_says(role, kind, args, wanted):
    assert kernel_weights(make(role, kind, 32, 64, **args)) == wanted


@pytest.mark.parametrize("shortcut", [True, False])
def test_c2f_joins_both_halves_and_every_bottleneck(shortcut):
    block, x = make(BLOCK, "c2f", 8, 16, depth=2, shortcut=shortcut), features(8)
    a, b = block.fork(x).chunk(2, 1)
    c = block.bottlenecks[0](b) + shortcut * b
    d = block.bottlenecks[1](c) + shortcut * c
    torch.testing.assert_close(block(x), block.join(torch.cat([a, b, c, d], 1)))


def test_ghost_keeps_its_intrinsic_maps_and_trims_the_ghosts():
    block, x = make(BLOCK, "ghost", 8, 16, ratio=3), features(8)
    intrinsic, ghosts = block(x).split([6, 10], 1)
    assert torch.equal(intrinsic, block.primary(x))
    assert torch.equal(ghosts, block.cheap(intrinsic)[:, :10])


def test_gsconv_shuffles_evenly():
    block, x = make(DOWNSAMPLER, "gsconv", 8, 16), features(8, 4, 6)
    dense = block.dense(x)
    assert torch.equal(block(x), F.channel_shuffle(torch.cat([dense, block.cheap(dense)], 1), 2))


@pytest.mark.parametrize("ratio", [1, 4])
def test_a_partial_convolution_leaves_the_other_channels_alone(ratio):
    block, x = make(BLOCK, "pconv", 16, 16, ratio=ratio), features(16)
    mixed = x.clone()
    mixed[:, : 16 // ratio] = F.conv2d(x[:, : 16 // ratio], block.partial.weight, padding=1)
    torch.testing.assert_close(block(x), x + block.narrow(block.widen(mixed)))


def test_sppf_is_a_pyramid_of_5_9_and_13():
    block, x = make(BLOCK, "sppf", 8, 8), features(8, 15, 17)
    pools = [F.max_pool2d(block.reduce(x), size, 1, size // 2) for size in (1, 5, 9, 13)]
    torch.testing.assert_close(block(x), block.join(pools))


def test_space_to_depth_drops_no_pixel():
    block, x = make(DOWNSAMPLER, "space-to-depth", 8, 8), features(8, 6, 10)
    shifted = [x[..., row::2, column::2] for row, column in product((0, 1), repeat=2)]
    torch.testing.assert_close(block(x), block.mix(shifted))


@pytest.mark.parametrize(("kernel", "groups"), [(3, 1), (3, 2), (1, 8), (5, 4)])
def test_deformable_convolution_is_torchvisions(either_path, kernel, groups):
    block = make(BLOCK, "deformable", 8, 16, kernel=kernel, groups=groups).double()
    x = (20 * features(8, dtype=torch.float64)).requires_grad_()  # Many taps land outside.
    predicted = (block.offsets(x) * PACE).unflatten(1, (3, kernel**2, groups)).transpose(1, 3)
    offsets, mask = predicted[:, :, :, :2].flatten(1, 3), predicted[:, :, :, 2].flatten(1, 2)
    weight = block.mix.conv.weight.view(16, kernel, kernel, 8).permute(0, 3, 1, 2)
    wanted = deform_conv2d(x, offsets, weight, padding=kernel // 2, mask=mask.sigmoid())
    assert_same_with_gradients(block(x), F.silu(block.mix.bn(wanted)), x, *block.parameters())


@pytest.mark.parametrize("dynamic", [False, True])
def test_dysample_samples_a_grid_that_it_moves(either_path, dynamic):
    block = make(UPSAMPLER, "dysample", 8, 8, groups=2, dynamic=dynamic).double()
    x = (3 * features(8, dtype=torch.float64)).requires_grad_()
    offsets = block.offsets(x) * (0.5 * block.scope(x).sigmoid() if dynamic else 0.25)
    by_group = offsets.unflatten(1, (2, 4, 2)).permute(0, 3, 1, 2, 4, 5).reshape(4, 8, 5, 7)
    moves = F.pixel_shuffle(by_group, 2).permute(0, 2, 3, 1).flip(3) * 2 / x.new_tensor([7, 5])
    grid = F.affine_grid(torch.eye(2, 3).double().expand(4, 2, 3), [4, 4, 10, 14], False) + moves
    wanted = F.grid_sample(x.reshape(4, 4, 5, 7), grid, padding_mode="border", align_corners=False)
    assert_same_with_gradients(block(x), wanted.reshape(2, 8, 10, 14), x, *block.parameters())


def test_positions_that_are_not_finite_give_nan_and_no_crash(either_path):
    """A diverging run must reach the check of its loss."""
    positions = torch.tensor([[[torch.nan], [torch.inf], [-1e30]]] * 2, requires_grad=True)
    out = sampling.sample(features(8), positions, positions)
    out.sum().backward()
    assert out[:, :2].isnan().all() and not out[:, 2].any()


def test_offsets_start_at_zero_and_muon_can_move_them(spec):
    model = build(spec(upsample="dysample", blocks=[{"at": "neck.p3", "kind": "deformable"}]))
    up, block = model.neck["up3"].sampler.layer, model.neck["p3"].layer
    x = features(8)
    torch.testing.assert_close(up(x), make(UPSAMPLER, "bilinear", 8, 8)(x))
    x, weight = features(16), block.mix.conv.weight.view(8, 3, 3, 16).permute(0, 3, 1, 2)
    plain = F.leaky_relu(block.mix.bn(F.conv2d(x / 2, weight, padding=1)), 0.1)
    torch.testing.assert_close(block(x), plain)
    sum(out.square().sum() for out in model(features(3, 64, 64))).backward()
    names = [name for name in hidden_matrices(model) if "offsets" in name]
    assert len(names) == 3 and all(model.get_parameter(name).grad.any() for name in names)


@pytest.mark.parametrize("kernel", [1, 3, 5])
def test_carafe_is_equation_2(kernel):
    block, x = make(UPSAMPLER, "carafe", 8, 8, kernel=kernel), features(8, 3, 4)
    logits = block.encode(block.compress(x)).unflatten(1, (2, 2, -1))
    padded, found = F.pad(x, [kernel // 2] * 4), block(x)
    for row, column in product(range(6), range(8)):
        i, j = row // 2, column // 2
        weights = logits[:, row % 2, column % 2, :, i, j].softmax(1)
        window = padded[..., i : i + kernel, j : j + kernel].flatten(2)
        torch.testing.assert_close(found[..., row, column], (window * weights[:, None]).sum(2))


@pytest.mark.parametrize(
    ("role", "kind", "multiply_adds"),
    [
        (BLOCK, "deformable", 9 * 256 * (256 + 27)),
        # CARAFE's paper: 199k operations for each pixel, less its biases.
        (UPSAMPLER, "carafe", 256 * 64 + 64 * 9 * 4 * 25 + 4 * 25 * 256),
    ],
)
def test_sampled_convolutions_and_reassembly_are_counted(role, kind, multiply_adds):
    module = make(role, kind, 256, 256, trained=False).to("meta")
    with FlopCounterMode(display=False) as counter:
        module(torch.empty(1, 256, 3, 5, device="meta"))
    assert counter.get_total_flops() == 2 * multiply_adds * 3 * 5


def test_weighted_fusion_is_fast_normalised_fusion():
    fusion = make(FUSION, "weighted", [8, 16, 8], trained=False)
    a, b, c = features(8), features(16), features(8)
    assert kernel_weights(fusion) == 16 * 8
    torch.testing.assert_close(fusion([a, b, c]), (a + fusion.project[1](b) + c) / 3.0001)
    fusion.weights.data = torch.tensor([2.0, 0.5, -1.0])
    torch.testing.assert_close(fusion([a, b, c]), (2 * a + fusion.project[1](b) / 2) / 2.5001)
    with torch.autocast("cpu", torch.bfloat16):
        assert fusion([each.bfloat16() for each in (a, b, c)]).dtype == torch.bfloat16


def test_mish_is_pytorchs_at_every_bf16_value():
    values = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    x = values.view(2, 8, 64, 64).to(memory_format=LAST).requires_grad_()
    results = [
        (out, *torch.autograd.grad(out.mul_(1), x, torch.full_like(x, 2)))
        for out in (resolve(ACTIVATION, "Mish")()(x), F.mish(x))
    ]
    torch.testing.assert_close(*results, rtol=0, atol=1e-37, equal_nan=True)


@pytest.mark.parametrize(
    "keys", [{"upsample": "nearest"}, {"blocks": [{"at": "neck.up3", "kind": "nearest"}]}]
)
def test_naming_nearest_gives_the_unedited_graph(spec, keys):
    assert assemble(spec(**keys)).graph == assemble(spec()).graph


@pytest.mark.parametrize(
    ("at", "kind", "args", "message"),
    [
        (
            "neck.p3",
            "c2f",
            {"n": 2},
            r"model.blocks: 'c2f' at neck.p3 .*'n'.*takes depth, shortcut",
        ),
        ("neck.p3", "c2f", {"depth": 0}, "depth must be a whole number from 1 to 32, not 0"),
        ("neck.p3", "c2f", {"depth": True}, "depth must be a whole number"),
        ("neck.p3", "c2f", {"shortcut": "no"}, "shortcut must be true or false, not 'no'"),
        ("neck.p3", "conv", {"kernel": 2}, "kernel must be an odd number from 1 to 31, not 2"),
        ("neck.p3", "ghost", {"ratio": 0.5}, "ratio must be a whole number"),
        ("neck.p3", "deformable", {"groups": 3}, "groups must divide the 16 channels"),
        ("neck.p3", "nearest", {}, "no built-in block but a built-in up-sampler"),
        ("neck.up3", "nearest", {"scale": 2}, "It takes none"),
        ("neck.up3", "carafe", {"kernel": "5"}, "kernel must be an odd number"),
        ("neck.down4", "gsconv", {"stride": 1}, "It takes kernel, cheap_kernel"),
    ],
)
def test_bad_args_are_named(spec, at, kind, args, message):
    with pytest.raises(InputError, match=message):
        assemble(spec(blocks=[{"at": at, "kind": kind, "args": args}]))
