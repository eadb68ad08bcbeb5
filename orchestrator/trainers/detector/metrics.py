"""What a detector is scored by. Each metric is a fraction, and higher is better."""

from functools import partial

from nets.errors import InputError
from nets.evaluation.detections import Detections
from nets.evaluation.metrics import score
from orchestrator.datasets.parts import Dataset
from orchestrator.study.plan import Plan
from orchestrator.study.record import Metric

_score = partial(Metric, validation=True)

METRICS = [
    _score(name="precision", label="P", shown="always"),
    _score(name="recall", label="R", shown="always"),
    _score(name="f1", label="F1", shown="always"),
    _score(name="map50", label="mAP50", shown="always"),
    _score(name="map50_95", label="mAP50:95", shown="always"),
    _score(
        name="yolov7_map50",
        label="YOLOv7 mAP50",
        note="mAP follows the COCO protocol; YOLOv7 mAP follows the official code's.",
    ),
    _score(name="yolov7_map50_95", label="YOLOv7 mAP50:95"),
    _score(name="map75", label="mAP75", shown="if ranking"),
    _score(name="map_small", label="mAP small", shown="if ranking"),
    _score(name="map_medium", label="mAP medium", shown="if ranking"),
    _score(name="map_large", label="mAP large", shown="if ranking"),
]


def check_metric(plan: Plan, dataset: Dataset) -> None:
    if plan.metric not in score(dataset.val.truth, Detections.joined([])).metrics:
        raise InputError(
            f"{plan.origin}: metric: the validation split has no box that counts for "
            f"'{plan.metric}'. Choose another metric, such as map50_95."
        )
