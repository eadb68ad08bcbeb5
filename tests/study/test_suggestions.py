import random

import pytest

from nets.errors import nearest, suggest
from nets.places import PLACES
from orchestrator.trainers.detector.settings import DetectorSettings

LOSSES = ["iou", "giou", "diou", "ciou", "siou"]
MODULES = ["simam", "se", "cbam", "eca", "ca", "seam"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("model.atention", "model.attention"),
        ("model.attnetion", "model.attention"),
        ("model.activaton", "model.activation"),
        ("model.block", "model.blocks"),
        ("model.widths", "model.width"),
        ("Train.LR", "train.lr"),
        ("train.image-size", "train.image_size"),
        ("train.imageSize", "train.image_size"),
        ("train_epochs", "train.epochs"),
        ("trian.lr", "train.lr"),
        ("gna.lr", "gan.lr"),
        ("trian.epoch", "train.epochs"),
        ("epoch", "train.epochs"),
        ("model.image_size", "train.image_size"),
        ("train.mosaic", "augment.mosaic"),
        ("train.batch_size", "train.batch"),
        ("model.architecture", "model.arch"),
        ("loss.cls_gain", "loss.class_gain"),
    ],
)
def test_a_slip_in_a_key_is_corrected(typed, meant):
    assert DetectorSettings.suggest(typed) == f"Did you mean '{meant}'?"


@pytest.mark.parametrize(
    ("typed", "listed"),
    [
        ("model.neck", "attention, backbone"),
        ("model.normalization", "attention, backbone"),
        ("model.depth", "attention, backbone"),
        ("modle.dropout", "attention, backbone"),
        ("train.early_stop", "epochs, final_lr"),
        ("train.lr_scheduler", "epochs, final_lr"),
        ("loss.box_weight", "box_gain"),
        ("augment.flipud", "flip, flip_vertical"),
        ("augment.cutmix", "mixup, mosaic"),
        ("optim.betas", "loss, model"),
        ("dropout", "loss, model"),
        ("", "loss, model"),
    ],
)
def test_another_key_gets_its_group_s_keys(typed, listed):
    advice = DetectorSettings.suggest(typed)
    assert listed in advice and "Did you mean" not in advice


@pytest.mark.parametrize(
    ("typed", "names", "meant"),
    [
        ("SIoU", LOSSES, "siou"),
        ("soiu", LOSSES, "siou"),
        ("cbma", MODULES, "cbam"),
        ("Sim-AM", MODULES, "simam"),
        ("ship", ["Ship", "Shop"], "Ship"),
        ("neck_p3", PLACES, "neck.p3"),
        ("p3", PLACES, "neck.p3"),
        ("backbone.elan", PLACES, None),
        ("neck.p7", PLACES, None),
        ("neck.fpn", PLACES, None),
        ("model.activation", ["model.attention", "model.arch"], None),
        ("wiou", LOSSES, None),
        ("focal", LOSSES, None),
        ("ema", MODULES, None),
        ("sa", MODULES, None),
        ("yolov8", ["yolov7", "yolov7-tiny"], None),
        ("downsample", ["upsample"], None),
        ("wd0.1", ["lr0.1", "none"], None),
        ("x" * 100_000, MODULES, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_name_is_suggested_only_if_it_is_plausible(typed, names, meant):
    listed = f"Choose from: {', '.join(sorted(names))}."
    assert suggest(typed, names) == (f"Did you mean '{meant}'?" if meant else listed)


def test_any_long_key_is_found_with_two_letters_swapped():
    keys, rng = DetectorSettings.known_keys(), random.Random(0)
    for key in (key for key in keys if len(key.rpartition(".")[2]) > 4):
        at = rng.randrange(key.rindex(".") + 1, len(key) - 2)
        assert nearest(key[:at] + key[at + 1] + key[at] + key[at + 2 :], keys) == key


def test_without_guessing_another_word_is_no_slip():
    found = [nearest(each, ["test"], guess=False) for each in ("tset", "text", "test_images")]
    assert found == ["test", None, None]
