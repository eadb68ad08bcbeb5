"""A folded detector as one ONNX graph, with the NMS that `predict` applies."""

import json
import logging
import warnings

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from nets.config import YOLO_ARCHS
from nets.errors import InputError
from nets.evaluation.nms import IOU
from nets.evaluation.predictor import STRIDE
from nets.models.base import Detector
from orchestrator.tracking.connection import reason

OPSET = 18

_NMS = """
suppress (float[batch, K, 4] candidate_boxes, float[batch, K, C] candidate_scores)
    => (int64[detections] image, float[detections, 4] boxes, float[detections] scores,
        int64[detections] labels)
{{
    iou = Constant <value_float = {iou}> ()
    threshold = Constant <value_float = {threshold:.12e}> ()
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    image_and_row = Constant <value_ints = [0, 2]> ()

    shape = Shape (candidate_boxes)
    every_box = Gather (shape, one)
    by_class = Transpose <perm = [0, 2, 1]> (candidate_scores)
    survivors = NonMaxSuppression (candidate_boxes, by_class, every_box, iou, threshold)
    survivor_scores = GatherND (by_class, survivors)
    count = Shape (survivor_scores)
    scores, order = TopK (survivor_scores, count)
    kept = Gather (survivors, order)

    image = Gather <axis = 1> (kept, zero)
    labels = Gather <axis = 1> (kept, one)
    places = Gather <axis = 1> (kept, image_and_row)
    boxes = GatherND (candidate_boxes, places)
}}
"""


class _Candidates(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model.folded()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.decode(self.model(images), (images.shape[2], images.shape[3]))


def to_onnx(
    model: Detector, confidence: float, *, size: tuple[int, int] | None = None, nms: bool = True
) -> onnx.ModelProto:
    """`size` fixes the input at one image of that height and width; otherwise all three vary."""
    arch = model.spec.config.arch
    if arch == "faster-rcnn":
        raise InputError(
            "faster-rcnn cannot be exported: its second stage has shapes that depend on the image. "
            "Serve its registered model instead."
        )
    if arch not in YOLO_ARCHS and not size:
        side = model.spec.image_size
        raise InputError(f"{arch} is exported for one input size. Add --size {side} {side}.")
    graph = _trace(model, size)
    if nms:
        # ONNX keeps scores above its threshold, and `predict` those at it too.
        below = float(np.nextafter(np.float32(confidence), np.float32(-1)))
        text = _NMS.format(iou=IOU, threshold=below if confidence else -1)
        tail = onnx.compose.add_prefix_graph(
            onnx.parser.parse_graph(text), "nms/", rename_inputs=False, rename_outputs=False
        )
        graph.graph.node.extend(tail.node)
        del graph.graph.output[:]
        graph.graph.output.extend(tail.output)
    facts = {
        "format": 1,
        "classes": model.spec.classes,
        "image_size": model.spec.image_size,
        "confidence": confidence,
        "iou": IOU,
    }
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in facts.items()})
    return graph


def _trace(model: Detector, size: tuple[int, int] | None) -> onnx.ModelProto:
    # An example whose coarsest map has one cell would fix that size in the graph.
    side = max(model.spec.image_size, 8 * STRIDE)
    example = torch.zeros(1, 3, *size) if size else torch.zeros(2, 3, side, side + STRIDE)
    rows, columns = torch.export.dims("rows", "columns", min=2)
    free = {0: torch.export.Dim("batch"), 2: STRIDE * rows, 3: STRIDE * columns}
    shapes = None if size else (free,)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            # Left to trace by itself, the ONNX exporter quietly freezes sizes that it cannot free.
            traced = torch.export.export(
                _Candidates(model).eval(), (example,), dynamic_shapes=shapes
            )
            program = torch.onnx.export(
                traced,
                input_names=["images"],
                output_names=["candidate_boxes", "candidate_scores"],
                dynamic_shapes=shapes,  # for their names
                opset_version=OPSET,
                verbose=False,
            )
    except Exception as error:  # tracing runs the model's code, which may raise anything
        fix = "" if size else " A fixed input, such as --size 640 640, may work."
        raise InputError(f"PyTorch cannot export this model: {reason(error)}.{fix}") from None
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return graph
