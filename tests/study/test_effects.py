"""A setting that is accepted takes effect: one case for every key of the schema."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import timm
import torch

from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.weights import save_model
from nets.training import trainer as training
from nets.training.loop import fit
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import FRACTION_KEYS, SPLITS
from orchestrator.datasets.store import open_samples
from orchestrator.execution.machine import Node
from orchestrator.execution.placement import place
from orchestrator.study.layers import Layer, resolve
from orchestrator.trainers.contract import Needs
from orchestrator.trainers.detector.settings import DetectorSettings, configuration_digest

CPU = torch.device("cpu")
SMALL = {
    "model.arch": "yolov7-tiny",
    "model.width": 0.0625,
    "model.resnet": 10,
    "model.anchors": "default",
    "train.recipe": "p5",
    "train.epochs": 2,
    "train.batch": 4,
    "train.nominal_batch": 4,
    "train.image_size": 64,
    "train.warmup_min_batches": 2,
    "train.warmup_epochs": 0,
    "train.validate_every": 2,
    "train.precision": "fp32",
}
TRAINED = {
    "model.arch": "yolov7",
    "model.config": "one.yaml",
    "model.modules": {"Bottleneck": "c2f"},
    "model.width": 0.125,
    "model.attention": [{"kind": "simam", "at": 76}],
    "model.c3": [76],
    "model.c3_depth": 2,
    "model.blocks": [{"at": "neck.p3", "kind": "torch.nn:Conv2d", "args": {"kernel_size": 1}}],
    "model.levels": ["p3", "p4"],
    "model.upsample": {"kind": "torch.nn:ConvTranspose2d", "args": {"kernel_size": 2, "stride": 2}},
    "model.downsample": {"kind": "torch.nn:Conv2d", "args": {"kernel_size": 2, "stride": 2}},
    "model.fusion": "weighted",
    "model.activation": "Mish",
    "model.backbone": "test_resnet",
    "model.resnet": 18,
    "model.weights": "start.safetensors",
    "model.anchors": "auto",
    "train.recipe": "tiny",
    "train.epochs": 1,
    "train.batch": 2,
    "train.micro_batch": 2,
    "train.nominal_batch": 8,
    "train.image_size": 96,
    "train.crop": 32,
    "train.crop_objects": 0,
    "train.optimizer": "adamw",
    "train.lr": 0.02,
    "train.final_lr": 0.5,
    "train.cooldown": 0.5,
    "train.momentum": 0.5,
    "train.weight_decay": 0.1,
    "train.clip_norm": 0.001,
    "train.warmup_epochs": 2,
    "train.warmup_min_batches": 4,
    "train.warmup_momentum": 0.1,
    "train.warmup_bias_lr": 0.01,
    "train.ema_decay": 0.5,
    "train.ema_ramp": 2,
    "train.ema_reach": 0.5,
    "train.validate_every": 1,
    "train.precision": "bf16",
    "model.head": "decoupled",
    "loss.free_box_gain": 1,
    "loss.free_class_gain": 5,
    "loss.dfl_gain": 0,
    "loss.box": "siou",
    "loss.box_args": {"constant": 3},
    "loss.focal_gamma": 2,
    "loss.focal_alpha": 0.25,
    "loss.label_smoothing": 0.1,
    "loss.assignment": "neighbours",
    "loss.box_gain": 0.5,
    "loss.class_gain": 3,
    "loss.object_gain": 3,
    "loss.anchor_ratio": 2,
    "augment.mosaic": 0.3,
    "augment.mosaic9": 1,
    "augment.close_mosaic": 0.5,
    "augment.mixup": 1,
    "augment.translate": 0,
    "augment.scale": 0.1,
    "augment.rotation": 10,
    "augment.shear": 10,
    "augment.flip": 1,
    "augment.flip_vertical": 1,
    "augment.hue": 0.5,
    "augment.saturation": 0,
    "augment.value": 0,
    "augment.brightness": 0.3,
    "augment.blur": 2,
    "augment.pixel_noise": 0.1,
    "augment.poisson": 0.1,
    "augment.speckle": 0.3,
}
NEEDS = {
    **dict.fromkeys(
        ("loss.free_box_gain", "loss.free_class_gain", "loss.dfl_gain"),
        (("model.head", "anchor-free"),),
    ),
    "train.crop_objects": (("train.crop", 32),),
    "model.modules": (("model.config", "one.yaml"),),
    "loss.box_args": (("loss.box", "nwd"),),
    "model.c3_depth": (("model.c3", "paper"),),
    "model.resnet": (("model.arch", "retinanet"),),
    "model.anchors": (("loss.anchor_ratio", 1.5),),
    "data.names": (("data.format", "yolo"),),
    "data.split_seed": (("data.resplit", True),),
    "data.groups": (("data.resplit", True),),
}
"""What the baseline must have for the key to apply."""
READ = {
    "data.path": "other",
    "data.format": "coco",
    "data.names": ["boat", "pier"],
    "data.unlabelled": "skip",
    "data.duplicates": "keep",
    "data.subset": ["some.txt"],
    "data.max_train": 2,
    "data.max_held_out": 1,
    "data.resplit": True,
    "data.split_seed": 1,
    "data.groups": "(g[a-d])",
    "data.slices": {"near": "near.txt"},
    "data.extra": {"far": {"path": "other", "format": "yolo"}},
    "data.simulated.train": 3,
    "data.simulated.val": 3,
    "data.simulated.test": 3,
}
PLACED = {
    "resources.patience": 5,
    "resources.workers": 2,
    "resources.threads": 2,
    "resources.trials_per_gpu": 2,
}
OWN_TESTS = {
    "train.deterministic",
    "train.rare_classes",
    "model.pretrained_backbone",
    "resources.compile",
    "data.drawn_on",
    "data.stratify",
    "data.folds",
    *FRACTION_KEYS,
}


def test_no_key_is_missing():
    """tests/gan and tests/synthesis do the same for the keys of generated images."""
    detectors = {
        key for key in DetectorSettings.known_keys() if not key.startswith(("gan.", "synthetic."))
    }
    assert {*TRAINED, *READ, *PLACED, *OWN_TESTS} == detectors


def write_dataset(root, seed):
    """Colour images of two classes, with an unlabelled one and a leaked one. Also as COCO."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", 8), ("val", 2)):
        (root / split).mkdir(parents=True)
        names = [f"g{'abcd'[index % 4]}-{split}-{'stuvwxyz'[index]}" for index in range(count)]
        for name in names:
            coarse = rng.integers(0, 256, (16, 16, 3), np.uint8)
            PIL.Image.fromarray(coarse).resize((64, 64)).save(root / split / f"{name}.png")
            rows = [[n % 2, *rng.uniform(0.3, 0.7, 2), *rng.uniform(0.1, 0.5, 2)] for n in range(3)]
            if name != "gd-train-z":
                text = "\n".join(" ".join(map(str, row)) for row in rows)
                (root / split / f"{name}.txt").write_text(text)
        coco = {
            "images": [{"id": n, "file_name": f"{split}/{n}.png"} for n in names],
            "annotations": [{"image_id": n, "category_id": 1, "bbox": [8, 8, 9, 9]} for n in names],
            "categories": [{"id": 1, "name": "class0"}, {"id": 2, "name": "class1"}],
        }
        (root / f"{split}.json").write_text(json.dumps(coco))
    shutil.copy(root / "val/ga-val-s.png", root / "train/leak.png")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("effects")
    write_dataset(folder / "ships", 0)
    write_dataset(folder / "other", 1)
    (folder / "some.txt").write_text("ga-train-s\ngb-train-t")
    (folder / "one.yaml").write_text(
        "backbone: [[-1, 1, Conv, [64, 9, 8]], [-1, 1, Bottleneck, [64]]]\n"
        "head: [[-1, 1, IDetect, [nc, 3]]]"
    )
    (folder / "near.txt").write_text("ga-val-s")
    spec = ModelSpec(config=settings(folder).model, classes=("class0", "class1"), image_size=64)
    save_model(build(spec, 1), folder / "start.safetensors")
    return folder


