import sys

import pytest
import torch
import torch.nn.functional as F

from nets.config import YOLO_ARCHS
from nets.errors import InputError
from nets.hardware import autocast
from nets.models.attention.simam import SimAM
from nets.models.build import assemble, build, with_code
from nets.models.layout import yolov7
from nets.models.registry import ATTENTION, resolve

PLACES = yolov7("yolov7", 1, [3, 4, 5]).places
OWN_MODULE = """
import torch
from own_parts import gain

class Scale(torch.nn.Module):
    def __init__(self, channels, start=1.0):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((channels, 1, 1), start))
    def forward(self, x):
        return (x * self.weight * gain()).contiguous()

class Halve(Scale):
    def forward(self, x):
        return x[:, :, ::2]
"""


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    (tmp_path / "own_attention.py").write_text(OWN_MODULE)
    (tmp_path / "own_parts.py").write_text("def gain():\n    return 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("own_attention", "own_parts"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("simam", 0),
        ("se", 2 * 320 * 20 + 20 + 320),
        ("cbam", 2 * 320 * 20 + 20 + 320 + 2 * 49 + 2),
        ("eca", 5),
        ("ca", (320 * 10 + 10) + 2 * 10 + 2 * (10 * 320 + 320)),
        ("seam", (9 + 1 + 2) * 320 + (320 + 1 + 2) * 320 + 2 * 320 * 20),
    ],
)
def test_parameters_follow_the_original_definitions(kind, expected):
    assert (
        sum(parameter.numel() for parameter in resolve(ATTENTION, kind)(320).parameters())
        == expected
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.01)])
def test_simam_follows_its_formula_when_the_mean_dwarfs_the_spread(dtype, tolerance):
    x = (torch.randn(2, 8, 40, 40, generator=torch.Generator().manual_seed(0)) / 4 + 20).to(dtype)
    variance, mean = torch.var_mean(x.double(), (2, 3), keepdim=True)
    expected = x * torch.sigmoid((x - mean) ** 2 / (4 * (variance + 1e-4)) + 0.5)
    torch.testing.assert_close(SimAM(8)(x).double(), expected, rtol=tolerance, atol=0)
    assert SimAM(8)(x[..., :1, :1]).isfinite().all()


def test_seam_gain_lies_between_one_and_e():
    x = torch.rand(2, 32, 5, 5) + 1
    gain = resolve(ATTENTION, "seam")(32)(x) / x
    assert gain.min() > 1 and gain.max() < torch.e


@pytest.mark.parametrize("kind", [*ATTENTION.kinds, "own_attention:Scale"])
def test_dtype_and_layout_are_kept(spec, own_code, kind):
    site = build(spec(attention=[{"kind": kind, "at": 12}])).attention["backbone_elan1"]
    x = torch.rand(2, 8, 6, 10).to(torch.bfloat16, memory_format=torch.channels_last)
    with autocast(torch.device("cpu"), "bf16"):
        y = site.run("after", x)
    assert (y.dtype, y.stride()) == (x.dtype, x.stride())
    assert not torch.equal(x, y)
    norms = [layer for layer in site.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    assert all((norm.eps, norm.momentum) == (1e-3, 0.03) for norm in norms)


@pytest.mark.parametrize("arch", YOLO_ARCHS)
def test_simam_adds_no_tensor_and_makes_another_function_at_every_place(spec, images, arch):
    plain = build(spec(arch=arch))
    results = set()
    for attention in [[], *([{"kind": "simam", "at": place}] for place in PLACES)]:
        model = assemble(spec(arch=arch, attention=attention))
        model.load_state_dict(plain.state_dict())
        with torch.no_grad():
            results.add(torch.cat([out.flatten() for out in model(images)]).numpy().tobytes())
    assert len(results) == 1 + len(PLACES)


def test_ese_is_se_before_the_activation_and_differs_from_se_after(spec, images):
    after, inside = (
        build(spec(arch="yolov7", attention=[{"kind": "se", "at": 12, "mode": mode}]))
        for mode in ("after", "inside")
    )
    torch.testing.assert_close(after.state_dict(), inside.state_dict(), rtol=0, atol=0)
    close, seen = inside.backbone["elan1"].close, []
    close.register_forward_hook(lambda layer, inputs, output: seen.extend([inputs[0], output]))
    assert not torch.allclose(after(images)[0], inside(images)[0], atol=1e-3)
    se = inside.attention["backbone_elan1"].se_0
    torch.testing.assert_close(seen[1], F.silu(se(close.bn(close.conv(torch.cat(seen[0], 1))))))


def test_replace_leaves_one_closing_convolution(spec):
    model = build(spec(attention=[{"kind": "simam", "at": 76, "mode": "replace"}]))
    assert [name for name, _ in model.neck["p3"].named_children()] == ["conv", "bn"]


def test_a_modules_weights_do_not_depend_on_its_neighbours(spec):
    se, eca = {"kind": "se", "at": 76}, {"kind": "eca", "at": 76}
    alone = build(spec(attention=[se])).state_dict()
    several = build(spec(attention=[eca, se, se])).state_dict()
    assert all(torch.equal(tensor, several[name]) for name, tensor in alone.items())
    first, second = (several[f"attention.neck_p3.se_{index}.fc1.weight"] for index in (0, 1))
    assert not torch.equal(first, second)


def test_own_module_takes_args_and_its_source_is_digested(spec, own_code):
    own = spec(attention=[{"kind": "own_attention:Scale", "at": 64, "args": {"start": 3.0}}])
    assert (build(own).state_dict()["attention.neck_mid4.own_attention_Scale_0.weight"] == 3).all()
    first = with_code(own).code.digest
    (own_code / "own_attention.py").write_bytes(OWN_MODULE.replace("\n", "\r\n").encode())
    assert with_code(own).code.digest == first
    (own_code / "own_parts.py").write_text("def gain():\n    return 3\n")
    second = with_code(own).code.digest
    (own_code / "own_attention.py").write_text(OWN_MODULE.replace("1.0", "2.0"))
    assert len({"", first, second, with_code(own).code.digest}) == 4
    assert with_code(spec(attention=[{"kind": "timm:gc", "at": 64}])).code is None


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "SimAm"}, "Did you mean 'simam'"),
        ({"kind": "ese"}, "kind: se, mode: inside"),
        ({"kind": "timm:nothing"}, "no attention layer 'nothing'"),
        ({"kind": "timm:"}, "no attention layer"),
        ({"kind": "own_missing:Scale"}, "cannot import"),
        ({"kind": "own_parts:gain"}, "subclass of torch.nn.Module"),
        ({"kind": "own_attention:Halve"}, "must keep its input's shape"),
        ({"kind": "se", "args": {"ratio": 4}}, "unexpected keyword argument 'ratio'"),
        ({"kind": "simam", "args": {"e_lambda": 0}}, "e_lambda must be above 0"),
    ],
)
def test_bad_entries_are_refused(spec, own_code, entry, message):
    with pytest.raises(InputError, match=f"model.attention.*{message}"):
        build(spec(attention=[{"at": 76} | entry]))
