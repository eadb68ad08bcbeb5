"""How much each difference would move on another validation set of the same size."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from xxhash import xxh3_128_hexdigest

from nets.evaluation.matches import Matches
from nets.files import atomic
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.intervals import ALPHA
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import optional
from orchestrator.workspace import Workspace

RESAMPLES = 200
MOST_VARIANTS = 8
MOST_SEEDS = 5


def image_uncertainty(findings: Findings, workspace: Workspace) -> dict[str, float]:
    """Half-widths of 95% intervals for the leading variants' differences from the baseline.

    Every trial is scored on the same resamples, so what an image does to both models cancels.
    Variants whose trials' matches are not in the workspace are left out.
    """
    widths = {}
    with optional("The intervals over validation images", findings.study.notes):
        for standing in findings.leaders(MOST_VARIANTS)[1:]:
            means = _mean_differences(standing, findings.study.metric, workspace)
            if np.isfinite(means).sum() > 1:
                widths[standing.name] = float(ndtri(1 - ALPHA / 2) * np.nanstd(means, ddof=1))
    return widths


def _mean_differences(standing: Standing, metric: str, workspace: Workspace) -> NDArray:
    """On each resample, over the first seeds whose matches both sides have. Empty without any."""
    own, base = (
        {trial.seed: TrialFiles.of(workspace, trial.identity).matches for trial in side.finished}
        for side in standing.sides(metric)
    )
    seeds = [seed for seed in own if seed in base and own[seed].is_file() and base[seed].is_file()]
    differences = [
        _resampled(own[seed], metric, workspace) - _resampled(base[seed], metric, workspace)
        for seed in seeds[:MOST_SEEDS]
    ]
    return np.mean(differences, 0) if differences else np.array([])


def _resampled(source: Path, metric: str, workspace: Workspace) -> NDArray:
    """Cached, since a finished trial never changes and reports are written again and again."""
    cache = (
        workspace.root / "resamples" / f"v1-{xxh3_128_hexdigest(source.read_bytes())}-{metric}.npy"
    )
    if not cache.is_file():
        matches = Matches.load(source)
        # RandomState's stream is frozen, so cached resamples stay paired across NumPy releases.
        chances = np.full(matches.images, 1 / matches.images)
        counts = np.random.RandomState(0).multinomial(matches.images, chances, RESAMPLES)
        with atomic(cache) as path:
            np.save(path, matches.resampled(metric, counts))
    return np.load(cache)