def settings(folder, *changes):
    layers = [SMALL | {"data.path": "ships", "data.format": "yolo"}, dict(changes)]
    return resolve(
        DetectorSettings, [Layer.read(DetectorSettings, "test", keys, folder) for keys in layers]
    )


@pytest.fixture(scope="module")
def samples(folder):
    dataset = load_dataset(settings(folder).data, folder / "cache")
    return cache(lambda part, size: open_samples(dataset, getattr(dataset, part), size, folder))


def make_trainer(config, samples):
    weights = None if config.model.weights == "scratch" else Path(config.model.weights)
    images = samples("train", config.train.image_size)
    return training.Trainer(config.detector(), 0, images, CPU, starting_weights=weights)


def train(config, samples):
    """The weights that would be kept, and which epochs were validated."""
    trainer, history = make_trainer(config, samples), []
    fit(trainer, samples("val", config.train.image_size), history)
    return trainer.average_state.values.numpy().tobytes(), ["map50" in row for row in history]


@pytest.fixture(scope="module")
def baseline(folder, samples):
    return cache(lambda needs: train(settings(folder, *needs), samples))


def test_the_same_settings_repeat_exactly(folder, samples, baseline):
    assert train(settings(folder), samples) == baseline(())


@pytest.mark.parametrize("key", TRAINED)
def test_the_key_changes_the_training_and_the_identity(folder, samples, baseline, key):
    needs = NEEDS.get(key, ())
    before, after = settings(folder, *needs), settings(folder, *needs, (key, TRAINED[key]))
    assert train(after, samples) != baseline(needs)
    one, other = (
        configuration_digest(each, "", each.model.weights, "") for each in (before, after)
    )
    assert (one != other) == (key != "train.validate_every")  # Validating changes no weight.


