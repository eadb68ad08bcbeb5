"""Where in an image a layer holds the evidence for a model's detections.

This is LayerCAM (Jiang et al., 2021): Grad-CAM with each cell weighted by its own gradient.
Grad-CAM itself averages the gradient over the image, which fails at a network's early layers.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from nets.evaluation.nms import suppress
from nets.evaluation.predictor import padded_shape
from nets.images import GREY, fit
from nets.models.base import Detector
from nets.models.yolo import Yolo
from nets.samples import Image

if TYPE_CHECKING:
    from nets.models.comparison.anchored import AnchoredDetector

LEAST_SCORE = 0.05
"""Of the boxes that are explained."""


@torch.enable_grad()
def heat_map(model: Detector, image: Image, places: Sequence[str] = ()) -> NDArray[np.float32]:
    """For a model on the CPU in evaluation mode, and the image as `fit` resizes it for that model.

    The maps of several `places` are summed. Without any, they are those that the head reads. No
    label is used. A map's mean is in units of the detections' logits, whatever the scale, width and
    stride of the features, so those of two models can be compared.
    """
    image = fit(image, model.spec.image_size)
    height, width = image.shape[:2]
    shape = padded_shape(height, width)
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    canvas = np.full((1, *shape, 3), GREY, np.float32)
    canvas[0, top : top + height, left : left + width] = image
    pixels = torch.from_numpy(canvas / 255).permute(0, 3, 1, 2).requires_grad_()

    outputs, features = _forward(model, pixels, places)
    boxes, scores = model.decode(outputs, shape)
    found = suppress(boxes.detach(), scores.detach(), LEAST_SCORE, limit=None)
    heat = torch.zeros(height, width)
    if not len(found):
        return heat.numpy()
    # Its gradient is that of each box's logit times its score, which does not vanish for sure ones.
    candidates = scores[scores >= LEAST_SCORE]
    evidence = -torch.log(1 + 1e-6 - candidates).sum()
    # Heads differ in how many boxes they give an object. Together, those count as one.
    evidence = evidence * (float(found.scores.sum()) / candidates.detach().sum())
    maps = [feature for feature, _ in features]
    gradients = torch.autograd.grad(evidence, maps, materialize_grads=True)
    for (feature, stride), gradient in zip(features, gradients, strict=True):
        cells = (gradient.relu() * feature.detach()).sum(1, keepdim=True).relu() / stride**2
        spread = F.interpolate(cells, scale_factor=stride, mode="bilinear")
        heat += spread[0, 0, top : top + height, left : left + width]
    return heat.numpy() * (height * width)


def _forward(
    model: Detector, pixels: Tensor, places: Sequence[str]
) -> tuple[Sequence[Tensor], list[tuple[Tensor, int]]]:
    """The model's outputs, and the features of each place with their stride."""
    if isinstance(model, Yolo):
        places = places or model.graph.outputs
        features = model.features(pixels, keep=places)
        return model.logits(features), [(features[p], model.shapes[p].stride) for p in places]
    # The comparison detectors have no named places. SSD has no pyramid either.
    maps: list[Tensor] = []
    source = model.get_submodule("pyramid" if hasattr(model, "pyramid") else "backbone")
    with source.register_forward_hook(lambda _, inputs, output: maps.extend(output)):
        outputs = model(pixels)
    return outputs, list(zip(maps, cast("AnchoredDetector", model).strides, strict=False))
