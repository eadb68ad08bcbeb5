"""Find objects in images, and write them as COCO results."""

import argparse

from nets.evaluation.names import DEFAULT_CONFIDENCE
from orchestrator.cli import command_parser, run, user_path
from orchestrator.inference.model import add_model_arguments, fraction, open_model, threshold


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("predict", __doc__)
    add_model_arguments(parser)
    add = parser.add_argument
    add("images", nargs="+", type=user_path, metavar="IMAGES", help="files, or folders to search")
    add("--out", required=True, type=user_path, metavar="FILE.json", help="where the results go")
    add(
        "--confidence",
        type=fraction,
        help=f"lowest score to keep (default: the model's best-F1 threshold, else "
        f"{DEFAULT_CONFIDENCE}); use 0.001 to compute mAP from the results",
    )
    add("--draw", type=user_path, metavar="DIR", help="also write each image with its boxes drawn")
    add(
        "--labels", type=user_path, metavar="DIR", help="also write a YOLO text file for each image"
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace existing files under --draw and --labels, or an --out that holds other data",
    )
    return parser


def main(argv: list[str] | None = None) -> None:
    args = _parser().parse_intermixed_args(argv)

    from rich.console import Console
    from rich.progress import track

    from orchestrator.inference.files import Outputs, find_images
    from orchestrator.tracking.registry import resolve_model

    images = find_images(args.images)
    outputs = Outputs(results=args.out, drawn=args.draw, labels=args.labels)
    weights = resolve_model(args.workspace, args.model)
    outputs.check(images, weights, overwrite=args.overwrite)

    model = open_model(weights, args)
    confidence = threshold(model.confidence, args.confidence)
    console = Console(stderr=True)
    results = track(
        model.detect(images, confidence),
        "Predicting",
        total=len(images),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    classes = model.classes
    boxes = outputs.write(zip(images, results, strict=True), classes)
    print(f"Wrote {args.out}. Images: {len(images)}. Boxes at {confidence:.3f} or more: {boxes}.")
    print("category_id:", ", ".join(f"{index} {name}" for index, name in enumerate(classes)))


if __name__ == "__main__":
    run(main)
