from dataclasses import replace

import numpy as np
import pytest

from nets.errors import InputError
from nets.evaluation.detections import Detections
from orchestrator.analysis.evidence import Evidence, keep_validation
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import NO_DATA, keep_boxes
from orchestrator.datasets.store import original_image
from orchestrator.storage.detections import save_detections
from orchestrator.storage.files import TrialFiles
from orchestrator.workspace import Workspace


@pytest.fixture
def stored(make_study, tmp_path):
    workspace = Workspace(tmp_path)
    options = DataOptions(simulated={"train": 12, "val": 12, "test": 0}, folds=2)
    dataset = load_dataset(options, workspace.datasets)
    study = make_study({"none": [0.5]}, validation_sets=keep_validation(dataset, workspace))
    return dataset, study, workspace


def test_each_fold_has_its_labels_slices_and_images_without_the_dataset(stored):
    dataset, study, workspace = stored
    for number, fold in enumerate(dataset.folds):
        kept = Evidence(study, workspace).validation(number)
        assert kept.part.digest == fold.val.digest
        assert kept.part.view(kept.slices["inshore"]).digest == fold.sets["inshore"].digest
        images = (original_image(part.pool, part.rows[1]) for part in (kept.part, fold.val))
        assert np.array_equal(*images)
    assert keep_validation(NO_DATA, workspace) == []


def test_the_same_images_with_other_labels_are_no_slice(stored):
    dataset, study, workspace = stored
    val = dataset.val
    relabelled = replace(val, truth=keep_boxes(val.truth, np.arange(3)))
    study.validation_sets = keep_validation(
        replace(dataset, folds=(), sets={"relabelled": relabelled}), workspace
    )
    assert Evidence(study, workspace).validation().slices == {}


@pytest.mark.parametrize("count", [0, 5])
def test_detections_are_read_only_for_the_split_that_they_were_made_on(stored, count):
    dataset, study, workspace = stored
    evidence, (trial,), truth = Evidence(study, workspace), study.trials, dataset.val.truth
    assert evidence.detections(trial) is None
    scores = np.linspace(0, 1, len(truth.image), dtype=np.float32)
    boxes = truth.boxes.astype(np.float32)
    found = Detections(image=truth.image, boxes=boxes, scores=scores, labels=truth.labels)[:count]
    path = TrialFiles.of(workspace, trial.identity).detections
    save_detections(path, found, dataset.val.digest)
    for name, values in vars(evidence.detections(trial)).items():
        assert np.array_equal(values, getattr(found, name))
    assert evidence.detections(trial.model_copy(update={"fold": 1})) is None
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="not readable"):
        evidence.detections(trial)
