"""Score a model on a dataset, or on a split or slice of one."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from orchestrator.cli import command_parser, file_errors, run, user_path
from orchestrator.inference.model import add_model_arguments, open_model, threshold
from orchestrator.study.arguments import add_set_argument, data_options

_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "map50": "mAP50",
    "map50_95": "mAP50:95",
}
_LINES = {
    "COCO protocol": {
        "map75": "mAP75",
        "map_small": "small",
        "map_medium": "medium",
        "map_large": "large",
    },
    "YOLOv7 protocol": {"yolov7_map50": "mAP50", "yolov7_map50_95": "mAP50:95"},
}


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("evaluate", __doc__)
    add_model_arguments(parser)
    add = parser.add_argument
    add(
        "--data",
        metavar="PATH",
        help="a dataset's folder, data.yaml or label file (default: simulated scenes)",
    )
    add("--split", metavar="NAME", help="train, val, test or all (default: val)")
    add("--slice", type=Path, metavar="FILE", help="score only the split's images listed here")
    add(
        "--classes",
        default="{}",
        metavar="MAP",
        help="the dataset's class names to the model's, as in '{People: person, Dog: null}'; "
        "equal names match anyway",
    )
    add_set_argument(parser)
    add(
        "--figures", type=user_path, metavar="DIR", help="write curves, confusion and examples here"
    )
    add("--json", action="store_true", help="print the scores as JSON")
    return parser


def _print_result(result: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    metrics = result["metrics"]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Class", overflow="fold")
    for heading in ("Boxes", *_COLUMNS.values()):
        table.add_column(heading, justify="right", no_wrap=True)
    rows = [("all", metrics | {"boxes": result["boxes"]})]
    if len(result["per_class"]) > 1:
        rows += result["per_class"].items()
    for name, values in rows:
        table.add_row(name, str(values["boxes"]), *(f"{values[key]:.4f}" for key in _COLUMNS))

    within = f", slice {result['slice']}" if result["slice"] else ""
    print(f"{result['data']}, split {result['split']}{within}. Images: {result['images']}.")
    Console(markup=False, emoji=False).print(table)
    for protocol, names in _LINES.items():
        values = [f"{name} {metrics[key]:.4f}" for key, name in names.items() if key in metrics]
        print(f"{protocol}: {', '.join(values)}")
    tuned = ""
    if "confidence" in metrics:
        tuned = f" Precision, recall and F1 are at confidence {metrics['confidence']:.3f}."
    print(f"The table's mAP is COCO's.{tuned}")


def main(argv: list[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    options = data_options(args.data, args.set)

    import numpy as np

    from nets.evaluation.metrics import score
    from orchestrator.datasets.store import open_part
    from orchestrator.inference.subject import as_trained, choose_split, parse_class_map
    from orchestrator.tracking.registry import resolve_model

    cache, mapping = args.workspace.datasets, parse_class_map(args.classes)
    weights = resolve_model(args.workspace, args.model)
    loaded = open_model(weights, args)
    subject = choose_split(as_trained(options, loaded.format), args.split, cache, loaded.seen)
    if not loaded.seen:
        subject.check_by_record(options, weights, args.workspace, asked=bool(args.split))
    if args.slice:
        subject.keep_listed(args.slice.expanduser())
    if loaded.seen:
        subject.keep_unseen(loaded.seen)
    subject.use_classes(loaded.classes, mapping)
    notes = [*subject.notes, *loaded.scoring_notes(subject.part.truth)]
    for note in notes:
        print(note, file=sys.stderr)

    truth, detections = subject.part.truth, loaded.detect_for_scoring(subject.part, cache)
    # Only a validation split may choose its own threshold.
    tuning = subject.split == "val" and not args.slice
    scores = score(truth, detections, None if tuning else threshold(loaded.confidence))
    boxes = np.bincount(truth.labels[~truth.crowd]).tolist()
    result = {
        "model": args.model,
        "data": options.path or "simulated",
        "split": subject.split,
        "slice": args.slice and str(args.slice),
        "images": len(subject.part),
        "boxes": sum(boxes),
        "metrics": scores.metrics,
        "per_class": {
            name: {"boxes": boxes[truth.classes.index(name)], **values}
            for name, values in scores.per_class.items()
        },
        "notes": notes,
    }
    if args.json:
        print(json.dumps(result, indent=2))
    else:
        _print_result(result)

    if args.figures:
        from nets.evaluation.figures import draw_figures

        samples = open_part(subject.part, loaded.image_size, cache, progress=True)
        with file_errors("Change it.", f"--figures {args.figures}"):
            draw_figures(samples, detections, scores, args.figures)


if __name__ == "__main__":
    run(main)
