"""Fitting a model's new blocks while the loaded ones stay as they are.

They learn to give the features that the starting model gives, as in FitNets (Romero et al., 2015),
which takes no labels. Only what has no features to copy learns from the detection loss.
"""

import math
from collections.abc import Iterable
from itertools import chain, product

import torch
from torch import Tensor

from nets.config import Precision
from nets.hardware import DTYPES, autocast
from nets.models.base import Criterion
from nets.models.starting import OUTPUT_LAYERS, Start
from nets.models.yolo import Yolo
from nets.samples import Targets

STEPS = 300
NEW_RATE, LOADED_RATE = 0.02, 0.002
"""Adam's rates for the new tensors of a changed block, and for those that it was able to load."""


def adapt(
    start: Start,
    batches: Iterable[tuple[Tensor, Targets]],
    criterion: Criterion,
    precision: Precision,
    steps: int = STEPS,
) -> None:
    """Fit `start.to_fit` in place. `batches` has `steps` members, on the model's device."""
    model, teacher = start.model, start.teacher
    assert isinstance(model, Yolo)
    device = next(model.parameters()).device
    precision = "fp32" if precision == "fp16" else precision  # It would need a gradient scaler.
    prefixes = tuple(f"{name}." for name in start.to_fit)
    fitted = {
        n: p for n, p in model.named_parameters() if n.startswith(prefixes) and p.requires_grad
    }
    if not fitted:
        return
    groups = [
        {"params": [p for n, p in fitted.items() if (n in start.report.fresh) == new], "lr": rate}
        for new, rate in ((True, NEW_RATE), (False, LOADED_RATE))
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _share(step / steps))
    places = _counterparts(model, teacher) if teacher else {}
    labelled = not places or any(name.startswith(OUTPUT_LAYERS) for name in start.to_fit)
    model.eval()  # The loaded batch norms keep their statistics.
    for name in start.to_fit:
        model.get_submodule(name).train()
    for images, targets in batches:
        images = images.to(DTYPES[precision], memory_format=torch.channels_last)
        with autocast(device, precision):
            features = model.features(images, places)
            terms = list(criterion(model.logits(features), targets).values()) if labelled else []
            if teacher and places:
                with torch.no_grad():
                    wanted = teacher.to(device).features(images, places.values())
                errors = [_error(features[ours], wanted[theirs]) for ours, theirs in places.items()]
                terms.append(torch.stack(errors).mean())
        torch.stack(terms).sum().backward(inputs=list(fitted.values()))
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)  # They may be views of a trainer's flat gradient.
        schedule.step()
    model.train()
    if teacher:
        teacher.cpu()


def _counterparts(model: Yolo, teacher: Yolo) -> dict[str, str]:
    """The teacher's place for each of the model's that has one of the same shape.

    What the heads read corresponds whatever its name, since a model file may end in new layers.
    """
    pairs = chain(
        ((place, place) for place in model.graph.nodes),
        product(model.graph.outputs, teacher.graph.outputs),
    )
    return {a: b for a, b in pairs if model.shapes[a] == teacher.shapes.get(b)}


def _share(progress: float) -> float:
    """A short warm-up, then a cosine to zero, during which the running statistics settle."""
    return min(20 * progress + 0.05, 1) * (1 + math.cos(math.pi * progress)) / 2


def _error(found: Tensor, wanted: Tensor) -> Tensor:
    """The squared error as a share of the features' variance, over the area that both cover."""
    height, width = map(min, found.shape[2:], wanted.shape[2:])
    found, wanted = (each[..., :height, :width].float() for each in (found, wanted))
    return (found - wanted).square().mean() / (wanted.var() + 1e-6)
