"""The loss on scores: binary cross-entropy, with focal loss and label smoothing as options."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from nets.config import LossConfig
from nets.errors import InputError


def score_loss(
    logits: Tensor, wanted: Tensor, config: LossConfig, weights: Tensor | None = None
) -> Tensor:
    """The weighted sum over all scores, whose targets lie between 0 and 1.

    Focal loss (Lin et al., 2017) multiplies each term by (1 − pₜ)^γ. That is |target − p|^γ here,
    which is the same for targets of 0 and 1, and extends it to the others (Li et al., 2020).
    """
    if not config.focal_gamma and config.focal_alpha is None:
        return cross_entropy(logits, wanted, weights, reduction="sum")
    terms = cross_entropy(logits, wanted, weights, reduction="none")
    if config.focal_gamma:
        # With γ below 1, the slope at zero would be infinite.
        terms = terms * (wanted - logits.sigmoid()).abs().clamp(min=1e-12) ** config.focal_gamma
    if (alpha := config.focal_alpha) is not None:
        terms = terms * (alpha * wanted + (1 - alpha) * (1 - wanted))
    return terms.sum()


def class_targets(labels: Tensor, classes: int, config: LossConfig) -> Tensor:
    """(N, classes) for N labels. Smoothing (Szegedy et al., 2016) treats each score as a choice
    between two, so the targets are 1 − ε / 2 and ε / 2."""
    one_hot = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
    smoothing = config.label_smoothing
    return one_hot * (1 - smoothing) + smoothing / 2 if smoothing else one_hot


def check_smoothing(config: LossConfig, classes: int) -> None:
    if config.label_smoothing and classes == 1:
        raise InputError(
            "loss.label_smoothing: the dataset has one class, so there are no class labels to "
            "smooth. Remove it."
        )
