"""Model files in official YOLOv7's format, as graphs."""

import os
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nets.config import DetectorConfig, ModelConfig
from nets.errors import InputError
from nets.modelfile import parse_model_file
from nets.models.base import ModelSpec
from nets.models.build import assemble, build
from nets.models.cost import blocks
from nets.models.layers import join_kernels, precast
from nets.models.official.kinds import KINDS
from nets.models.starting import start_from
from nets.models.weights import load_model, load_starting_weights, save_model
from nets.training.adaptation import adapt
from orchestrator.trainers.behaviour.parts import detector_parts
from orchestrator.yamlfile import parse_yaml, read_yaml

SMALL = Path(__file__).with_name("small.yaml").read_text()
OFFICIAL = os.environ.get("ORCHESTRATOR_TEST_YOLOV7")
"""A checkout of official YOLOv7."""


def described(content, classes=2, **keys):
    config = ModelConfig(config=parse_model_file(content, "small.yaml"), **keys)
    return ModelSpec(config=config, classes=tuple("abcdefg"[:classes]), image_size=64)


def small(*replacements, **keys):
    text = SMALL
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return described(parse_yaml(text, "small.yaml"), **keys)


def around(*rows, **keys):
    """`rows` after a layer of 64 channels at stride 4."""
    head = [[-1, 1, "Detect", ["nc", 1]]]
    return described({"backbone": [[-1, 1, "Conv", [64, 5, 4]], *rows], "head": head}, **keys)


def parameters(model):
    return sum(weight.numel() for weight in model.parameters())


