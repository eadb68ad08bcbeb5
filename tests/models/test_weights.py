import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from nets.errors import InputError
from nets.models.attention.simam import SimAM
from nets.models.build import build
from nets.models.weights import load_model, load_starting_weights, save_model


@pytest.fixture
def saved(spec, tmp_path):
    model = build(spec(), seed=1)
    model.anchors *= 0.5
    save_model(model, tmp_path / "model.safetensors", confidence=0.25)
    return model, tmp_path / "model.safetensors"


def test_a_file_round_trips_to_the_same_bytes_in_any_memory_layout(saved, tmp_path):
    model, path = saved
    loaded = load_model(path)
    assert (loaded.model.spec, loaded.confidence, loaded.model.training) == (
        model.spec,
        0.25,
        False,
    )
    save_model(loaded.model.to(memory_format=torch.channels_last), tmp_path / "again", 0.25)
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_new_classes_and_attention_keep_every_other_weight(spec, saved):
    source, path = saved
    model = build(spec(5, attention=[{"kind": "eca", "at": 12}]))
    report = load_starting_weights(model, path)
    head = {
        f"detect.{i}.layer.{name}"
        for i in range(3)
        for name in ("conv.weight", "conv.bias", "scale")
    }
    assert set(report.unused) == head
    assert set(report.fresh) == head | {"attention.backbone_elan1.eca_0.conv.weight"}
    kept = {name: tensor for name, tensor in source.state_dict().items() if name not in head}
    assert report.loaded == len(kept)
    state = model.state_dict()
    assert all(torch.equal(state[name], tensor) for name, tensor in kept.items())
    assert "detect.0 (3)" in report.summary() and "attention.backbone_elan1 (1)" in report.summary()


@pytest.mark.parametrize("change", [{"width": 0.25}, {"arch": "yolov7"}])
def test_starting_weights_of_another_size_are_refused(spec, saved, change):
    with pytest.raises(InputError, match=r"model\.weights.*holds yolov7-tiny at width 0\.125"):
        load_starting_weights(build(spec(**change)), saved[1])


def test_bad_files_are_refused(saved, tmp_path):
    path, bad = saved[1], tmp_path / "bad.safetensors"
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["detector"])
    tensors = load_file(path)
    with pytest.raises(InputError, match="is not a file"):
        load_model(bad)
    for content, metadata, message in [
        (tensors, None, "describes no detector"),
        (tensors, {"detector": "[]"}, "damaged model description"),
        (tensors, {"detector": json.dumps(header | {"format": 3, "new": 1})}, "Upgrade"),
        ({"anchors": tensors["anchors"]}, {"detector": json.dumps(header)}, "do not fit"),
    ]:
        save_file(content, bad, metadata)
        with pytest.raises(InputError, match=message):
            load_model(bad)
    bad.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="not a readable safetensors file"):
        load_model(bad)


def test_a_model_whose_layers_have_changed_is_refused(spec, tmp_path, monkeypatch):
    model = build(spec(attention=[{"kind": "simam", "at": "head.p3"}]))
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model(torch.rand(4, 3, 64, 64))
    save_model(model, tmp_path / "model.safetensors")
    load_model(tmp_path / "model.safetensors")
    monkeypatch.setattr(SimAM, "forward", lambda self, x: x)
    with pytest.raises(InputError, match="computes something else"):
        load_model(tmp_path / "model.safetensors")
