"""How like their source the samples are, and how unlike each other (Shaham et al., ICCV 2019)."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor

LAYERS = {"Conv2d_2b_3x3": 0, "Conv2d_4a_3x3": 1}
"""Before Inception-v3's first pooling, with 64 channels, and before its second, with 192."""
SMALLEST_SIDE = 24
"""Below it, the deeper layer has too few positions for a covariance."""
_STEM = ("Conv2d_1a_3x3", "Conv2d_2a_3x3", "Conv2d_2b_3x3", "Conv2d_3b_1x1", "Conv2d_4a_3x3")
_IMAGENET_STEM = "c802d3d283bf7fd3"


def imagenet_stem(weights: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
    """The first layers of torchvision's ImageNet Inception-v3. None for any other weights."""
    names = sorted(name for name in weights if name.startswith(_STEM) and "tracked" not in name)
    content = b"".join(weights[name].float().numpy().tobytes() for name in names)
    if hashlib.sha256(content).hexdigest()[:16] != _IMAGENET_STEM:
        return None
    return {name: weights[name] for name in names}


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between the Gaussians fitted to two sets of features, each (N, D)."""
    first, second = first.double().cpu(), second.double().cpu()
    one, other = first.T.cov(), second.T.cov()
    values, vectors = torch.linalg.eigh(one)
    root = vectors * values.clamp(min=0).sqrt() @ vectors.T
    # This product is symmetric and has the eigenvalues of `one @ other`.
    shared = torch.linalg.eigvalsh(root @ other @ root).clamp(min=0).sqrt().sum()
    means = (first.mean(0) - second.mean(0)).square().sum()
    return float(means + one.trace() + other.trace() - 2 * shared)


@torch.no_grad()
def sifid(source: Tensor, samples: Tensor, stem: Mapping[str, Tensor], layer: str) -> float:
    """The mean over `samples` (B, 3, H, W) against `source` (1, 3, H, W), all in [−1, 1]."""
    import timm  # Slow to import, and every sweep imports this module.

    with torch.device("meta"):
        network = timm.create_model("inception_v3", features_only=True, out_indices=[LAYERS[layer]])
    network.to_empty(device=source.device).eval().load_state_dict(stem, strict=False)

    def features(image: Tensor) -> Tensor:
        return network(image[None])[0][0].flatten(1).T

    real = features(source[0])
    return sum(frechet_distance(real, features(sample)) for sample in samples) / len(samples)


def diversity(source: Tensor, samples: Tensor) -> float:
    """Each pixel's standard deviation over the samples, averaged, over that within the source.

    It is 0 for a generator that repeats one image, such as its source.
    """
    return float(samples.mean(1).std(0).mean() / source.mean(1).std().clamp(min=1e-6))
