"""How much each difference would move on another validation set of the same size."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from xxhash import xxh3_128_hexdigest

from nets.evaluation.matches import Matches
from nets.files import atomic
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.intervals import ALPHA
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Trial
from orchestrator.workspace import Workspace

RESAMPLES = 200
MOST_VARIANTS = 8
MOST_SEEDS = 5


def image_uncertainty(findings: Findings, workspace: Workspace) -> dict[str, float]:
    """Half-widths of 95% intervals for the leading variants' differences from the baseline.

    Every trial is scored on the same resamples, so what an image does to both models cancels.
    Variants whose trials' matches are not in the workspace are left out.
    """
    metric = findings.study.metric
    widths = {}
    for standing in findings.leaders(MOST_VARIANTS)[1:]:
        own_side, base_side = standing.sides(metric)
        baseline = {trial.seed: trial for trial in base_side.finished}
        pairs = [
            (trial, baseline[trial.seed])
            for trial in own_side.finished
            if trial.seed in baseline
            and all(
                TrialFiles.of(workspace, t.identity).matches.is_file()
                for t in (trial, baseline[trial.seed])
            )
        ]
        differences = [
            _resampled(own, metric, workspace) - _resampled(base, metric, workspace)
            for own, base in pairs[:MOST_SEEDS]
        ]
        if differences:
            means = np.mean(differences, 0)
            if np.isfinite(means).sum() > 1:
                widths[standing.name] = float(ndtri(1 - ALPHA / 2) * np.nanstd(means, ddof=1))
    return widths


def _resampled(trial: Trial, metric: str, workspace: Workspace) -> NDArray:
    """Cached, since a finished trial never changes and reports are written again and again."""
    source = TrialFiles.of(workspace, trial.identity).matches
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
