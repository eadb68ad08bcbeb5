"""SimOTA (Ge et al. 2021) as YOLOv7 uses it, for a whole batch at once."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from nets.losses.boxes import Pair
from nets.losses.contenders import contenders
from nets.spatial import ranges, run_starts

BEST_OVERLAPS = 10
PAIRS_AT_ONCE = 1 << 22
"""Bounds memory when every pair is compared, since they grow with the square of the box count."""
CROWDED = 1024
"""From this many candidates in an image, a CPU is faster if it leaves out the distant pairs."""
MOST_OVERLAPPING = 0.15
"""Unless more than this share of the pairs overlap."""
_NARROWEST = 64 * BEST_OVERLAPS
"""From this width `topk` reads a row in order and keeps the best so far. Leaving out entries that
never were among those then changes nothing, not even its choice between equal costs."""

Table = tuple[Tensor, Tensor, Tensor, Tensor]
"""Targets (R, 1) and, in rows (R, W), their candidates, IoUs and costs. Padding costs infinity."""


@torch.no_grad()
def assign(
    logits: Tensor, boxes: Tensor, wanted: Tensor, labels: Tensor, spans: Tensor, widest: int
) -> tuple[Tensor, Tensor]:
    """Give each of N candidates to at most one of T targets.

    `logits` (N, 5 + classes) and `boxes` (N, 4) are the candidates' predictions, ordered by image.
    `wanted` (T, 4) and `labels` (T,) are the targets. `spans` (T, 2) is the start and count of the
    candidates in each target's image, and `widest` the largest count.

    Returns each candidate's target, and whether it is a positive at all.
    """
    count, device = len(boxes), boxes.device
    # Cross-entropy against a one-hot label: every class as a negative, then one corrected.
    log_score = ((logsigmoid(logits[:, 5:]) + logsigmoid(logits[:, 4:5])) / 2).clamp(max=-1e-7)
    as_negative = -torch.log(-torch.expm1(log_score))
    class_cost = as_negative.sum(1, keepdim=True) - as_negative - log_score

    claims = torch.zeros(count, dtype=torch.int64, device=device)
    claimant = torch.zeros_like(claims)
    cheapest = torch.full_like(claims, torch.iinfo(torch.int64).max)
    # Choosing pairs by the predictions would make the host wait for a GPU.
    if device.type == "cpu" and widest >= CROWDED and _mostly_apart(class_cost, boxes, wanted):
        tables = _near_pairs(class_cost, boxes.detach(), wanted, labels, spans, cheapest)
    else:
        tables = _all_pairs(class_cost, boxes, wanted, labels, spans, widest, cheapest)
    best = min(BEST_OVERLAPS, widest)
    slots = torch.arange(best, device=device)
    for target, candidate, iou, cost in tables:
        quota = iou.topk(best).values.sum(1, keepdim=True).floor().clamp(min=1)
        picked = candidate.gather(1, cost.topk(best, largest=False).indices).flatten()
        taken = (slots < quota.minimum(spans[target, 1])).long()
        claims.index_add_(0, picked, taken.flatten())
        claimant.index_add_(0, picked, (taken * target).flatten())
    return torch.where(claims > 1, cheapest & 0xFFFFFFFF, claimant), claims > 0


def _mostly_apart(class_cost: Tensor, boxes: Tensor, wanted: Tensor) -> bool:
    """Whether few pairs overlap, judged by mean sizes. False for a diverged model."""
    reach = sum((each[:, 2:] - each[:, :2]).mean(0) for each in (boxes, wanted))
    share = (reach / (wanted[:, 2:].amax(0) - wanted[:, :2].amin(0))).prod()
    return bool(share < MOST_OVERLAPPING and class_cost.sum().isfinite())


def _cost(class_cost: Tensor, iou: Tensor) -> Tensor:
    return (class_cost - 3 * torch.log(iou + 1e-8)).clamp(min=0)


def _offer(cheapest: Tensor, candidate: Tensor, target: Tensor, cost: Tensor) -> None:
    """Keep in `cheapest` (N,) each candidate's lowest cost, with its target in the low 32 bits."""
    # Non-negative floats sort like their bits, so one minimum finds cost and target together.
    keys = (cost.view(torch.int32).long() << 32) + target
    cheapest.scatter_reduce_(0, candidate.flatten(), keys.flatten(), "amin")


def _all_pairs(
    class_cost: Tensor,
    boxes: Tensor,
    wanted: Tensor,
    labels: Tensor,
    spans: Tensor,
    widest: int,
    cheapest: Tensor,
) -> Iterator[Table]:
    """Each target against every candidate of its image. Offers all of them to `cheapest`."""
    slots = torch.arange(widest, device=boxes.device)
    chunk = max(PAIRS_AT_ONCE // widest, 1)
    for first in range(0, len(wanted), chunk):
        last = min(first + chunk, len(wanted))
        target = torch.arange(first, last, device=boxes.device)[:, None]
        start, length = spans[first:last].split(1, dim=1)
        padding = slots >= length
        candidate = (start + slots).clamp(max=len(boxes) - 1)
        iou = Pair(wanted[first:last, None], boxes[candidate]).iou.masked_fill(padding, 0)
        cost = _cost(class_cost[candidate, labels[first:last, None]], iou)
        cost = cost.masked_fill(padding, torch.inf)
        _offer(cheapest, candidate, target, cost)
        yield target, candidate, iou, cost


def _near_pairs(
    class_cost: Tensor,
    boxes: Tensor,
    wanted: Tensor,
    labels: Tensor,
    spans: Tensor,
    cheapest: Tensor,
) -> Iterator[Table]:
    """`_all_pairs` without the pairs that cannot change the result."""
    distant = _cost(class_cost, class_cost.new_zeros(1))
    # Of an image's targets of one class, the first wins any candidate that overlaps none.
    kinds = np.column_stack([spans.numpy(), labels.numpy()])
    kinds, firsts = np.unique(kinds, axis=0, return_index=True)
    kind, candidate = map(torch.from_numpy, ranges(kinds[:, 0], kinds[:, 1]))
    target = torch.from_numpy(firsts)[kind]
    _offer(cheapest, candidate, target, distant[candidate, labels[target]])

    arrays = (each.numpy() for each in (boxes, wanted, labels, spans, distant))
    for pairs in contenders(*arrays, best=BEST_OVERLAPS):
        target, candidate = map(torch.from_numpy, pairs)
        iou = Pair(wanted.index_select(0, target), boxes.index_select(0, candidate)).iou
        cost = _cost(class_cost[candidate, labels[target]], iou)
        _offer(cheapest, candidate, target, cost)
        yield from _in_rows(target, candidate, iou, cost)


def _in_rows(target: Tensor, candidate: Tensor, iou: Tensor, cost: Tensor) -> Iterator[Table]:
    """Tables from pairs sorted by target. Long rows go apart, so they do not widen the others."""
    starts = run_starts(target.numpy())
    lengths = np.diff(starts, append=len(target))
    widths = _NARROWEST << np.ceil(np.log2(lengths / _NARROWEST)).clip(min=0).astype(int)
    for width in np.unique(widths).tolist():
        first, length = starts[widths == width], lengths[widths == width]
        row, pair = ranges(first, length)
        place = torch.from_numpy(row * width + pair - first[row])
        candidates, ious, costs = (
            values.new_full((len(first), width), padding).put_(place, values[pair])
            for values, padding in ((candidate, 0), (iou, 0), (cost, torch.inf))
        )
        yield target[first, None], candidates, ious, costs
