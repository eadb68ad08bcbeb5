"""Running a model on images, prepared as Ultralytics prepares them for validation."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics.cfg import get_cfg
from ultralytics.models.rtdetr import train as rtdetr
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.models.yolo.detect import DetectionValidator

from .models import read_checkpoint, trainer_class

GREY = 114
BATCH_PIXELS = {"cpu": 2**20, "cuda": 2**23}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
UNLIMITED = 30_000


def autocast(device: torch.device, precision: str) -> Any:
    dtype = None if precision == "fp32" else DTYPES[precision]
    return torch.autocast(device.type, dtype, enabled=precision != "fp32")


def choose_head(model: Any, arguments: dict[str, Any]) -> None:
    """Where a release lets a model predict with either of two heads, `nms` says which."""
    switch = getattr(type(model), "end2end", None)
    if isinstance(switch, property) and switch.fset and get_cfg().nms is None:
        model.end2end = arguments.get("nms") is False


class Detector:
    """`arguments` are those that the model was trained with."""

    def __init__(
        self, model: Any, arguments: dict[str, Any], scratch: Path, precision: str = "fp32"
    ) -> None:
        self.model, self.precision, self.size = model, precision, arguments["imgsz"]
        self.device = next(model.parameters()).device
        self.stretches = trainer_class(model.yaml) is rtdetr.RTDETRTrainer
        self.stride = max(int(model.stride.max()), 32)
        choose_head(model, arguments)
        # Its validator turns outputs into boxes, so a fork's own suppression is the one used.
        kind = RTDETRValidator if self.stretches else DetectionValidator
        self.validator = kind(save_dir=scratch, args=get_cfg(overrides=arguments))
        self.validator.nc = len(model.names)
        self.validator.end2end = getattr(model, "end2end", False)

    @classmethod
    def stored(
        cls, path: str, arguments: dict[str, Any], scratch: Path, device: Any, precision: str
    ) -> Detector:
        choose_head(model := read_checkpoint(path), arguments)
        return cls(model.fuse(verbose=False).to(device), arguments, scratch, precision)

    def detect(self, files: Sequence[str], confidence: float, limit: int | None) -> np.ndarray:
        """(D, 7): the file's index, corners in its pixels, score and class. By file, best first."""
        self.validator.args.conf, self.validator.args.max_det = confidence, limit or UNLIMITED
        if self.validator.end2end:
            self.model.model[-1].max_det = limit or self.model.model[-1].max_det
        found = [np.empty((0, 7))]
        for batch in self._batches(files):
            pixels = torch.from_numpy(np.stack([canvas for _, canvas, _ in batch]))
            pixels = pixels.to(self.device).permute(0, 3, 1, 2).float() / 255
            with torch.no_grad(), autocast(self.device, self.precision):
                outputs = self.model(pixels)
            outputs = (outputs[0] if isinstance(outputs, (list, tuple)) else outputs).float()
            # One image at a time: its suppression skips the rest of a batch when it runs slowly.
            for output, (index, _, (corner, scale, size)) in zip(outputs, batch):
                rows = self._boxes(output)
                corners = ((rows[:, :4].reshape(-1, 2, 2) - corner) * scale).clip(0, size)
                rows[:, :4] = corners.reshape(-1, 4)
                keep = (rows[:, 2:4] > rows[:, :2]).all(1) & (rows[:, 4] >= confidence)
                found.append(np.insert(rows[keep][:limit], 0, index, axis=1))
        rows = np.concatenate(found)
        return rows[np.lexsort((-rows[:, 5], rows[:, 0]))]

    def _boxes(self, output: torch.Tensor) -> np.ndarray:
        (rows,) = self.validator.postprocess([output[None], None])
        if isinstance(rows, dict):
            rows = torch.column_stack([rows["bboxes"], rows["conf"], rows["cls"]])
        return rows[:, :6].cpu().numpy().astype(float)

    def _batches(self, files: Sequence[str]) -> Iterator[list[tuple[int, np.ndarray, Any]]]:
        """Images of one shape, each with its index and what takes boxes back to its pixels."""
        step = min(max(BATCH_PIXELS[self.device.type] // self.size**2, 1), 64)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(files), step):
                by_shape = defaultdict(list)
                prepared = pool.map(self._prepare, files[start : start + step])
                for index, (canvas, placement) in enumerate(prepared, start):
                    by_shape[canvas.shape].append((index, canvas, placement))
                yield from by_shape.values()

    def _prepare(self, file: str) -> tuple[np.ndarray, Any]:
        if file.endswith(".npy"):
            image = np.load(file)
        elif (pixels := cv2.imread(file)) is not None:
            image = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        else:
            raise OSError(f"{file} cannot be read.")
        size = np.array(image.shape[1::-1])
        if self.stretches:
            inner = outer = np.full(2, self.size)
        else:
            inner = np.minimum(np.ceil(size * self.size / size.max()), self.size).astype(int)
            outer = np.array([math.ceil(side / self.stride + 0.5) * self.stride for side in inner])
        (left, top), (width, height) = (outer - inner) // 2, inner.tolist()
        canvas = np.full((outer[1], outer[0], 3), GREY, np.uint8)
        canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
        return canvas, ((left, top), size / inner, size)
