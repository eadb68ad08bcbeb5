"""Score a model on a dataset, or on a split or slice of one."""

import argparse
import json
import sys
from pathlib import Path

from nets.errors import InputError
from orchestrator.cli import command_parser, run
from orchestrator.inference.model import add_model_arguments, open_model
from orchestrator.study.arguments import add_set_argument, data_options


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
    add("--figures", type=Path, metavar="DIR", help="write curves, confusion and examples here")
    add("--json", action="store_true", help="print the scores as JSON")
    return parser


def main(argv: list[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    options = data_options(args.data, args.set)

    import numpy as np
    from rich.console import Console

    from nets.evaluation.caps import caps_notes
    from nets.evaluation.metrics import score
    from nets.evaluation.names import DEFAULT_CONFIDENCE
    from orchestrator.datasets.store import open_part
    from orchestrator.inference.records import checked_by_record
    from orchestrator.inference.subject import (
        choose_split,
        in_classes,
        parse_class_map,
        sliced,
        unseen,
    )
    from orchestrator.inference.table import print_result
    from orchestrator.tracking.registry import resolve_model

    cache, mapping = args.workspace.datasets, parse_class_map(args.classes)
    weights = resolve_model(args.workspace, args.model)
    predictor, loaded = open_model(weights, args)
    subject = choose_split(options, args.split, cache, loaded.seen)
    if not loaded.seen:
        subject = checked_by_record(
            subject, options, weights, args.workspace, asked=bool(args.split)
        )
    if args.slice:
        subject = sliced(subject, args.slice.expanduser())
    if loaded.seen:
        subject = unseen(subject, loaded.seen)
    subject = in_classes(subject, predictor.spec.classes, mapping)
    notes = [*subject.notes, *caps_notes(subject.part.truth, "this set", predictor.spec)]
    for note in notes:
        print(note, file=sys.stderr)

    samples = open_part(subject.part, predictor.spec.image_size, cache, progress=True)
    truth = samples.truth
    detections = predictor.detect_for_scoring(samples)
    # Only a validation split may choose its own threshold.
    stored = DEFAULT_CONFIDENCE if loaded.confidence is None else loaded.confidence
    scores = score(truth, detections, None if subject.split == "val" and not args.slice else stored)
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
        print_result(result, Console())

    if args.figures:
        from nets.evaluation.figures import draw_figures

        try:
            draw_figures(samples, detections, scores, args.figures.expanduser())
        except OSError as error:
            raise InputError(f"--figures {args.figures}: {error.strerror}. Change it.") from None


if __name__ == "__main__":
    run(main)
