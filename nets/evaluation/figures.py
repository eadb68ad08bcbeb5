"""A trial's pictures: precision-recall curves, a confusion matrix and drawn predictions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nets.evaluation.confusion import confusion_matrix
from nets.evaluation.curves import RECALLS
from nets.evaluation.detections import Detections
from nets.evaluation.examples import examples
from nets.evaluation.matches import View
from nets.evaluation.metrics import Scores
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.evaluation.outcomes import outcomes
from nets.files import atomic
from nets.samples import Samples

_DASHES = ("-", "--", ":", "-.")
_MAX_CLASSES_WITH_SHARES = 8
_MAX_NAMED_CURVES = 10
_MAX_CONFUSED_CLASSES = 12
_MAX_NAME = 18


def draw_figures(samples: Samples, detections: Detections, scores: Scores, folder: Path) -> None:
    """Write `pr_curves.png`, `confusion.png` and `predictions.jpg`. Safe on any thread."""
    confidence = scores.metrics.get("confidence", DEFAULT_CONFIDENCE)
    judged = outcomes(samples.truth, detections[detections.scores >= confidence])
    classes = samples.truth.classes
    names = [name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…" for name in classes]
    figures = {
        "pr_curves.png": _pr_curves(scores, names),
        "confusion.png": _confusion(confusion_matrix(judged), names, confidence),
    }
    for name, figure in figures.items():
        with atomic(folder / name) as partial:
            figure.savefig(partial, pil_kwargs={"compress_level": 1})
    with atomic(folder / "predictions.jpg") as partial:
        examples(samples, judged, confidence).save(partial, quality=80)


def _axes(
    size: tuple[float, float], frame: tuple[float, float, float, float]
) -> tuple[Figure, Axes]:
    # A fixed frame and a fixed title position spare Matplotlib from measuring every label twice.
    figure = Figure(figsize=size, dpi=100)
    return figure, figure.add_axes(frame)


def _pr_curves(scores: Scores, names: Sequence[str]) -> Figure:
    matches = scores.matches
    curves = {
        label: precision[0, 0]
        for label, precision in matches.precision_curves(View.ALL, matches.once)
    }
    figure, axes = _axes((7.5, 4.5), (0.09, 0.12, 0.56, 0.8))
    lines, captions = [], list[str]()
    for label, curve in curves.items():
        if len(curves) <= _MAX_NAMED_CURVES:
            lines += axes.plot(RECALLS, curve, linestyle=_DASHES[len(captions) % len(_DASHES)])
            captions.append(f"{names[label]}: {100 * curve.mean():.1f}")
        else:
            axes.plot(RECALLS, curve, color="silver", linewidth=0.6)
    if len(curves) > 1:
        lines += axes.plot(RECALLS, np.mean([*curves.values()], 0), color="black", linewidth=2.5)
        captions.append(f"all classes: {100 * scores.metrics['map50']:.1f}")
    if lines:
        legend = figure.legend(lines, captions, loc=(0.67, 0.12), title="AP50 (%)", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    axes.set_title("Precision and recall at IoU 0.5, COCO protocol", y=1)
    axes.grid(alpha=0.3)
    return figure


def _confusion(matrix: NDArray, names: Sequence[str], confidence: float) -> Figure:
    if len(names) > _MAX_CONFUSED_CLASSES + 1:
        common = np.sort(np.argsort(-matrix[:-1].sum(1), kind="stable")[:_MAX_CONFUSED_CLASSES])
        group = np.full(len(matrix), len(common))
        group[common], group[-1] = np.arange(len(common)), len(common) + 1
        merge = np.eye(len(common) + 2, dtype=np.int64)[group]
        matrix = merge.T @ matrix @ merge
        names = [*(names[label] for label in common), "other classes"]

    figure, axes = _axes((7, 6.5), (0.28, 0.23, 0.68, 0.68))
    # The shade follows the count. Its square root keeps a few errors visible beside many hits.
    shades = np.sqrt(matrix / max(matrix.max(), 1))
    edges = np.arange(len(names) + 2) - 0.5
    axes.pcolormesh(edges, edges, shades, cmap="Blues", vmin=0, vmax=1)
    axes.axhline(edges[-2], color="grey", linewidth=0.8)
    axes.axvline(edges[-2], color="grey", linewidth=0.8)
    axes.invert_yaxis()
    with_shares = len(names) <= _MAX_CLASSES_WITH_SHARES
    for row, column in np.argwhere(matrix):
        text = str(count := matrix[row, column])
        if with_shares and row < len(names):
            text += f"\n{count / matrix[row].sum():.1%}"
        colour = "white" if shades[row, column] > 0.55 else "black"
        size = "medium" if with_shares else "x-small"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=size)
    ticks, across = range(len(names) + 1), [*names, "nothing (missed)"]
    axes.set_xticks(
        ticks, across, rotation=40, ha="right", rotation_mode="anchor", parse_math=False
    )
    axes.set_yticks(ticks, [*names, "nothing (false box)"], parse_math=False)
    axes.set(xlabel="Detected as", ylabel="Labelled as")
    shares = ",\nand their share of the class's labels" if with_shares else ""
    axes.set_title(f"Boxes at confidence {confidence:.3f} and IoU 0.5{shares}", y=1)
    return figure
