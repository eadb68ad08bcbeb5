"""The user's blocks, samplers, fusions and activations, and what is said when they are wrong."""

import pytest
import torch

from nets.errors import InputError
from nets.models.build import build, with_code
from nets.models.cost import count, latency
from nets.models.examination import examine
from nets.training.memory import training_bytes

SOURCE = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, stride, 1)
    def forward(self, x):
        return self.conv(x)

class Up(Block):
    def forward(self, x):
        return self.conv(x).repeat_interleave(2, 2).repeat_interleave(2, 3)

class Product(nn.Module):
    def __init__(self, channels):
        super().__init__()
    def forward(self, features):
        return features[0] * features[1].sigmoid()

class Funnel(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
    def forward(self, x):
        return torch.max(x, self.conv(x))

class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()

class Branching(Block):
    def forward(self, x):
        return self.conv(x) if x.mean().item() > -9 else self.conv(-x)

class Sometimes(Block):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.gain = nn.Parameter(torch.ones(1))
    def forward(self, x):
        return self.conv(x) * (self.gain if torch.rand(()) < 0.5 else 1)

class Unused(Block):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.spare = nn.Linear(2, 2)

class Root(Block):
    def forward(self, x):
        return self.conv(x).relu().pow(2).sum(1, keepdim=True).mul(0).sqrt() + self.conv(x)

class Logarithm(Block):
    def forward(self, x):
        return self.conv(x).log()

class Detached(Block):
    def forward(self, x):
        return self.conv(x.detach())

class Overwriting(Block):
    def forward(self, x):
        x += 1
        return self.conv(x)

class OnlyFloat(Block):
    def forward(self, x):
        return self.conv(x.lerp(torch.ones(x.shape), torch.ones(x.shape) / 2))

class Typo(Block):
    def forward(self, x):
        return self.cnov(x)

class Viewing(nn.Conv2d):
    def __init__(self, inputs, outputs=None):
        super().__init__(inputs, outputs or inputs, 3, padding=1)
    def forward(self, x):
        return super().forward(x) / self.weight.view(-1).std()

class Spectral(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.filter = nn.Parameter(torch.ones(channels, 1, 1, dtype=torch.cfloat))
    def forward(self, x):
        return torch.fft.ifft2(torch.fft.fft2(x.float()) * self.filter).real

class Energy(Swish):
    def __init__(self, e_lambda=1e-4):
        super().__init__()

class Smooth(nn.Upsample):
    def __init__(self, dim=8, reduction=16):
        super().__init__(scale_factor=2)

class Joining(nn.Module):
    def __init__(self, dimension=1):
        super().__init__()
        self.dimension = dimension
    def forward(self, features):
        return torch.cat(features, self.dimension)

class FloatGate(nn.Identity):
    def forward(self, x):
        return torch.ones(x.shape).lerp(x, 0.5)

class Idle(Swish):
    def __init__(self, channels=4):
        super().__init__()
        self.spare = nn.Linear(2, 2)

class Experts(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.kernels = nn.Parameter(torch.randn(4, outputs, inputs, 3, 3) / 20)
    def forward(self, x):
        return nn.functional.conv2d(x, self.kernels.mean(0), padding=1)

class Mixing(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(sum(channels), channels[0], 1)
    def forward(self, features):
        return super().forward(torch.cat(features, 1))
"""


def line(text):
    return f"mine.py, line {SOURCE[: SOURCE.index(text)].count(chr(10)) + 1}"


def block(name, at="neck.p3", **args):
    return {"blocks": [{"at": at, "kind": f"mine:{name}", "args": args}]}


def attention(name):
    return {"attention": [{"at": "neck.p3", "kind": f"mine:{name}"}]}


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        block("Block", ["backbone.elan2", "neck.spp", "head.p5"]),
        block("Block", "backbone.stem", stride=4),
        block("Branching"),
        block("Sometimes"),
        attention("Idle"),
        {"upsample": "mine:Up"},
        {"downsample": {"kind": "mine:Block", "args": {"stride": 2}}},
        {"fusion": "mine:Product"},
        {"activation": "mine:Funnel"},
    ],
    ids=str,
)
def test_sound_modules_pass_and_are_counted(spec, images, keys):
    own = with_code(spec(**keys))
    examine(own, "bf16")
    model = build(own)
    assert [output.shape[2:4] for output in model(images)] == [(8, 12), (4, 6), (2, 3)]
    assert count(own)["parameters"] == sum(each.numel() for each in model.parameters())
    assert count(own) != count(spec()) and training_bytes(own, 2, 4) > 0


def test_an_own_activation_computes_what_the_built_in_one_does(spec, images):
    own, built_in = (build(spec(activation=kind)) for kind in ("mine:Swish", "silu"))
    torch.testing.assert_close(own(images), built_in(images), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (block("Block", stride=2), rf"{line('class Block')}.*must return \(2, 8, 12, 20\)"),
        (block("Block", depth=2), r"unexpected keyword.*\(in_channels, out_channels, \*\*args\)"),
        (block("Typo"), f"{line('self.cnov')}: AttributeError"),
        (block("Unused"), f"{line('class Unused')}.*never uses its parameters spare.weight"),
        (block("Root"), f"{line('class Root')}.*gradient that is not finite"),
        (block("Logarithm"), f"{line('class Logarithm')}.*values that are not finite"),
        (block("Detached"), "no gradient to its input"),
        (block("Overwriting"), "overwrites its input"),
        (block("OnlyFloat"), f"fails in bf16.*{line('x.lerp')}.*train.precision=fp32"),
        ({"upsample": "mine:Block"}, r"model.upsample: 'mine:Block' at neck.up4.*\(2, 16, 6, 10\)"),
        ({"fusion": "mine:Swish"}, "model.fusion.*list_of_in_channels"),
        ({"activation": "Mishh"}, "model.activation.*Did you mean 'mish'"),
        (block("Viewing"), f"channels-last weights.*{line('self.weight.view')}.*reshape"),
        (attention("Viewing"), f"channels-last weights.*{line('self.weight.view')}"),
        (attention("Spectral"), "complex parameter filter"),
        (attention("FloatGate"), f"fails in bf16.*{line('torch.ones(x.shape).lerp')}"),
        (attention("Energy"), f"{line('class Energy')}.*'e_lambda' is given channels"),
        ({"upsample": "mine:Smooth"}, "'reduction' is given channels"),
        ({"fusion": "mine:Joining"}, "list_of_in_channels.*'dimension' is given channels"),
        ({"blocks": [{"at": "neck.p3", "kind": "mine.C2f"}]}, "Did you mean 'mine:C2f'"),
        ({"upsample": "se"}, "no built-in up-sampler but a built-in attention module"),
    ],
    ids=str,
)
def test_mistakes_are_refused_with_their_line(spec, keys, message):
    with pytest.raises(InputError, match=message):
        own = with_code(spec(**keys))
        build(own)
        examine(own, "bf16")


def test_reduced_precision_is_asked_only_of_a_trial_that_uses_it(spec):
    own = with_code(spec(**block("OnlyFloat")))
    examine(own, "fp32")
    with pytest.raises(InputError, match="fp16"):
        examine(own, "fp16")


def test_a_weight_with_five_axes_is_made_ready_for_inference(spec):
    assert latency(build(spec(**block("Experts"))), torch.device("cpu"), "fp32")["fps"] > 0


def test_a_module_starts_alike_whatever_else_is_at_its_place(spec):
    down = {"downsample": {"kind": "mine:Block", "args": {"stride": 2}}}
    up, fusion = {"upsample": "mine:Up"}, {"fusion": "mine:Mixing"}
    together = build(spec(**down, **up, **fusion)).state_dict()
    for keys in (down, up, fusion):
        alone = build(spec(**keys)).state_dict()
        own = [n for n in alone if n.startswith(("neck.up", "neck.down")) and ".layer." in n]
        assert own and all(torch.equal(alone[name], together[name]) for name in own)
