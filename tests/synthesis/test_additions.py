"""The work behind generated images, run in this process."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from gan.training import SingleImageGan
from nets.errors import InputError
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.store import open_samples
from orchestrator.storage.files import Result
from orchestrator.study.identity import digest
from orchestrator.trainers.consingan import inception
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record, read_generated, refuse_generated
from orchestrator.trainers.consingan.generators import train_gan
from orchestrator.trainers.consingan.options import RECORD
from orchestrator.trainers.consingan.sources import choose_sources
from orchestrator.trainers.detector import labeller
from orchestrator.trainers.detector.additions import Additions, with_addition
from orchestrator.trainers.detector.settings import DetectorSettings, configuration_digest
from orchestrator.trainers.detector.task import labeller_data
from orchestrator.workspace import Workspace

CPU = torch.device("cpu")
FOUR = {"synthetic.images": 4}


@pytest.fixture(scope="module")
def context(new_context):
    return new_context()


@pytest.fixture(scope="module")
def addition(context, small):
    return lambda changes=(): Additions(context.dataset, "fp32", context.workspace).of(
        small(FOUR | dict(changes))
    )


def work_through(tasks, context):
    for task in tasks:
        work_through(task.requires(), context)
        task.run(context, lambda report: None)


def joined(addition, context, seed=0):
    work_through(filter(None, [addition.draw(seed)]), context)
    real = open_samples(context.dataset, context.dataset.train, 32, context.workspace.datasets)
    return with_addition(real, addition, seed, context)


def added(samples):
    return [image.tobytes() for image in samples.images[8:]]


@pytest.fixture
def folder(addition, context, tmp_path):
    joined(addition(), context)
    return shutil.copytree(unpacked(addition().draw(0), context), tmp_path / "generated")


def test_sources_have_boxes_and_large_objects_come_first(context, small):
    def chosen(count):
        return choose_sources(context.dataset, small({"synthetic.sources": count}).synthetic)

    assert sorted(chosen(100)) == list(range(7))
    assert chosen(100)[-1] == 6
    assert all(chosen(count) == chosen(100)[:count] for count in range(1, 7))


def test_an_image_with_touching_boxes_comes_last(context, small):
    dataset, options = context.dataset, small({"synthetic.sources": 100}).synthetic
    first, truth = choose_sources(dataset, options)[0], dataset.train.truth
    rows = np.sort([*range(7), first])
    doubled = {name: getattr(truth, name)[rows] for name in ("image", "boxes", "labels", "crowd")}
    train = replace(dataset.train, truth=replace(truth, **doubled))
    assert choose_sources(replace(dataset, train=train), options)[-1] == first


def test_a_list_never_makes_a_held_out_image_a_source(context, small, tmp_path):
    options = small({"synthetic.source_list": str(tmp_path / "list.txt")}).synthetic
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbfval0.png\r\n\r\nTRAIN3\r\n")
    assert choose_sources(context.dataset, options) == [3]
    (tmp_path / "list.txt").write_text("val0.png\ntrain7.png")
    with pytest.raises(InputError, match="training split only"):
        choose_sources(context.dataset, options)


def test_the_labeller_sees_no_held_out_image(context):
    data = labeller_data(context.dataset)
    assert (data.test, data.sets) == (None, {})
    assert {*data.train.contents, *data.val.contents} == set(context.dataset.train.contents)


def test_each_seed_draws_its_own_samples_from_the_same_gans(addition, context):
    first, again, other = (joined(addition(), context, seed) for seed in (0, 0, 1))
    assert len(first.images) == len(first.truth.names) == 12
    assert set(first.truth.image) >= {8, 9, 10, 11}
    assert set(first.truth.labels) == {1}
    assert added(first) == added(again)
    assert len({*added(first), *added(other)}) == 8
    assert len(list(context.storage.local("trials").iterdir())) == 2


def test_added_images_keep_the_difficult_flag(addition, context):
    train = context.dataset.train
    flag = np.arange(len(train.truth.image)) == 1
    train = replace(train, truth=replace(train.truth, crowd=flag, difficult=flag))
    flagged = replace(context, dataset=replace(context.dataset, train=train))
    truth = joined(addition({"synthetic.kind": "repeated", "synthetic.images": 8}), flagged).truth
    assert np.array_equal(truth.difficult, np.tile(flag, 2))


def test_the_control_repeats_real_images_with_their_boxes(addition, context):
    samples = joined(addition({"synthetic.kind": "repeated", "synthetic.images": 11}), context)
    real, truth = [image.tobytes() for image in samples.images[:8]], samples.truth
    originals = [real.index(image) for image in added(samples)]
    assert sorted(np.bincount(originals)) == [1] * 5 + [2] * 3
    for index, original in enumerate(originals, 8):
        assert np.array_equal(*(truth.boxes[truth.image == each] for each in (index, original)))


def test_pasted_images_are_a_control_of_their_own(addition, context):
    pasted, repeated = (addition({"synthetic.kind": kind}) for kind in ("pasted", "repeated"))
    assert pasted.digest != repeated.digest and pasted.draw(0) is None
    first, again, other = (joined(pasted, context, seed) for seed in (0, 0, 1))
    assert first.added == 4 and len(first.images) == len(first.truth.names) == 12
    assert added(first) == added(again) != added(other)


def test_too_few_accepted_images_fail_the_trial(addition, new_context):
    with pytest.raises(InputError, match=r"Only 0 of the 4 .* blank"):
        joined(addition({"gan.iterations": 1, "gan.weight_std": 0.001}), new_context())


def test_a_lost_worker_repeats_only_the_unfinished_stage(
    addition, context, new_context, monkeypatch
):
    task, fresh = addition().generators.gans[0], new_context()
    work_through([task], context)
    steps = train_gan(task, fresh, CPU)
    for _ in range(2 * task.config.iterations + 3):
        next(steps)
    steps.close()
    stages, train_stage = [], SingleImageGan.train_stage
    monkeypatch.setattr(
        SingleImageGan, "train_stage", lambda gan: stages.append(gan.trained) or train_stage(gan)
    )
    work_through([task, task], fresh)
    assert stages == [2]
    one, other = (each.storage.local(f"trials/{task.identity}") for each in (context, fresh))
    assert Result.read(one).history == Result.read(other).history
    assert Result.read(one).scores == Result.read(other).scores

    (other / "weights.safetensors").write_bytes(b"cut short")
    work_through([task], fresh)
    assert stages == [2, 0, 1, 2]
    assert Result.read(one).history == Result.read(other).history


def test_the_labeller_s_settings_keep_their_digest(context, small, monkeypatch):
    """Stored labellers, and the images that they labelled, are found by it."""
    monkeypatch.setattr(labeller, "digest", lambda parts: digest(parts[1]))
    settings = small({"synthetic.labels": "agreed"})
    generators = Additions(context.dataset, "fp32", context.workspace).generators(settings)
    assert generators.labeller.identity == "235d64d6fa0a795753a2"


def test_every_key_changes_the_identity(addition, small, folder, tmp_path):
    (tmp_path / "list.txt").write_text("train1")
    agreed = {"synthetic.labels": "agreed"}
    changes = {
        "synthetic.images": ({}, 3),
        "synthetic.kind": ({}, "repeated"),
        "synthetic.path": ({}, str(folder)),
        "synthetic.sources": ({}, 3),
        "synthetic.source_list": ({}, str(tmp_path / "list.txt")),
        "synthetic.labels": (agreed, "detector"),
        "synthetic.labeller.size": (agreed, 64),
        "synthetic.labeller.width": (agreed, 1.0),
        "synthetic.labeller.updates": (agreed, 5),
        "gan.lr_scale": ({}, 0.5),
    }
    only_sifid = {"synthetic.inception", "synthetic.sifid_layer"}
    assert {key for key in DetectorSettings.known_keys() if key.startswith("synthetic.")} <= {
        *changes,
        *only_sifid,
    }
    for key, (needs, value) in changes.items():
        assert addition(needs | {key: value}).digest != addition(needs).digest, key
    assert addition({"synthetic.images": 0}) is addition({"synthetic.kind": "none"}) is None
    plain, unused = (small({"gan.stages": stages}) for stages in (3, 4))
    assert configuration_digest(plain, "", "", "") == configuration_digest(unused, "", "", "")


def test_corrections_to_a_folder_are_picked_up(addition, context, folder):
    keys = {"synthetic.path": str(folder), "synthetic.images": None}
    before = addition(keys)
    first, second, *_ = sorted(folder.glob("labels/generated-*.txt"))
    first.write_bytes(b"0 0.5 0.5 0.25 0.5\r\n")
    (folder / "images" / f"{second.stem}.png").unlink()
    after = addition(keys)
    assert (before.images, after.images) == (4, 3)
    assert before.digest != after.digest
    truth = joined(after, context).truth
    assert truth.boxes[truth.labels == 0].tolist() == [[9, 6, 15, 18]]
    with pytest.raises(InputError, match="has 3 that can be used"):
        addition(keys | FOUR)


def test_images_from_sources_that_are_now_held_out_are_left_out(context, folder):
    dataset, record = context.dataset, Record.read(folder)
    source = dataset.train.truth.names.index(next(iter(record.images.values())).source)
    resplit = replace(dataset, train=dataset.train.take(np.delete(np.arange(8), source)))
    part, notes = read_generated(folder, resplit, context.workspace.datasets)
    assert len(part) == 2
    assert "Left out 2 images" in notes[0]
    assert "another training split" in notes[1]
    assert read_generated(folder, dataset, context.workspace.datasets)[1] == []
    with pytest.raises(InputError, match="none of its labelled images"):
        read_generated(folder, replace(dataset, train=dataset.val), context.workspace.datasets)


def test_a_rewritten_class_list_never_drops_boxes(context, folder):
    (folder / "labels/classes.txt").write_text("dog\nperson\nship\n")
    with pytest.raises(InputError, match="boxes of 'person'"):
        read_generated(folder, context.dataset, context.workspace.datasets)


def test_a_picture_keeps_its_name_whatever_else_is_drawn(addition, context):
    def pictures(changes):
        joined(addition(changes), context)
        folder = unpacked(addition(changes).draw(0), context)
        return {path.name: path.read_bytes() for path in folder.glob("images/*")}

    assert pictures({}).items() < pictures({"synthetic.images": 9, "synthetic.sources": 3}).items()


def test_renamed_classes_are_drawn_again(addition, context, small):
    renamed = replace(context.dataset, classes=("quay", "vessel"))
    assert Additions(renamed, "fp32", context.workspace).of(small(FOUR)).digest != addition().digest


def test_images_of_unknown_origin_are_refused(context, folder):
    image = next(folder.glob("images/*.png"))
    shutil.copy(image, folder / "images/mine.png")
    (folder / "labels/mine.txt").write_text("")
    with pytest.raises(InputError, match=r"mine\.png: is not in"):
        read_generated(folder, context.dataset, context.workspace.datasets)
    (folder / RECORD).write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer release"):
        read_generated(folder, context.dataset, context.workspace.datasets)


def test_generated_images_mixed_into_a_dataset_are_refused(small, squares, folder, tmp_path):
    mixed = shutil.copytree(squares, tmp_path / "mixed")
    for part in ("images", "labels"):
        shutil.copy(sorted(folder.glob(f"{part}/generated-*"))[0], mixed / part / "val")
    with pytest.raises(InputError, match=r"synthetic\.path"):
        refuse_generated(load_dataset(small({"data.path": str(mixed)}).data, tmp_path / "cache"))


def test_a_file_that_is_not_inception_is_refused(context, addition, tmp_path):
    work_through(addition().generators.gans[:1], context)
    other = next(context.storage.local("trials").glob("*/weights.safetensors"))
    for path in (other, tmp_path / "absent.safetensors", __file__):
        with pytest.raises(InputError, match="only weights that SIFID is defined on"):
            inception.supply(str(path), context.storage, Workspace(tmp_path), download=False)
