"""Exact class-wise non-maximum suppression that reads no more candidates than it must.

Whether a candidate survives depends only on those that outscore it, so the best survivors are
settled by a prefix of the candidates in score order. Equal scores, which are common in bf16, go by
position in both implementations.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nets.evaluation.caps import COCO_PER_IMAGE
from nets.evaluation.detections import Detections
from nets.evaluation.overlaps import find_overlaps

IOU = 0.65
MAX_DETECTIONS = COCO_PER_IMAGE
MAX_CANDIDATES = 30_000
"""Read for up to `MAX_DETECTIONS` survivors. A higher limit reads more in proportion."""

_FIRST_PREFIX = 400
_BLOCK = 1024
_STEPS_PER_CHECK = 4
_REACH = 2.0**16
_POSITION = 2**32 - 1


def suppress(
    boxes: Tensor, scores: Tensor, confidence: float, limit: int | None = None
) -> Detections:
    """Survivors among boxes (B, K, 4) with fp32 scores (B, K, classes) of `confidence` or more.

    Each image keeps its best `limit`, or all of them. A box may survive under several classes.
    """
    # A diverged model gives boxes that are not finite.
    boxes = boxes.nan_to_num().clamp_(-_REACH, _REACH)
    if boxes.device.type != "cpu":
        most = limit or max(int((scores >= confidence).sum((1, 2)).max()), 1)
        if most <= _BLOCK:  # Beyond it, comparing all candidates with all survivors is too costly.
            return suppress_together(boxes, scores, confidence, most)
    return suppress_each(boxes.cpu(), scores.cpu(), confidence, limit)


def _candidates_read(limit: int) -> int:
    return max(MAX_CANDIDATES * limit // MAX_DETECTIONS, MAX_CANDIDATES)


def suppress_each(
    boxes: Tensor, scores: Tensor, confidence: float, limit: int | None = MAX_DETECTIONS
) -> Detections:
    """For a CPU: one image at a time."""
    parts = []
    for index, (own_boxes, own_scores) in enumerate(
        zip(boxes.numpy(), scores.numpy(), strict=True)
    ):
        rows, labels = _survivors(own_boxes, own_scores, confidence, limit or own_scores.size)
        parts.append(
            Detections(
                image=np.full(len(rows), index),
                boxes=own_boxes[rows],
                scores=own_scores[rows, labels],
                labels=labels,
            )
        )
    return Detections.joined(parts)


def _survivors(
    boxes: NDArray, scores: NDArray, confidence: float, limit: int
) -> tuple[NDArray, NDArray]:
    flat = scores.ravel()
    positions = np.flatnonzero(flat >= confidence)
    # Positive floats sort as their bits do, so one integer carries the score and the tie-break.
    keys = positions - (flat[positions].view(np.int32).astype(np.int64) << 32)
    most = min(len(keys), _candidates_read(limit))
    if not most:
        return positions, positions
    length = min(max(_FIRST_PREFIX, limit), most)
    greedy = _greedy if limit <= MAX_DETECTIONS else _greedy_by_halves
    kept, start = positions[:0], 0
    while True:
        fresh = np.sort(np.partition(keys, length - 1)[:length])[start:] & _POSITION
        candidates = np.concatenate([kept, fresh])
        rows, labels = np.divmod(candidates, scores.shape[1])
        chosen = greedy(boxes[rows], labels)[:limit]
        if len(chosen) == limit or length == most:
            return rows[chosen], labels[chosen]
        kept, start, length = candidates[chosen], length, min(2 * length, most)


def _greedy(boxes: NDArray, labels: NDArray) -> NDArray[np.int64]:
    """The survivors among boxes in score order. Importing torchvision's NMS takes over a second."""
    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    rectangles[:, 0] += labels * 4 * _REACH  # Each class gets its own region.
    order = np.arange(len(boxes), 0, -1, dtype=np.float32)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, order, 0, IOU), np.int64)  # type: ignore[arg-type]


def _greedy_by_halves(boxes: NDArray, labels: NDArray) -> NDArray[np.int64]:
    """`_greedy` for many survivors: a box is compared with those near it, not with them all."""
    if len(boxes) <= _BLOCK:
        return _greedy(boxes, labels)
    half = len(boxes) // 2
    kept = _greedy_by_halves(boxes[:half], labels[:half])
    regions = np.zeros(len(kept), bool)
    pairs = find_overlaps(boxes[half:], labels[half:], boxes[kept], labels[kept], regions)
    clash = 1 - (1 - pairs.iou).astype(np.float32) > IOU  # Rounded as OpenCV rounds it.
    rest = np.delete(np.arange(half, len(boxes)), pairs.detection[clash])
    return np.concatenate([kept, rest[_greedy_by_halves(boxes[rest], labels[rest])]])


def suppress_together(
    boxes: Tensor, scores: Tensor, confidence: float, limit: int = MAX_DETECTIONS
) -> Detections:
    """For a GPU: the whole batch in blocks of candidates, with no kernel or wait per image."""
    batch, _, classes = scores.shape
    flat = scores.flatten(1)
    flat = torch.where(flat >= confidence, flat, -1.0)
    keys = flat.view(torch.int32).long().mul_(-(2**32))
    keys += torch.arange(flat.shape[1], device=flat.device)
    ranked = keys.topk(min(flat.shape[1], _candidates_read(limit)), largest=False).indices

    def describe(positions: Tensor) -> Tensor:
        rows = (positions // classes)[..., None].expand(-1, -1, 4)
        rest = torch.stack([flat.gather(1, positions), (positions % classes).float()], -1)
        return torch.cat([boxes.gather(1, rows), rest], -1)

    # Rows are x1, y1, x2, y2, score, label. The spare last row takes whatever is discarded.
    kept = boxes.new_full((batch, limit + 1, 6), -1.0)
    count = ranked.new_zeros(batch, 1)
    for positions in ranked.split(_BLOCK, 1):
        block = describe(positions)
        real = block[..., 4] >= 0
        alive = _settle(real & ~_clashes(kept[:, :-1], block).any(1), _clashes(block, block))
        slots = torch.where(alive, count + alive.cumsum(1) - 1, limit)
        kept.scatter_(1, slots.clamp_(max=limit)[..., None].expand(-1, -1, 6), block)
        count += alive.sum(1, keepdim=True)
        if not (real[:, -1:] & (count < limit)).any():
            break

    table = kept[:, :-1].cpu().numpy()
    image, slot = np.nonzero(table[..., 4] >= 0)
    found = table[image, slot]
    return Detections(
        image=image, boxes=found[:, :4], scores=found[:, 4], labels=found[:, 5].astype(np.int64)
    )


def _clashes(first: Tensor, second: Tensor) -> Tensor:
    """(B, M, N): whether two rows have one class and overlap by more than `IOU`."""
    ax1, ay1, ax2, ay2, _, a_label = first[:, :, None].unbind(-1)
    bx1, by1, bx2, by2, _, b_label = second[:, None].unbind(-1)
    shared = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    shared *= torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0)
    union = ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1)).sub_(shared)
    return (shared > union.mul_(IOU)) & (a_label == b_label)


def _settle(eligible: Tensor, clashes: Tensor) -> Tensor:
    """Greedy NMS as the fixed point of "alive unless a living, better candidate clashes".

    After n steps at least the first n candidates are right; a handful usually settles them all.
    """
    outranks = clashes.triu(1).float()
    alive = eligible
    while True:
        for _ in range(_STEPS_PER_CHECK):
            before = alive
            alive = eligible & ((before[:, None].float() @ outranks)[:, 0] == 0)
        if torch.equal(before, alive):
            return alive
