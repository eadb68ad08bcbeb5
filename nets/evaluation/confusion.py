"""Which classes are taken for which."""

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.outcomes import NONE, Outcomes


def confusion_matrix(judged: Outcomes) -> NDArray[np.int64]:
    """Counts by [true class, predicted class], the last index being the background."""
    truth, counted = judged.truth, judged.counted
    background = len(truth.classes)
    actual = np.append(truth.labels, background)[judged.target]
    untaken = ~truth.crowd
    untaken[judged.target[judged.target != NONE]] = False
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (actual[counted], judged.detections.labels[counted]), 1)
    np.add.at(matrix[:, background], truth.labels[untaken], 1)
    return matrix
