"""Task-aligned assignment (Feng et al. 2021, TOOD), for a whole batch at once.

A box takes the cells inside it that already score and place it best. Which cells lie inside is
worked out on the host, so the device is never waited for.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid

from nets.hardware import upload
from nets.losses.boxes import EPS, Pair
from nets.samples import Targets

CELLS_PER_BOX = 10
SCORE_POWER, IOU_POWER = 0.5, 6
"""A cell's alignment with a box is score^α · IoU^β."""
LEAST_TARGET = 0.1
"""Of a box's best cell. The paper has no floor, so a box that nothing overlaps is never learnt."""
PAIRS_AT_ONCE = 1 << 20
"""Bounds memory, however many boxes there are."""


@torch.no_grad()
def assign(
    logits: Tensor, boxes: Tensor, targets: Targets, strides: NDArray, image_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`CELLS_PER_BOX` cells for each box, as three (N,) tensors: the cell's row, the box, and the
    target of the cell's score. That is 0 for a pair that is not a positive.

    `logits` (K, classes) and `boxes` (K, 4) are the predictions, ordered by image, level, y, x.
    """
    device = boxes.device
    windows = _windows(targets, strides, image_size)
    order = np.argsort(windows[:, 0].sum(1), kind="stable")
    counts = windows[order, 0].sum(1)
    host = windows[order], targets.boxes[order], targets.labels[order], order
    inside, wanted, labels, owner = (upload(each, device) for each in host)

    found = []
    for chunk, width in _chunks(counts):
        rows, real = _rows(inside[chunk], width)
        iou = Pair(boxes[rows], wanted[chunk, None]).iou
        log_score = logsigmoid(logits[rows, labels[chunk, None]])
        alignment = SCORE_POWER * log_score + IOU_POWER * iou.clamp(min=EPS).log()
        alignment, best = alignment.masked_fill(~real, -torch.inf).topk(CELLS_PER_BOX)
        found.append((alignment, *(each.gather(1, best) for each in (rows, iou, real))))
    alignment, rows, iou, real = map(torch.cat, zip(*found, strict=True))

    lost = ~_winners(rows, iou, real, len(boxes))
    alignment = alignment.masked_fill(lost, -torch.inf)
    relative = (alignment - alignment.amax(1, keepdim=True)).exp()
    highest = iou.masked_fill(lost, 0).amax(1, keepdim=True).clamp(min=LEAST_TARGET)
    scores = (relative * highest).masked_fill(lost, 0)
    return rows.flatten(), owner[:, None].expand_as(rows).flatten(), scores.flatten()


def _windows(targets: Targets, strides: NDArray, image_size: int) -> NDArray[np.int64]:
    """The cells whose centres lie in each box, as (T, 4, levels): how many they are, how many
    across, the first one's row, and the level's side.

    At the finest level a box counts as at least two cells wide and tall, so it always has some.
    """
    sides = image_size // strides
    low, high = (corner[:, None] / strides[:, None] for corner in np.split(targets.boxes, 2, 1))
    centre = (low[:, 0] + high[:, 0]) / 2
    low[:, 0], high[:, 0] = np.minimum(low[:, 0], centre - 1), np.maximum(high[:, 0], centre + 1)
    first = np.floor(low + 0.5).clip(0, sides[:, None]).astype(np.int64)
    size = (np.ceil(high - 0.5).clip(max=sides[:, None]).astype(np.int64) - first).clip(min=0)
    starts = np.cumsum([0, *sides**2])
    row = targets.image[:, None] * starts[-1] + starts[:-1] + first[..., 1] * sides + first[..., 0]
    return np.stack(np.broadcast_arrays(size.prod(2), size[..., 0].clip(min=1), row, sides), 1)


def _chunks(counts: NDArray) -> Iterator[tuple[slice, int]]:
    """Runs of boxes with similar, ascending `counts` of cells, and a width that holds each run."""
    start = 0
    while start < len(counts):
        limit = 4 * max(int(counts[start]), CELLS_PER_BOX)
        end = min(int(counts.searchsorted(limit, "right")), start + max(PAIRS_AT_ONCE // limit, 1))
        yield slice(start, end), max(int(counts[end - 1]), CELLS_PER_BOX)
        start = end


def _rows(windows: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The rows (R, width) of the cells in R boxes' windows, and which of them are not padding."""
    counts, across, first, side = windows.unbind(1)
    ends = counts.cumsum(1)
    slots = torch.arange(width, device=windows.device).repeat(len(windows), 1)
    real = slots < ends[:, -1:]
    level = torch.searchsorted(ends, slots, right=True) * real
    before, across, first, side = (x.gather(1, level) for x in (ends - counts, across, first, side))
    place = (slots - before) * real
    return first + place // across * side + place % across, real


def _winners(rows: Tensor, iou: Tensor, real: Tensor, cells: int) -> Tensor:
    """Which claims (T, CELLS_PER_BOX) stand. A cell goes to the box that it overlaps most, but a
    box's first choice comes before the later choices of others, which protects small boxes."""
    strength = iou.clamp(min=0).float() + 2 * (torch.arange(CELLS_PER_BOX, device=iou.device) == 0)
    # Non-negative floats sort like their bits, and the low bits settle ties.
    claims = torch.arange(rows.numel(), device=rows.device).view_as(rows)
    keys = ((strength.view(torch.int32).long() << 32) + claims).masked_fill(~real, -1)
    strongest = keys.new_zeros(cells).scatter_reduce_(0, rows.flatten(), keys.flatten(), "amax")
    return keys == strongest[rows]
