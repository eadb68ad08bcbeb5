"""The probe of ConSinGAN."""

import torch

from gan.config import GanConfig
from gan.training import SingleImageGan
from orchestrator.trainers.behaviour.fingerprints import Fingerprint, fixed, summary, tensors

TOLERANCE = 2e-3
"""Adam's first steps follow the gradient's sign, so they amplify rounding."""
CONFIG = GanConfig.model_validate(
    {"stages": 3, "iterations": 3, "taper": 0.0, "lr": 1e-4, "lr_scale": 0.5, "concurrent": 2}
    | {"size": 20, "coarsest": 13, "filters": 8, "weight_std": 0.1, "noise": 0.3}
    | {"critic_steps": 2, "reconstruction": 5.0}
)


def consingan() -> Fingerprint:
    """A few iterations of each stage of a small GAN."""
    source = fixed("source", 3, 22, 24).tanh().float()
    gan = SingleImageGan(source, CONFIG, 0, torch.device("cpu"), torch.float32)
    start = {name: tensor.clone() for name, tensor in tensors(gan.networks).items()}
    rows = [row for _ in range(CONFIG.stages) for row in gan.train_stage() if row]
    end = tensors(gan.networks)
    # The critic's level drifts by rounding alone, and only its differences count.
    losses = rows[0].keys() - {"loss/adversarial"}
    return {
        "samples": summary([gan.sample(2)], TOLERANCE),
        "steps": summary((end[name] - tensor for name, tensor in start.items()), 20 * TOLERANCE),
    } | {key: summary([[row[key] for row in rows]], TOLERANCE) for key in sorted(losses)}
