"""Any valid combination of edits builds, trains a step, folds to the same outputs and reloads."""

import random
from typing import get_args

import pytest
import torch

from nets.config import YOLO_ARCHS, Level, ModelConfig
from nets.losses.registry import built_in_losses
from nets.models.edits import graph_of
from nets.models.registry import ATTENTION, BLOCK, DOWNSAMPLER, FUSION, UPSAMPLER
from nets.models.weights import load_model, save_model
from nets.training.schedule import Rates

ROLES = {1: BLOCK, 2: DOWNSAMPLER, 0.5: UPSAMPLER}
QUICK, ALL = 8, 80


def edits(seed):
    """Settings of the model and the loss, each changed about half the time."""
    rng = random.Random(seed)

    def some(choices):
        return rng.sample(list(choices), rng.randint(0, min(len(choices), 3)))

    keys = {"arch": rng.choice(YOLO_ARCHS), "width": rng.choice([0.05, 0.1, 0.15])}
    keys["levels"] = some(get_args(Level)) or ["p3", "p4", "p5"]
    if rng.random() < 0.15:
        keys["backbone"] = "test_resnet"
    graph = graph_of(ModelConfig(**keys))
    nodes = graph.nodes.values()
    usable = {
        "upsample": any(node.step == 0.5 for node in nodes) and UPSAMPLER.kinds,
        "downsample": any(node.step == 2 for node in nodes) and DOWNSAMPLER.kinds,
        "fusion": any(len(node.sources) > 1 for node in nodes) and FUSION.kinds,
        "activation": ["Mish", "ReLU", "PReLU", "Hardswish", "SiLU"],
        "head": get_args(ModelConfig.model_fields["head"].annotation),
    }
    keys |= {k: rng.choice(list(v)) for k, v in usable.items() if v and rng.random() < 0.5}

    replaced = some([node for node in nodes if node.step in ROLES])
    keys["blocks"] = [
        {"at": node.name, "kind": rng.choice(list(ROLES[node.step].kinds))} for node in replaced
    ]
    elans = [node.name for node in nodes if node.kind == "elan" and node not in replaced]
    keys["c3"] = some(elans)
    modes = dict.fromkeys(some(graph.places), "after") | dict.fromkeys(some(elans), "inside")
    modes |= dict.fromkeys(some([name for name in elans if name not in keys["c3"]])[:1], "replace")
    keys["attention"] = [
        {"kind": rng.choice(list(ATTENTION.kinds)), "at": at, "mode": mode}
        for at, mode in modes.items()
    ]
    return {f"model.{key}": value for key, value in keys.items()} | {
        "loss.box": rng.choice(built_in_losses()),
        "train.recipe": rng.choice(["p5", "short", "sprint"]),
        "train.precision": rng.choice(["fp32", "bf16"]),
        "train.image_size": rng.choice([64, 96]),
    }


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK)) for seed in range(ALL)]
)
def test_edits_combine(make_trainer, seed, tmp_path):
    trainer = make_trainer(edits(seed), seed)
    model = trainer.model
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # Without a trained model's statistics, the outputs are flat.
            layer.weight.data.fill_(0.4)  # At 1, a random network amplifies rounding.
    before = trainer.state.values.clone()
    images, targets = trainer.augmented(trainer.micro_batches(0)[0].flatten()[:4], 0, 0)
    assert sum(trainer.accumulate(images, targets).values()) > 0
    assert trainer.state.gradients.isfinite().all() and trainer.state.gradients.any()
    trainer.step(Rates(lr=1e-4, bias_lr=1e-4, momentum=0.9, accumulate=1), len(images))
    weights = slice(trainer.state.spans["statistics"].start)
    assert not torch.equal(trainer.state.values[weights], before[weights])

    save_model(model, tmp_path / "model.safetensors")
    loaded, images = load_model(tmp_path / "model.safetensors").model, images.float()
    assert loaded.spec == model.spec
    with torch.no_grad():
        expected = model.eval()(images)
        for other in (loaded, model.folded()):
            for found, wanted in zip(other(images), expected, strict=True):
                assert (found - wanted).norm() < 0.01 * (wanted - wanted.mean((0,))).norm() + 1e-4
    boxes, scores = loaded.decode(expected, images.shape[2:])
    assert boxes.isfinite().all() and boxes.shape[:2] == scores.shape[:2]
