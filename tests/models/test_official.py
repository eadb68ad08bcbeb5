"""Checkpoints in the official form: whole half-precision modules, pickled under `models.*`."""

import fractions
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

from nets.config import YOLO_ARCHS
from nets.errors import InputError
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

    def save(state, activation, **extra):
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
