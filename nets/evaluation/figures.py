"""A trial's pictures: precision-recall curves, a confusion matrix and drawn predictions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image as Pillow

from nets.evaluation.confusion import confusion_matrix
from nets.evaluation.curves import RECALLS
from nets.evaluation.detections import Detections
from nets.evaluation.drawing import draw_boxes, sheet, titled
from nets.evaluation.matches import View
from nets.evaluation.metrics import Scores
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.files import atomic
from nets.images import fit
from nets.samples import Image, Samples

_EXAMPLES = 6
_EXAMPLE_SIDE = 384
_MAX_DRAWN = 40
_MAX_NAMED_CURVES = 10
_MAX_CONFUSED_CLASSES = 12
_MAX_NAME = 18


def draw_figures(samples: Samples, detections: Detections, scores: Scores, folder: Path) -> None:
    """Write `pr_curves.png`, `confusion.png` and `predictions.jpg`. Safe on any thread."""
    confidence = scores.metrics.get("confidence", DEFAULT_CONFIDENCE)
    confident = detections[detections.scores >= confidence]
    classes = samples.truth.classes
    names = [name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…" for name in classes]
    figures = {
        "pr_curves.png": _pr_curves(scores, names),
        "confusion.png": _confusion(confusion_matrix(samples.truth, confident), names, confidence),
    }
    for name, figure in figures.items():
        with atomic(folder / name) as partial:
            figure.savefig(partial, pil_kwargs={"compress_level": 1})
    with atomic(folder / "predictions.jpg") as partial:
        Pillow.fromarray(_examples(samples, confident, confidence)).save(partial, quality=88)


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
    lines, captions = [], []
    for label, curve in curves.items():
        if len(curves) <= _MAX_NAMED_CURVES:
            lines += axes.plot(RECALLS, curve)
            captions.append(f"{names[label]}: {curve.mean():.3f}")
        else:
            axes.plot(RECALLS, curve, color="silver", linewidth=0.6)
    if len(curves) > 1:
        lines += axes.plot(RECALLS, np.mean([*curves.values()], 0), color="black", linewidth=2.5)
        captions.append(f"all classes: {scores.metrics['map50']:.3f}")
    if lines:
        legend = figure.legend(lines, captions, loc=(0.67, 0.12), title="AP50", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    axes.set_title("Precision and recall at IoU 0.5, COCO protocol", y=1)
    axes.grid(alpha=0.3)
    return figure


def _confusion(matrix: NDArray, names: Sequence[str], confidence: float) -> Figure:
    names = [*names, "background"]
    if len(names) > _MAX_CONFUSED_CLASSES + 2:
        common = np.sort(np.argsort(-matrix[:-1].sum(1), kind="stable")[:_MAX_CONFUSED_CLASSES])
        group = np.full(len(names), len(common))
        group[common], group[-1] = np.arange(len(common)), len(common) + 1
        merge = np.eye(len(common) + 2, dtype=np.int64)[group]
        matrix = merge.T @ matrix @ merge
        names = [*(names[label] for label in common), "other classes", "background"]

    figure, axes = _axes((7, 6.5), (0.27, 0.24, 0.7, 0.7))
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    edges = np.arange(len(names) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour)
    ticks = range(len(names))
    axes.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(ticks, names, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="Labelled")
    axes.set_title(f"Boxes at confidence {confidence:.3f} and IoU 0.5", y=1)
    return figure


def _examples(samples: Samples, detections: Detections, confidence: float) -> Image:
    """Labels beside predictions, on images that depend on the labels alone."""
    truth = samples.truth
    pool = np.unique(truth.image) if len(truth.image) else np.arange(len(truth.names))
    spread = np.linspace(0, len(pool) - 1, min(len(pool), _EXAMPLES)).astype(int)
    tiles = []
    for index in pool[spread].tolist():
        image = fit(samples.images[index], _EXAMPLE_SIDE)
        zoom = np.tile(image.shape[1::-1] / truth.sizes[index], 2)
        own = (truth.image == index) & ~truth.crowd
        found = detections[detections.image == index]
        shown = found[np.argsort(-found.scores, kind="stable")[:_MAX_DRAWN]]
        limit = f", best {len(shown)} drawn" if len(shown) < len(found) else ""
        labelled = draw_boxes(image, truth.boxes[own] * zoom, truth.labels[own], truth.classes)
        predicted = draw_boxes(image, shown.boxes * zoom, shown.labels, truth.classes, shown.scores)
        tiles += [
            titled(labelled, f"Labelled: {own.sum()} in {truth.names[index]}"),
            titled(predicted, f"Predicted: {len(found)} at {confidence:.3f} or more{limit}"),
        ]
    return sheet(tiles, columns=4)
