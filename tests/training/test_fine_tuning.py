"""Starting an edited model from trained weights."""

import numpy as np
import pytest
import torch

from nets.models.build import build
from nets.models.starting import start_from
from nets.models.weights import load_model, load_starting_weights, save_model
from nets.recipes import configure
from nets.training.checkpoint import load_checkpoint, save_checkpoint

INSERTED = [
    {"kind": "se", "at": "neck.p3"},
    {"kind": "simam", "at": "backbone.elan2", "mode": "inside"},
]
CONVOLUTION = {"kind": "torch.nn:Conv2d", "args": {"kernel_size": 1}}


def settle_quickly(model, momentum):
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = momentum


@pytest.fixture(scope="module")
def trained(make_trainer, tmp_path_factory):
    trainer = make_trainer()
    settle_quickly(trainer.model, 1.0)
    with torch.no_grad():
        for name, weight in trainer.model.named_parameters():
            if name.endswith("bn.bias"):
                weight.fill_(1)  # Nearer to linear, a random network is as smooth as a trained one.
        trainer.model(trainer.augmented(np.arange(44) % 22, 0, 0)[0].float())
    path = tmp_path_factory.mktemp("trained") / "start.safetensors"
    save_model(trainer.model, path)
    return path


@pytest.fixture
def images(make_trainer):
    trainer = make_trainer()
    return trainer.augmented(trainer.micro_batches(0)[0, 0], 0, 0)[0].float()


def started(path, classes=None, **keys):
    spec = load_model(path).model.spec
    config = type(spec.config).model_validate(spec.config.model_dump() | keys)
    return start_from(
        spec.model_copy(update={"config": config, "classes": classes or spec.classes}), path
    )


def test_an_inserted_module_changes_no_output_until_it_has_trained(
    make_trainer, trained, images, tmp_path
):
    trainer = make_trainer({"model.attention": INSERTED}, starting_weights=trained)
    with torch.no_grad():
        before = load_model(trained).model(images)
        torch.testing.assert_close(trainer.average(images), before, rtol=0, atol=0)
    row = trainer.train_epoch()
    assert row["gain/neck_p3/se_0"] and row["gain/backbone_elan2/simam_0"]

    save_model(trainer.average, tmp_path / "tuned.safetensors")
    again = started(tmp_path / "tuned.safetensors")
    assert not again.report.fresh and not again.to_fit
    with torch.no_grad():
        torch.testing.assert_close(again.model.eval()(images), trainer.average(images))


def test_an_unedited_model_is_only_loaded(trained):
    assert not started(trained).adapts and not started(trained, ("a", "b", "c")).adapts
    assert started(trained).summary().startswith("100% of the parameters.")


@pytest.mark.parametrize(
    ("keys", "fitted"),
    [
        ({"c3": ["neck.p4"]}, ["neck.p4"]),
        ({"blocks": [{"at": "head.p3", **CONVOLUTION}]}, ["head.p3"]),
        ({"levels": ["p3", "p4"]}, []),
        (
            {"attention": [{"kind": "se", "at": 76, "mode": "replace"}]},
            ["neck.p3", "attention.neck_p3.se_0"],
        ),
        (
            {"levels": ["p2", "p3", "p4", "p5"]},
            ["neck.mid3", "neck.up2", "neck.p2", "neck.down3", "neck.p3", "head.p2", "detect.-1"],
        ),
    ],
)
def test_only_what_differs_is_fitted(trained, keys, fitted):
    start = started(trained, **keys)
    assert list(start.to_fit) == fitted
    assert all(name in start.summary() for name in fitted)


def retrained(trained, folder, **keys):
    """The file of an edited model, as if it had been trained from scratch."""
    model = build(started(trained, **keys).model.spec.model_copy(update={"blended": ()}), seed=5)
    load_starting_weights(model, trained)
    save_model(model, folder / "edited.safetensors")
    return folder / "edited.safetensors"


def test_a_trained_module_keeps_its_weights_behind_a_new_one_of_its_kind(trained, images, tmp_path):
    path = retrained(trained, tmp_path, attention=INSERTED[:1])
    start = started(path, attention=[INSERTED[0] | {"mode": "inside"}, INSERTED[0]])
    with torch.no_grad():
        expected = load_model(path).model(images)
        torch.testing.assert_close(start.model.eval()(images), expected, rtol=0, atol=1e-6)
    assert not start.to_fit and all("se_0" in name for name in start.report.fresh)


