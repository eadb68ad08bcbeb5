"""Checkpoints in the official form: whole half-precision modules, pickled under `models.*`."""

import fractions
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from nets.config import YOLO_ARCHS, ModelConfig
from nets.errors import InputError
from nets.modelfile import parse_model_file
from nets.models.build import assemble, build
from nets.models.weights import load_model, load_starting_weights

ANCHORS = torch.arange(10.0, 28.0).view(3, 3, 2)


@pytest.fixture
def save_official(tmp_path, monkeypatch):
    classes = {}
    monkeypatch.setitem(sys.modules, "models", types.ModuleType("models"))
    for module, name in (("models.yolo", "Model"), ("models.common", "Conv")):
        classes[name] = type(name, (nn.Module,), {"__module__": module})
        monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(**{name: classes[name]}))

    def save(state, activation, yaml=None, strides=(), **extra):
        model = classes["Model"]()
        for key, tensor in state.items():
            *path, name = key.split(".")
            module = model
            for step in path:
                if not hasattr(module, step):
                    module.add_module(step, classes["Conv"]())
                module = getattr(module, step)
            if name in ("weight", "bias", "implicit"):
                module.register_parameter(name, nn.Parameter(tensor))
            else:
                module.register_buffer(name, tensor)
        model.get_submodule("model.0").act = activation
        if yaml:
            model.yaml = yaml
            list(model.model.children())[-1].stride = torch.tensor(strides)
        model.names = ["ship", "buoy"]
        checkpoint = {"model": None, "ema": model.half(), "best_fitness": np.array([0.5])}
        torch.save(checkpoint | extra, tmp_path / "official.PT")
        return tmp_path / "official.PT"

    return save


@pytest.fixture(scope="module")
def tiny(reference):
    return reference("yolov7-tiny", ANCHORS)[0]


@pytest.mark.parametrize("arch", YOLO_ARCHS)
def test_every_tensor_imports_before_and_after_inserting_simam(
    spec, reference, save_official, arch
):
    state, image, expected = reference(arch, ANCHORS)
    path = save_official(state, nn.SiLU() if arch == "yolov7" else nn.LeakyReLU(0.1))
    loaded = load_model(path).model
    assert (loaded.spec.config.arch, loaded.spec.classes) == (arch, ("ship", "buoy"))
    assert torch.equal(loaded.anchors, ANCHORS)
    with torch.no_grad():
        found = torch.cat([output.flatten(1, 3) for output in loaded(image)], 1).sigmoid()
    torch.testing.assert_close(found[..., 4:], expected[..., 4:], rtol=0, atol=0.02)

    model = assemble(spec(arch=arch, width=1, attention=[{"kind": "simam", "at": 12}]))
    report = load_starting_weights(model, path)
    assert (report.fresh, report.unused) == ([], [])
    theirs = loaded.state_dict()
    assert all(torch.equal(tensor, theirs[name]) for name, tensor in model.state_dict().items())


def test_a_release_file_without_head_vectors_gets_neutral_ones(spec, tiny, save_official):
    state = {key: tensor for key, tensor in tiny.items() if "implicit" not in key}
    model = build(spec(width=1))
    assert load_starting_weights(model, save_official(state, nn.LeakyReLU(0.1))).fresh == []
    for output in model.detect.values():
        assert (output.layer.shift == 0).all() and (output.layer.scale == 1).all()


def test_any_other_class_is_refused(tiny, save_official):
    with pytest.raises(InputError, match=r"names fractions\.Fraction"):
        load_model(save_official(tiny, nn.LeakyReLU(0.1), note=fractions.Fraction(1, 2)))


def test_other_networks_and_damaged_files_are_refused(tiny, save_official):
    with pytest.raises(InputError, match="activation is SiLU"):
        load_model(save_official(tiny, nn.SiLU()))
    edited = {key: tensor for key, tensor in tiny.items() if not key.startswith("model.5.bn")}
    with pytest.raises(InputError, match=r"not a standard.*model\.5\.bn"):
        load_model(save_official(edited, nn.LeakyReLU(0.1)))
    path = save_official(tiny, nn.LeakyReLU(0.1), ema=None)
    with pytest.raises(InputError, match="holds no YOLOv7 model"):
        load_model(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="not a readable PyTorch checkpoint"):
        load_model(path)


def random_conv(name, inputs, outputs, kernel):
    norm = {f"{name}.bn.{each}": torch.rand(outputs) + 0.5 for each in NORM_TENSORS}
    weight = torch.randn(outputs, inputs, kernel, kernel) / kernel / inputs**0.5
    return {f"{name}.conv.weight": weight, f"{name}.bn.num_batches_tracked": torch.tensor(1)} | norm


NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
ROWS = [[-1, 1, "Conv", [8, 9, 8]], [-1, 1, "Bottleneck", [16, False]], [-1, 1, "MP", []]]


def test_a_checkpoint_is_read_through_its_model_file(spec, save_official, images):
    """It has an auxiliary head, and its coarser output comes first."""
    torch.manual_seed(0)
    state = random_conv("model.0", 3, 8, 9) | random_conv("model.1.cv1", 8, 8, 1)
    state |= random_conv("model.1.cv2", 8, 16, 3) | random_conv("model.3", 16, 8, 1)
    for level in range(2):
        state[f"model.4.m.{level}.weight"] = torch.randn(7, 16, 1, 1)
        state[f"model.4.m.{level}.bias"] = torch.randn(7)
    state["model.4.anchor_grid"] = torch.tensor([[40.0, 50], [8, 9]])
    state = {name: x.half().float() if x.ndim else x for name, x in state.items()}
    head = [[-1, 1, "Conv", [8]], [[2, 1, 3, 3], 1, "IAuxDetect", ["nc", "anchors"]]]
    content = {"anchors": 1, "backbone": ROWS, "head": head}
    path = save_official(state, nn.SiLU(), content, [16, 8])

    x = images
    for name, stride in (("model.0", 8), ("model.1.cv1", 1), ("model.1.cv2", 1)):
        weight, scale, bias, mean, variance = (
            state[f"{name}.{each}"] for each in ("conv.weight", *(f"bn.{n}" for n in NORM_TENSORS))
        )
        x = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        x = F.silu(F.batch_norm(x, mean, variance, scale, bias, eps=1e-3))
    expected = F.conv2d(x, state["model.4.m.1.weight"], state["model.4.m.1.bias"])
    model = load_model(path).model
    torch.testing.assert_close(model(images)[0][:, 0], expected.permute(0, 2, 3, 1))
    assert model.anchors.tolist() == [[[8, 9]], [[40, 50]]]

    rows = [ROWS[0], [-1, 1, "Gate", []], *ROWS[1:]]
    content |= {"backbone": rows, "head": [[[2, 3], 1, "Detect", ["nc", "anchors"]]]}
    config = ModelConfig(config=parse_model_file(content, "a.yaml"), modules={"Gate": "eca"})
    edited = build(spec().model_copy(update={"config": config}))
    report = load_starting_weights(edited, path)
    assert (report.fresh, report.unused) == (["layer.1.layer.conv.weight"], [])
    with pytest.raises(InputError, match=r"Set model\.config to its model file"):
        load_starting_weights(build(spec()), path)