def test_the_multiples_sources_and_classes_shape_the_model(images):
    model = build(small(classes=3))
    shapes = [model.shapes[f"layer.{number}"] for number in (0, 3, 10, 13, 16)]
    assert shapes == [(16, 2), (64, 8), (224, 16), (160, 8), (128, 16)]
    assert len(model.layer["3"].units) == len(model.layer["6"]) == 2
    assert (model.layer["0"].activation, model.layer["1"].activation) == ("leaky", "silu")
    assert [x.shape for x in model(images)] == [(2, 3, 64 // s, 96 // s, 8) for s in (8, 16, 32)]
    assert assemble(small(width=0.5)).shapes["layer.3"] == (32, 8)


def test_detect_has_no_implicit_vectors():
    plain, implicit = assemble(small("IDetect", "Detect")), assemble(small())
    assert parameters(implicit) - parameters(plain) == 64 + 128 + 128 + 3 * 21


def test_outputs_and_anchors_go_finest_first():
    model = assemble(small("[15, 16, 8]", "[8, 16, 15]"))
    assert model.strides == (8, 16, 32) and model.anchors[:, 0, 0].tolist() == [8, 30, 100]
    content = parse_yaml(SMALL.replace("[15, 16, 8]", "[15, 16, 8, 1]"), "") | {"anchors": 2}
    model = assemble(described(content))
    assert model.strides == (4, 8, 16, 32) and model.anchors.shape == (4, 2, 2)


ROWS = [
    *([-1, 2, name, [128]] for name, kind in KINDS.items() if kind.repeats != "chain"),
    *([-1, 2, name, [128]] for name in ("Bottleneck", "Res", "ResX", "RepConv", "SPP", "SPPF")),
    *([-1, 1, name, [32, 3, 2]] for name in ("Conv", "DWConv", "GhostConv", "RepConv", "Focus")),
    [-1, 1, "Conv", [32, 6, 2, 2]],
    [-1, 1, "Conv", [32, [3, 3], 1, "None", 4, False]],
    [-1, 1, "Conv", [32, 1, 1, "None", 1, "nn.ELU(alpha=0.5, inplace=True)"]],
    [-1, 1, "RepConv", [64, 3, 1, "None", 4]],
    [-1, 1, "Stem", [32]],
    [-1, 1, "ReOrg", []],
    [[0, -1], 1, "Shortcut", [1]],
    [-1, 1, "nn.Conv2d", [32, 3, 1, 1]],
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_a_layer_trains_and_folds_to_the_same_outputs(row, images, settle):
    model = build(around(row))
    model(images)[0].square().sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in model.parameters())
    expected = settle(model, images)(images)[0]
    with torch.no_grad():
        found = join_kernels(precast(model.folded(), torch.float32))(images)[0]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_pooling_and_reorg_follow_their_definitions():
    model = build(around([-1, 1, "SPP", [64, "(7, 3)"]], [-1, 1, "ReOrg", []])).eval()
    x, (reduce, close) = torch.randn(1, 64, 10, 12), model.layer["1"].convs
    pools = [F.max_pool2d(reduce(x), kernel, 1, kernel // 2) for kernel in (1, 7, 3)]
    torch.testing.assert_close(model.layer["1"](x), close(pools))
    assert model.layer["2"](torch.tensor([[[[1, 2], [3, 4]]]])).flatten().tolist() == [1, 3, 2, 4]


def test_a_narrowed_model_keeps_the_groups_that_fit():
    model = assemble(around([-1, 1, "Conv", [64, 3, 1, "None", 64]], width=0.25))
    assert model.layer["1"].conv.groups == 16


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("C3,", "C2f,", "layer 3 (C2f): this module is not built in. For a class of your own"),
        ("SPPF", "sppf", "Did you mean SPPF?"),
        ("C3,", "\"__import__('os')\",", "must be a plain name"),
        ("nn.LeakyReLU(0.1)", "print(1)", "layer 0 (Conv): the activation 'print(1)'"),
        ("nn.LeakyReLU(0.1)", "nn.LeakyReLU(1/10)", "cannot be read"),
        ("[64, 3, 2]", "[2*32, 3, 2]", "layer 1 (Conv): channels is '2*32'"),
        ("[64, 3, 2]", "[64000000, 3, 2]", "from 1 to 8192"),
        ("[64, 3, 2]", "[64, 4, 1]", "does not divide the size"),
        ("[64, 3, 2]", "[64, 3, 2, None, 3]", "from 16 channels to 32"),
        ("[64, 3, 2]", "[]", "it takes [channels, kernel"),
        ("[-1, 3, C3", "[-1, 100000, C3", "Give 1 to 100"),
        ("[-1, 3, C3, [128]]", "[-1, 100, C3, [8192]]", "the limit is 1,000,000,000"),
        ("[-1, 1, MP, []]", "[-1, 30, MP, []]", "layer 4 (MP): its output has stride"),
        ("[-1, 1, MP, []]", "[-1, MP, []]", "layer 4: [-1, 'MP', []] is not a layer"),
        ("[-1, 1, MP", "[-5, 1, MP", "it reads -5, which is not an earlier layer"),
        ("[-1, 6]", "[-1, 10]", "it reads 10"),
        ("[-1, 6]", "[-1, 3]", "layer.9 has 128 channels at stride 16, layer.3 has 64"),
        ("Concat, [1]", "Shortcut, [1]", "adds two sources of one shape"),
        ("[15, 16, 8]", "[15, 14, 8]", "whose strides are [8, 8, 32]"),
        ("[15, 16, 8]", "[15, 16]", "it reads 2 layers, and anchors has 3 rows"),
        ("8,10, ", "8, ", "rows of equal length"),
        ("IDetect", "IAuxDetect", "layer 17 (IAuxDetect): auxiliary heads are not trained"),
        ("IDetect", "IKeypoint", "must be Detect or IDetect"),
        ("width_multiple", "width_multipel", "Did you mean 'width_multiple'?"),
        ("0.67", ".nan", "depth_multiple is nan"),
        ("backbone:", "trunk:", "is not a model file"),
    ],
)
def test_a_bad_file_is_refused_by_file_and_layer(old, new, message):
    with pytest.raises(InputError, match=f"small.yaml.*{re.escape(message)}"):
        assemble(small(old, new))


def test_edits_apply_to_layers(images):
    attention = [{"kind": "se", "at": "layer.10"}, {"kind": "se", "at": 11, "mode": "inside"}]
    blocks = [{"at": 3, "kind": "c2f"}, {"at": 7, "kind": "ghost"}]
    model = build(small(attention=attention, blocks=blocks, upsample="dysample", activation="Mish"))
    names = [type(model.layer[number].layer).__name__ for number in ("3", "7", "9", "12")]
    assert names == ["C2f", "StridedGhost", "DySample", "DySample"]
    assert isinstance(model.layer["0"].activation.layer, nn.Mish)
    sum(output.sum() for output in model(images)).backward()
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"levels": ["p3"]}, "model.levels does not apply to a model file. Edit small.yaml"),
        ({"fusion": "weighted"}, "model.fusion does not apply"),
        ({"blocks": [{"at": 10, "kind": "c2f"}]}, r"layer 10 \(Concat\).*Edit the file"),
        ({"attention": [{"at": 17, "kind": "se"}]}, "places are layer.0 to layer.16"),
        ({"attention": [{"at": 3, "kind": "se", "mode": "inside"}]}, "does not apply to small"),
    ],
)
def test_other_edits_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        assemble(small(**keys))


