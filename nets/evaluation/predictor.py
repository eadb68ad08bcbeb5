"""Running a detector on images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import pad

from nets.config import Precision
from nets.evaluation.caps import Caps, detection_caps
from nets.evaluation.detections import Detections
from nets.evaluation.names import SCORING_CONFIDENCE
from nets.evaluation.nms import suppress
from nets.evaluation.views import STANDARD, ImageView
from nets.hardware import DTYPES, autocast, best_precision
from nets.images import GREY
from nets.models.base import Detector
from nets.models.layers import join_kernels, precast
from nets.samples import Image, Samples

STRIDE = 32

_SHORT_SIDE_STEP = 2 * STRIDE
_MAX_BATCH = 64
# A CPU is fastest while the activations stay in its cache; a GPU needs work to fill it.
_CPU_BATCH_PIXELS = 2**20
_GPU_BATCH_PIXELS = 2**23


def padded_shape(height: int, width: int) -> tuple[int, int]:
    """The input shape for one image, whatever shares its batch.

    The short side moves in coarse steps, since kernels are built anew for every distinct shape.
    """
    long = -(-max(height, width) // STRIDE) * STRIDE
    spare = long - min(height, width)
    short = long - spare // _SHORT_SIDE_STEP * _SHORT_SIDE_STEP
    return (long, short) if height > width else (short, long)


class Predictor:
    """A folded copy of a model, ready on a device."""

    def __init__(
        self, model: Detector, device: torch.device | str, precision: Precision | None = None
    ) -> None:
        self.spec = model.spec
        self.device = torch.device(device)
        self.precision = precision or best_precision(self.device)
        self._model = join_kernels(precast(model.folded().to(self.device), DTYPES[self.precision]))

    def detect_for_scoring(self, samples: Samples, view: ImageView = STANDARD) -> Detections:
        """The detections that the metrics are defined on, under the caps that suit the labels."""
        caps = detection_caps(samples.truth)
        return self.detect(samples.images, samples.truth.sizes, caps=caps, view=view)

    def detect(
        self,
        images: Sequence[Image],
        sizes: NDArray,
        confidence: float = SCORING_CONFIDENCE,
        caps: Caps | None = None,
        view: ImageView = STANDARD,
    ) -> Detections:
        """Detections that score `confidence` or more, in original pixels: all, without `caps`.

        `images` are already `fit` to the model's image size, and `sizes` (N, 2) holds their
        original width and height. The network sees them in `view`, which the boxes do not show.
        """
        shapes = np.array([image.shape[:2] for image in images], np.int64).reshape(-1, 2)
        parts = []
        for shape, members in self._batches(shapes):
            corners = (shape - shapes[members]) // 2
            pinned = self.device.type == "cuda"
            canvas = torch.empty(len(members), *shape, 3, dtype=torch.uint8, pin_memory=pinned)
            canvas.fill_(GREY)
            for slot, index, (top, left) in zip(canvas.numpy(), members, corners, strict=True):
                height, width = shapes[index]
                slot[top : top + height, left : left + width] = images[index]
            found = self._run(canvas, confidence, caps, view)

            image = members[found.image]
            original = sizes[image, None]
            points = found.boxes.reshape(-1, 2, 2) - corners[found.image, None, ::-1]
            points = (points * (original / shapes[image, None, ::-1])).clip(0, original)
            boxes = points.reshape(-1, 4).astype(np.float32)
            moved = Detections(image=image, boxes=boxes, scores=found.scores, labels=found.labels)
            # Clipping leaves nothing of a box that lay wholly in the padding.
            parts.append(moved[(boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])])
        detections = Detections.joined(parts)
        return detections[np.argsort(detections.image, kind="stable")]

    def _batches(self, shapes: NDArray) -> Iterator[tuple[tuple[int, int], NDArray]]:
        groups = defaultdict(list)
        for index, (height, width) in enumerate(shapes.tolist()):
            groups[padded_shape(height, width)].append(index)
        pixels = _CPU_BATCH_PIXELS if self.device.type == "cpu" else _GPU_BATCH_PIXELS
        for shape, members in groups.items():
            size = min(max(pixels // (shape[0] * shape[1]), 1), _MAX_BATCH)
            for start in range(0, len(members), size):
                yield shape, np.array(members[start : start + size])

    @torch.inference_mode()
    def _run(
        self, canvas: torch.Tensor, confidence: float, caps: Caps | None, view: ImageView
    ) -> Detections:
        canvas = canvas.to(self.device, non_blocking=True)
        if view.mirrored:
            canvas = canvas.flip(2)
        if view.right or view.down:
            canvas = pad(canvas, (0, 0, view.right, -view.right, view.down, -view.down), value=GREY)
        pixels = canvas.permute(0, 3, 1, 2).float().div_(255)
        with autocast(self.device, self.precision):
            outputs = self._model(pixels)
        boxes, scores = self._model.decode_within(outputs, (canvas.shape[1], canvas.shape[2]), caps)
        found = suppress(boxes, scores, confidence, caps.per_image if caps else None)
        found.boxes[:] -= [view.right, view.down] * 2
        if view.mirrored:
            found.boxes[:, [0, 2]] = canvas.shape[2] - found.boxes[:, [2, 0]]
        return found
