import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from nets.errors import InputError
from nets.losses.candidates import misfit
from nets.models import fused
from nets.models.plugs import allows_cuda_graphs
from nets.numerics import NUMERICS
from nets.recipes import configure
from nets.training import checkpoint
from nets.training.anchors import fit_anchors
from nets.training.checkpoint import load_checkpoint, save_checkpoint
from nets.training.flat import FlatState
from nets.training.loop import Diverged, fit
from nets.training.schedule import Schedule


def trained(trainer):
    while trainer.epoch < trainer.config.train.epochs:
        trainer.train_epoch()
    return trainer.average.state_dict()


def equal(a, b):
    return all(torch.equal(a[name], b[name]) for name in a)


def simam(at):
    return {"model.attention": [{"kind": "simam", "at": at}]}


@pytest.fixture(scope="module")
def baseline(make_trainer):
    return trained(make_trainer())


def test_a_seed_gives_identical_weights_and_another_seed_does_not(make_trainer, baseline):
    torch.manual_seed(123)
    assert equal(trained(make_trainer()), baseline)
    assert not equal(trained(make_trainer(seed=1)), baseline)


@pytest.mark.parametrize("at", [12, 64, 76, 102])
def test_a_variant_shares_its_start_and_batches_but_not_its_result(make_trainer, baseline, at):
    plain, variant = make_trainer(), make_trainer(simam(at))
    assert equal(plain.model.state_dict(), variant.model.state_dict())
    assert np.array_equal(plain.micro_batches(1), variant.micro_batches(1))
    (images, targets), (same, also) = (t.augmented(np.arange(4), 1, 3) for t in (plain, variant))
    assert torch.equal(images, same) and np.array_equal(targets.boxes, also.boxes)
    assert not equal(trained(variant), baseline)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"train.optimizer": "adamw", "augment.speckle": 0.3, "train.precision": "bf16"},
        {"train.optimizer": "muon", "train.cooldown": 0.7, "train.precision": "bf16"},
        {"loss.box": "wiou", "train.ema_reach": 0.5},
        {"model.arch": "faster-rcnn"},
    ],
    ids=["sgd", "adamw", "muon", "wiou", "faster-rcnn"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(make_trainer, scenes, tmp_path, keys):
    first, history = make_trainer(keys), []
    fit(first, scenes(), history, until=1)
    save_checkpoint(first, history, tmp_path / "checkpoint")
    second = make_trainer(keys)
    assert load_checkpoint(second, tmp_path / "checkpoint") == history
    assert equal(trained(second), trained(make_trainer(keys)))


def test_a_newer_checkpoint_is_refused(make_trainer, tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
        save_checkpoint(make_trainer(), [], tmp_path / "checkpoint")
    with pytest.raises(InputError, match="newer release"):
        load_checkpoint(make_trainer(), tmp_path / "checkpoint")


PINNED = {
    1: {"yolov7": [0.048155, 0.057874, 2.4412e-5], "yolov7-tiny": [0.058454, 0.068224, 1.6947e-5]}
}


@pytest.mark.parametrize("min_values", [0, fused.MIN_VALUES], ids=["fused", "plain"])
@pytest.mark.parametrize(("arch", "seed"), [("yolov7", 0), ("yolov7-tiny", 2)])
def test_pinned_losses(make_trainer, monkeypatch, arch, seed, min_values):
    """If these move, the arithmetic has changed: raise NUMERICS and pin the new values under it.

    The rate is so low that one processor's rounding is not amplified beyond another's, and
    the seeds are ones where rounding decides no label assignment.
    """
    monkeypatch.setattr(fused, "MIN_VALUES", min_values)
    keys = {"model.arch": arch, "train.image_size": 128}
    trainer = make_trainer(keys | {"train.lr": 1e-7, "train.warmup_bias_lr": 1e-7}, seed)
    start = trainer.state.parameter("weights").detach().clone()
    losses = [trainer.train_epoch()["loss"] for _ in range(2)]
    moved = trainer.average_state.values[: len(start)] - start
    *wanted, distance = PINNED[NUMERICS][arch]
    assert losses == pytest.approx(wanted, rel=3e-4)
    assert moved.norm().item() == pytest.approx(distance, rel=0.02)


def test_the_flat_optimiser_and_average_equal_pytorchs_per_tensor_ones(make_trainer):
    trainer = make_trainer({"train.weight_decay": 0.1, "train.ema_ramp": 3})
    named = {name: p.detach().clone() for name, p in trainer.model.named_parameters()}
    average = {name: p.clone() for name, p in named.items()}
    biases = [p for name, p in named.items() if name.endswith("bias")]
    decayed = [p for p in named.values() if p.ndim == 4]
    scales = [p for name, p in named.items() if p.ndim == 1 and not name.endswith("bias")]
    groups = [{"params": decayed, "weight_decay": 0.1}, {"params": scales}, {"params": biases}]
    plain = torch.optim.SGD(groups, momentum=0.5, nesterov=True)
    for step in range(3):
        trainer.accumulate(*trainer.augmented(np.arange(4), 0, step))
        for name, parameter in trainer.model.named_parameters():
            named[name].grad = parameter.grad.clone()
        rates = trainer.schedule.at(0, step)
        for group, lr in zip(plain.param_groups, [rates.lr, rates.lr, rates.bias_lr], strict=True):
            group.update(lr=lr, momentum=rates.momentum)
        plain.step()
        trainer.step(rates, 4)
        decay = 0.9999 * (1 - math.exp(-(step + 1) / 3))
        average = {name: decay * average[name] + (1 - decay) * named[name] for name in named}
    torch.testing.assert_close(dict(trainer.model.named_parameters()), named)
    torch.testing.assert_close(dict(trainer.average.named_parameters()), average)


def test_an_average_by_reach_looks_back_that_share_of_any_run():
    schedule = Schedule(configure({"train.ema_reach": 0.1}).train, images=100)
    for steps in (200, 20_000):
        mean_step = 0.0
        for step in range(1, steps + 1):
            mean_step += schedule.ema_weight(step) * (step - mean_step)
        assert steps - mean_step == pytest.approx(steps * 0.1 / 1.1)


def test_only_sprint_averages_by_reach_and_the_official_keys_overrule_it():
    def weight(recipe, **keys):
        keys = {f"train.{key}": value for key, value in keys.items()} | {"train.recipe": recipe}
        return Schedule(configure(keys).train, images=100).ema_weight(400)

    assert weight("sprint") == 1 / (1 + 0.16 * 400)
    assert weight("sprint", ema_reach=None) == weight("short") == 1 - 0.999 * (1 - math.exp(-0.1))
    assert weight("sprint", ema_decay=0.5) == weight("short", ema_decay=0.5)
    assert weight("sprint", ema_ramp=20) == weight("short", ema_ramp=20) != weight("short")
    assert weight("p5") == weight("tiny") == 1 - 0.9999 * (1 - math.exp(-0.2))


def test_such_an_average_ends_with_the_statistics_of_its_own_weights(make_trainer):
    trainer = make_trainer({"train.ema_reach": 0.5})
    frozen = list(trainer.model.get_submodule("neck.p3").modules())[-1].eval()
    assert isinstance(frozen, torch.nn.BatchNorm2d)
    trained(trainer)
    layer = next(each for each in trainer.average.modules() if hasattr(each, "bn"))
    parts = enumerate(trainer.micro_batches(1).reshape(-1, 4))
    outputs = torch.stack([layer.conv(trainer.augmented(p, 1, n)[0]) for n, p in parts])
    torch.testing.assert_close(layer.bn.running_mean, outputs.mean((0, 1, 3, 4)))
    torch.testing.assert_close(layer.bn.running_var, outputs.var((1, 3, 4)).mean(0))
    assert not list(trainer.average.get_submodule("neck.p3").modules())[-1].running_mean.any()
    assert not any(module.training for module in trainer.average.modules())


@pytest.mark.parametrize("crop", [None, 32])
def test_the_statistics_of_crops_are_measured_on_mosaics_too(make_trainer, crop):
    def first_means(**augment):
        keys = {f"augment.{key}": value for key, value in augment.items()}
        trainer = make_trainer({"train.ema_reach": 0.5, "train.crop": crop} | keys)
        trainer.measure_norms()
        layer = next(each for each in trainer.average.modules() if hasattr(each, "bn"))
        return layer.bn.running_mean

    closed = first_means(close_mosaic=0.5)
    assert torch.equal(closed, first_means(mosaic=0)) == (not crop)
    assert not torch.equal(closed, first_means(close_mosaic=0))


def test_flattening_keeps_values_and_makes_kernels_channels_last():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.BatchNorm2d(5))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    state = FlatState(model, trainable=True)
    assert equal(before, model.state_dict())
    assert model[0].weight.is_contiguous(memory_format=torch.channels_last)
    state.statistics.fill_(7)
    assert model[1].running_var.tolist() == [7] * 5


def test_the_official_schedule():
    schedule = Schedule(configure({"train.batch": 16, "train.epochs": 100}).train, images=916)
    start, halfway, end = schedule.at(0, 0), schedule.at(8, 36), schedule.at(50, 0)
    assert (start.lr, start.bias_lr, start.momentum, start.accumulate) == (0, 0.1, 0.8, 1)
    full = 0.01 * (0.1 + 0.9 * (1 + math.cos(math.pi * 0.08)) / 2)
    assert (halfway.lr, halfway.bias_lr) == pytest.approx((full / 2, (0.1 + full) / 2))
    assert (end.lr, end.momentum, end.accumulate) == (pytest.approx(0.0055), 0.937, 4)


def test_a_cooldown_holds_the_rate_and_then_lowers_it_with_every_batch():
    keys = {"train.epochs": 10, "train.batch": 10, "train.cooldown": 0.4, "train.warmup_epochs": 1}
    schedule = Schedule(configure(keys | {"train.warmup_min_batches": 0}).train, images=100)
    rates = np.array([schedule.at(*divmod(done, 10)).lr for done in range(100)])
    np.testing.assert_allclose(
        rates, np.interp(range(100), [0, 10, 60, 100], [0, 0.01, 0.01, 1e-3])
    )


def test_every_image_is_seen_in_every_epoch_in_a_new_order(make_trainer):
    trainer = make_trainer()
    first, second = trainer.micro_batches(0), trainer.micro_batches(1)
    assert set(first.flat) == set(second.flat) == set(range(22))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("box", ["iou", "giou", "diou", "ciou", "siou", "nwd", "inner-mpdiou"])
def test_every_box_loss_trains_in_bf16(make_trainer, box):
    trainer = make_trainer({"loss.box": box, "train.precision": "bf16"})
    assert trainer.train_epoch()["loss/box"] > 0
    assert trainer.state.values.isfinite().all()


@pytest.mark.parametrize(("optimizer", "group"), [("sgd", "weights"), ("muon", "matrices")])
def test_fp16_survives_an_overflow_in_its_first_step(make_trainer, optimizer, group):
    trainer = make_trainer({"train.precision": "fp16", "train.optimizer": optimizer})
    start = trainer.state.parameter(group).clone()
    torch.use_deterministic_algorithms(True)  # Fills unset memory with NaN.
    try:
        for gradient in (torch.inf, 1.0):
            trainer.scaler.scale(torch.ones(()))
            trainer.state.gradients.fill_(gradient)
            trainer.step(trainer.schedule.at(1, 0), 4)
            assert torch.equal(trainer.state.parameter(group), start) == (gradient > 1)
    finally:
        torch.use_deterministic_algorithms(False)
    assert trainer.state.values.isfinite().all()


def test_an_overflow_in_muons_layers_alone_skips_the_whole_step(make_trainer):
    keys = {"train.precision": "fp16", "train.optimizer": "muon", "train.clip_norm": 1.0}
    trainer = make_trainer(keys)
    start = trainer.state.values.clone()
    trainer.scaler.scale(torch.ones(()))
    trainer.state.gradients.fill_(1)[0] = torch.nan
    trainer.step(trainer.schedule.at(1, 0), 4)
    assert torch.equal(trainer.state.values, start)


def test_divergence_stops_the_run(make_trainer, scenes):
    with pytest.raises(Diverged, match="not finite"):
        fit(make_trainer({"train.lr": 1e30}), scenes(), [])


def test_anchors_are_refitted_only_when_they_miss_boxes():
    anchors = np.geomspace(10, 400, 9, dtype=np.float32).repeat(2).reshape(3, 3, 2)
    rng = np.random.default_rng(0)
    assert fit_anchors(anchors, rng.uniform(10, 60, (200, 2)), 4) is anchors
    thin = rng.uniform([2, 60], [4, 120], (200, 2))
    fitted = fit_anchors(anchors, thin, 4).reshape(9, 2)
    assert (np.diff(fitted.prod(1)) >= 0).all()
    assert np.abs(np.log(thin[:, None] / fitted)).max(2).min(1).max() < math.log(1.5)
    assert fit_anchors(anchors, np.tile([2.0, 90.0], (50, 1)), 4).shape == (3, 3, 2)


def test_fitted_anchors_replace_even_those_that_cover_every_box(make_trainer):
    def mean_misfit(anchors):
        trainer = make_trainer({"model.anchors": anchors, "loss.anchor_ratio": 100})
        sizes = trainer.composer.boxes[:, 2:] - trainer.composer.boxes[:, :2]
        return misfit(sizes[:, None], trainer.model.anchors.numpy().reshape(9, 2)).min(1).mean()

    assert mean_misfit("fitted") < mean_misfit("auto") == mean_misfit("default")


@pytest.mark.parametrize("noise", [0, 1e-5])
def test_boxes_of_one_size_get_anchors_of_that_size(noise):
    sizes = np.random.default_rng(0).normal([20, 31], noise, (3000, 2))
    fitted = fit_anchors(np.ones((3, 3, 2), np.float32), sizes, 4, always=True)
    np.testing.assert_allclose(fitted, np.tile([20, 31], (3, 3, 1)), rtol=0.01)


@pytest.mark.parametrize("mode", ["fitted", "auto"])
def test_added_images_do_not_move_the_anchors(make_trainer, scenes, mode):
    def anchors(samples):
        keys = {"model.anchors": mode, "loss.anchor_ratio": 1.5}
        return make_trainer(keys, samples=samples).model.anchors

    whole = scenes()
    boxes = whole.truth.boxes / np.where(whole.truth.image < 16, 1, 2)[:, None]
    other = replace(whole, truth=replace(whole.truth, boxes=boxes))
    assert not torch.equal(anchors(whole), anchors(other))
    assert torch.equal(anchors(replace(whole, added=6)), anchors(replace(other, added=6)))


def test_sprint_leaves_starting_weights_their_anchors():
    sprint = {"train.recipe": "sprint"}
    assert configure(sprint).model.anchors == "fitted"
    assert configure(sprint | {"model.weights": "start.pt"}).model.anchors == "auto"


@pytest.mark.parametrize(
    ("kinds", "allowed"),
    [
        ([("simam", {})], True),
        ([("gates:Gate", {}), ("simam", {})], True),
        ([("gates:Plain", {})], False),
        ([("gates:Gate", {}), ("gates:Plain", {})], False),
        ([("gates:Gate", {"allowed": False}), ("gates:Gate", {})], False),
    ],
)
def test_cuda_graphs_need_the_leave_of_every_own_module(make_trainer, gates, kinds, allowed):
    places = zip(kinds, ("neck.p3", "neck.p4"), strict=False)
    attention = [{"kind": kind, "at": at, "args": args} for (kind, args), at in places]
    trainer = make_trainer({"model.attention": attention})
    assert allows_cuda_graphs(trainer.model, trainer.config.model) == allowed