FORK = """
import torch
import torch.nn.functional as F
from torch import nn

class Block(nn.Conv2d):
    def __init__(self, c1, c2, k=1, s=1):
        super().__init__(c1, c2, k, s, k // 2)
        self.given = c1, c2, k, s

class Stage(Block):
    def __init__(self, in_channels, out_channels, n=1, shortcut=True):
        super().__init__(in_channels, out_channels)
        self.given = in_channels, out_channels, n, shortcut

class Gate(Block):
    def __init__(self, channel=512, ratio=16):
        super().__init__(channel, channel)
        self.given = channel, ratio

class Shuffle(nn.PixelShuffle):
    def __init__(self, factor):
        super().__init__(factor)
        self.given = (factor,)

class Gather(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.given = (channels,)

    def forward(self, x):
        return torch.cat([F.interpolate(each, x[0].shape[2:]) for each in x], 1)
"""


@pytest.fixture
def fork(tmp_path, monkeypatch):
    (tmp_path / "fork.py").write_text(FORK)
    monkeypatch.chdir(tmp_path)
    return {name: f"fork:{name}" for name in re.findall(r"class (\w+)", FORK)}


@pytest.mark.parametrize(
    ("row", "given", "shape"),
    [
        ([-1, 1, "Block", [128, 3, 2]], (32, 64, 3, 2), (64, 16)),
        ([-1, 1, "Block", [64, 128]], (32, 64, 1, 1), (64, 8)),
        ([-1, 1, "Block", []], (32, 32, 1, 1), (32, 8)),
        ([-1, 3, "Stage", [128, False]], (32, 64, 3, False), (64, 8)),
        ([-1, 1, "Gate", [1024, 8]], (32, 8), (32, 8)),
        ([-1, 1, "Gate", [32]], (32, 32), (32, 8)),
        ([-1, 1, "Shuffle", [2]], (2,), (8, 4)),
        ([[-1, 0], 1, "Gather", []], ([32, 32],), (64, 8)),
    ],
    ids=str,
)
def test_a_fork_s_class_is_constructed_and_measured(fork, images, row, given, shape):
    model = build(around([-1, 1, "MP", []], row, modules=fork, width=0.5))
    assert next(m.given for m in model.modules() if hasattr(m, "given")) == given
    assert model.shapes["layer.2"] == shape and list(model.spec.code.files) == ["fork.py"]
    assert model(images)[0].shape[2:4] == (64 // shape[1], 96 // shape[1])


def test_a_name_maps_to_a_built_in(images):
    rows = [-1, 3, "C2f", [32]], [-1, 1, "CBAM", [32]], [[-1, 0], 1, "BiFPN", [32, 32]]
    model = build(around(*rows, modules={"C2f": "c2f", "CBAM": "cbam", "BiFPN": "weighted"}))
    assert len(model.layer["1"].layer.bottlenecks) == 3 and model.shapes["layer.3"] == (32, 4)
    assert model(images)[0].shape[2:4] == (16, 24)
    probes = detector_parts(DetectorConfig(model=model.spec.config)).keys()
    assert probes >= {"layer Conv", "block c2f", "attention cbam after", "fusion weighted"}
    with pytest.raises(InputError, match=r"layer 1 \(CBAM\).*what the args \[7\] mean"):
        assemble(around([-1, 1, "CBAM", [64, 7]], modules={"CBAM": "cbam"}))


def test_a_file_s_own_choice_of_activation_is_fingerprinted():
    config = small("nn.LeakyReLU(0.1)", "nn.Mish()").config
    assert "activation mish" in detector_parts(DetectorConfig(model=config))


def test_a_mapped_module_is_drawn_without_an_activation_that_it_lacks():
    mapped = around([-1, 1, "CBAM", []], modules={"CBAM": "cbam"})
    assert [block.activation for block in blocks(mapped)[:2]] == ["SiLU", ""]


@pytest.fixture
def trained(tmp_path):
    model = build(small(attention=[{"kind": "se", "at": 11}]), seed=1)
    save_model(model, tmp_path / "model.safetensors")
    return model, tmp_path / "model.safetensors"


def test_a_weights_file_holds_the_model_file(trained, images):
    model, path = trained
    assert torch.equal(load_model(path).model(images)[0], model.eval()(images)[0])


def test_weights_follow_their_layers_past_an_insertion(trained):
    model, path = trained
    inserted = "[-1, 1, Conv, [192, 3, 1]], [-1, 1, Conv, [256, 3, 2]]"
    changes = "[-1, 1, Conv, [256, 3, 2]]", inserted, "[15, 16, 8]", "[16, 17, 9]"
    edited = build(small(*changes, attention=[{"kind": "se", "at": "layer.12"}]))
    report = load_starting_weights(edited, path)
    assert {name.split(".")[1] for name in report.fresh} == {"7"} and not report.unused
    assert torch.equal(edited.layer["15"].conv.weight, model.layer["14"].conv.weight)


def test_a_removed_layer_is_named_by_its_number_in_the_weights(trained):
    edited = build(small("[-1, 3, Bottleneck, [192]]", "[-1, 1, nn.Identity, []]"))
    summary = load_starting_weights(edited, trained[1]).summary()
    assert "Not loaded" not in summary and "layer.6_of_weights (24)" in summary


def test_a_layer_inserted_before_the_head_is_fitted_to_what_the_head_read(trained, images):
    rows = "[15, 1, nn.Conv2d, [128, 1]], [[17, 16, 8]"
    start = start_from(
        small("[[15, 16, 8]", rows, attention=[{"kind": "se", "at": 11}]), trained[1]
    )
    wanted = trained[0].eval().features(images)["layer.15"]

    def error():
        return F.mse_loss(start.model.eval().features(images)["layer.17"], wanted)

    before = error()
    adapt(start, [(images, None)] * 20, None, "fp32", 20)
    assert start.to_fit == ("layer.17",) and error() < before / 4


def test_weights_of_another_model_are_refused(trained, spec):
    for other in (small(width=0.5), around([-1, 1, "Conv", [8]], [-1, 1, "MP", []])):
        with pytest.raises(InputError, match="shares too few layers"):
            load_starting_weights(assemble(other), trained[1])
    with pytest.raises(InputError, match=r"holds small\.yaml, which cannot start yolov7-tiny"):
        load_starting_weights(assemble(spec()), trained[1])


@pytest.mark.skipif(not OFFICIAL, reason="ORCHESTRATOR_TEST_YOLOV7 is not set")
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("training/yolov7", 37_196_556),
        ("training/yolov7x", 70_815_092),
        ("deploy/yolov7-tiny-silu", 6_014_038),
        ("deploy/yolov7-w6", 69_818_568),
        ("deploy/yolov7-e6e", 150_997_896),
        ("baseline/x50-csp", 31_873_836),
        ("baseline/yolor-d6", 151_012_944),
        ("baseline/yolov3-spp", 62_573_334),
    ],
)
def test_official_files_have_the_official_parameter_counts(name, count):
    content = read_yaml(Path(OFFICIAL, "cfg", f"{name}.yaml"))
    assert parameters(assemble(described(content, classes=1))) == count