@pytest.mark.parametrize(
    ("before", "after", "fitted"),
    [
        ({"attention": [{"kind": "se", "at": 64}]}, {"c3": "paper"}, "attention.neck_mid4.se_0"),
        (
            {"attention": [{"kind": "se", "at": "backbone.down2"}]},
            {"attention": []},
            "backbone.elan2",
        ),
        ({"head": "anchor-free"}, {"activation": "relu"}, "detect.0"),
        ({"activation": "Mish"}, {"activation": "mish"}, None),
    ],
)
def test_whatever_an_edit_upsets_is_fitted(trained, tmp_path, before, after, fitted):
    start = started(retrained(trained, tmp_path, **before), **after)
    assert fitted in start.to_fit if fitted else not start.adapts


def test_a_model_whose_module_was_edited_is_no_teacher(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "import torch\nclass Gate(torch.nn.Identity):\n    def forward(self, x): return {}\n"
    (tmp_path / "gate.py").write_text(source.format("x"))
    model = started(trained, blocks=[{"at": "backbone.elan1", "kind": "gate:Gate"}]).model
    save_model(model, path := tmp_path / "own.safetensors")
    edited = model.spec.config.model_copy(update={"c3": ("neck.p4",)})
    spec = model.spec.model_copy(update={"config": edited, "code": None})
    assert start_from(spec, path).teacher
    (tmp_path / "gate.py").write_text(source.format("-9 * x"))
    assert start_from(spec, path).teacher is None


def test_each_level_keeps_its_anchors_and_output_layer(trained, tmp_path):
    source = load_model(trained).model
    source.anchors += 1
    save_model(source, tmp_path / "moved.safetensors")
    model = started(tmp_path / "moved.safetensors", levels=["p2", "p3", "p4"]).model
    assert torch.equal(model.anchors[1:], source.anchors[:2])
    assert torch.equal(model.detect["1"].layer.shift, source.detect["1"].layer.shift)


def test_fitting_brings_a_new_block_near_the_old_and_moves_nothing_else(
    make_trainer, trained, images
):
    trainer = make_trainer({"model.c3": ["neck.p4"]}, starting_weights=trained)
    source = load_model(trained).model

    @torch.no_grad()
    def error():
        found, wanted = (
            m.features(images, ["neck.p4"])["neck.p4"] for m in (trainer.average, source)
        )
        return (found - wanted).square().mean()

    before = error()
    settle_quickly(trainer.model, 0.3)
    trainer.adapt(trainer.start, steps=40)
    assert error() < before / 2
    state = trainer.average.state_dict()
    kept = {n: t for n, t in source.state_dict().items() if not n.startswith("neck.p4.")}
    assert all(torch.equal(state[name], tensor) for name, tensor in kept.items())
    assert not trainer.state.gradients.any() and trainer.model.training


def test_a_new_head_is_fitted_with_the_labels(make_trainer, trained):
    trainer = make_trainer({"model.head": "anchor-free"}, starting_weights=trained)
    assert trainer.start.to_fit == ("detect.0", "detect.1", "detect.2")
    before = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
    trainer.adapt(trainer.start, steps=2)
    after = trainer.model.state_dict()
    moved = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"detect"}


@pytest.mark.slow
def test_a_resumed_run_does_not_fit_again(make_trainer, trained, tmp_path):
    keys = {"model.c3": ["neck.p5"], "model.attention": INSERTED}
    whole, resumed = (make_trainer(keys, starting_weights=trained) for _ in range(2))
    save_checkpoint(whole, [whole.train_epoch()], tmp_path / "checkpoint")
    load_checkpoint(resumed, tmp_path / "checkpoint")
    assert whole.train_epoch() == resumed.train_epoch()
    assert torch.equal(whole.state.values, resumed.state.values)


def test_short_is_gentler_on_trained_weights_unless_a_rate_is_given():
    short, start = {"train.recipe": "short"}, {"model.weights": "start.pt"}
    assert configure(short | start).train.lr == configure(short).train.lr / 5
    assert configure(short | start | {"train.lr": 0.03}).train.lr == 0.03
