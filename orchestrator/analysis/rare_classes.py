"""Whether a few rare classes are behind the noise of a mean over classes."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, variance

import numpy as np

from nets.samples import Truth
from orchestrator.study.record import Study
from orchestrator.words import listing

FEW_BOXES = 30
"""With fewer, finding one more box moves a class's recall by over three points."""


def rare_class_notes(study: Study, validation: Truth) -> Iterator[str]:
    """A note if the rare classes vary more than the others, and hold most of the variance."""
    counts = np.bincount(validation.labels[~validation.crowd], minlength=len(validation.classes))
    boxes = dict(zip(validation.classes, counts.tolist(), strict=True))
    noise = {name: _variance(study, f"class/{name}/{study.metric}") for name in boxes}
    present = sorted((name for name in boxes if boxes[name]), key=lambda name: -noise[name])
    rare = [name for name in present if boxes[name] < FEW_BOXES and noise[name]]
    share = sum(noise[name] for name in rare) / (sum(noise.values()) or 1)
    if rare and share > 0.5 and len(rare) < share * len(present):
        names = listing((f"{name} ({boxes[name]})" for name in rare), 8)
        yield (
            f"Classes with few validation boxes hold {share:.0%} of the classes' variance between "
            f"seeds, yet each counts fully in {study.declared(study.metric).label}: {names}. "
            "Label more of them, merge them into other classes, or validate on every image with "
            "data.folds."
        )


def _variance(study: Study, key: str) -> float:
    """Between the trials of one variant, averaged over the variants. 0 if it is unknown."""
    scores = defaultdict(list)
    for trial in study.trials:
        if (trial.stage, trial.status) == ("compare", "finished") and key in trial.metrics:
            scores[trial.variant].append(trial.metrics[key])
    return fmean([variance(each) for each in scores.values() if len(each) > 1] or [0])
