"""The small detector that checks the labels of generated images."""

import numpy as np

from nets.config import Precision, nested
from nets.evaluation.caps import raised_caps, scoring_rules
from nets.numerics import NUMERICS
from nets.recipes import configure
from orchestrator.datasets.parts import Dataset
from orchestrator.study.identity import digest
from orchestrator.trainers.behaviour.parts import detector_parts
from orchestrator.trainers.behaviour.versions import Versions
from orchestrator.trainers.consingan.options import LabellerOptions
from orchestrator.trainers.detector.anchors import anchors_marker
from orchestrator.trainers.detector.settings import NEUTRAL
from orchestrator.trainers.detector.task import Addition, DetectorTask, labeller_data, score_keys

BATCH = 16
SOURCE_SHARE = 0.25
"""Of the images that a labeller trains on. It must know the objects that it is to confirm."""


def labeller_task(
    dataset: Dataset,
    options: LabellerOptions,
    sources: list[int],
    precision: Precision,
    versions: Versions,
) -> DetectorTask:
    train, data = dataset.train, labeller_data(dataset)
    repeats = round(len(train) * SOURCE_SHARE / (1 - SOURCE_SHARE))
    addition = Addition(repeats, given=train.view(np.sort(sources)))
    epochs = min(-(-options.updates // -(-(len(train) + repeats) // BATCH)), 100_000)
    config = configure(
        {
            "model.arch": "yolov7-tiny",
            "model.width": options.width,
            "train.recipe": "short",
            "train.image_size": options.size,
            "train.batch": BATCH,
            "train.epochs": epochs,
            "train.validate_every": 100_000,
            "train.precision": precision,
        }
    )
    keys = config.model_dump(mode="json", exclude=nested(dict.fromkeys(NEUTRAL, True)))
    # These move its threshold and the boxes that it sees.
    rules = [scoring_rules(data.val.truth), *raised_caps(train.truth)]
    images = addition.digest + "".join(rules) + anchors_marker(config, train, addition)
    code = [NUMERICS, *versions.of(detector_parts(config)).values()]
    return DetectorTask(
        identity=digest(["labeller", keys, train.digest, images, *code]),
        label="the detector that checks labels",
        epochs=epochs,
        until=epochs,
        config=config,
        seed=0,
        score_keys=score_keys(data, {}),
        addition=addition,
        labeller=True,
    )