@pytest.mark.parametrize("key", READ)
def test_the_key_changes_the_dataset(folder, key):
    def read(*changes):
        dataset = load_dataset(settings(folder, *changes).data, folder / "cache")
        return dataset.digest, dataset.classes, list(dataset.sets), len(dataset.test or ())

    needs = NEEDS.get(key, ())
    if "simulated" in key:
        needs = [
            ("data.path", None),
            ("data.format", None),
            *((f"data.simulated.{split}", 2) for split in SPLITS),
        ]
    assert read(*needs, (key, READ[key])) != read(*needs)


@pytest.mark.parametrize("key", PLACED)
def test_the_key_changes_the_placement(folder, key):
    def placed(*changes):
        wanted, node = settings(folder, *changes).resources, Node(16, 2, 80 << 30, "GPU", "bf16")
        return place([node], wanted, Needs(1 << 30, 1), trials=20)

    assert placed((key, PLACED[key])) != placed()


@pytest.mark.parametrize("wanted", [False, True])
def test_compile_reaches_the_job(describer, dataset, wanted):
    configuration = describer(f"settings: {{resources.compile: {wanted}}}").grid()[0]
    assert configuration.task(0, 1).compiled is wanted


@pytest.mark.parametrize("wanted", [False, True])
def test_deterministic_reaches_a_gpu_s_kernels(folder, samples, monkeypatch, wanted):
    """It changes nothing on a CPU, so only the step that prepares the device is told of a GPU."""
    prepare, asked = training._prepare, []
    monkeypatch.setattr(training, "_prepare", lambda _, on: prepare(torch.device("cuda"), on))
    monkeypatch.setattr(torch, "use_deterministic_algorithms", asked.append)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    make_trainer(settings(folder, ("train.deterministic", wanted)), samples)
    assert asked == [wanted]


@pytest.mark.parametrize("wanted", [False, True])
def test_a_pretrained_backbone_is_asked_of_timm(folder, samples, monkeypatch, wanted):
    create, asked = timm.create_model, []

    def without_download(name, pretrained=False, **options):
        asked.append(pretrained)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", without_download)
    changes = ("model.backbone", "test_resnet"), ("model.pretrained_backbone", wanted)
    make_trainer(settings(folder, *changes), samples)
    assert any(asked) is wanted
