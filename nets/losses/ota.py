"""SimOTA (Ge et al. 2021) as YOLOv7 uses it, for a whole batch at once."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from nets.losses.boxes import Pair

BEST_OVERLAPS = 10
PAIRS_AT_ONCE = 1 << 22
"""Bounds memory on crowded images, where pairs grow with the square of the box count."""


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
    slots = torch.arange(widest, device=device)
    best = min(BEST_OVERLAPS, widest)
    chunk = max(PAIRS_AT_ONCE // widest, 1)
    for first in range(0, len(wanted), chunk):
        last = min(first + chunk, len(wanted))
        target = torch.arange(first, last, device=device)[:, None]
        start, length = spans[first:last].split(1, dim=1)
        padding = slots >= length
        candidate = (start + slots).clamp(max=count - 1)

        iou = Pair(wanted[first:last, None], boxes[candidate]).iou.masked_fill(padding, 0)
        cost = class_cost[candidate, labels[first:last, None]] - 3 * torch.log(iou + 1e-8)
        cost = cost.clamp(min=0).masked_fill(padding, torch.inf)
        quota = iou.topk(best).values.sum(1, keepdim=True).floor().clamp(min=1).minimum(length)
        picked = candidate.gather(1, cost.topk(best, largest=False).indices).flatten()
        taken = (slots[:best] < quota).long()
        claims.index_add_(0, picked, taken.flatten())
        claimant.index_add_(0, picked, (taken * target).flatten())

        # Non-negative floats sort like their bits, so one minimum finds cost and target together.
        keys = (cost.view(torch.int32).long() << 32) + target
        cheapest.scatter_reduce_(0, candidate.flatten(), keys.flatten(), "amin")
    return torch.where(claims > 1, cheapest & 0xFFFFFFFF, claimant), claims > 0
