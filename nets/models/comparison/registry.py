"""From `model.arch` to the comparison detector's class."""

from collections.abc import Callable

from nets.models.base import Detector, ModelSpec
from nets.models.comparison.faster_rcnn import FasterRcnn
from nets.models.comparison.retinanet import RetinaNet
from nets.models.comparison.ssd import Ssd

DETECTORS: dict[str, Callable[[ModelSpec, int, bool], Detector]] = {
    "ssd": Ssd,
    "retinanet": RetinaNet,
    "faster-rcnn": FasterRcnn,
}
