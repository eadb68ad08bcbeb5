"""Write a folded model, with its NMS, as an ONNX file."""

import argparse

from nets.errors import InputError
from nets.files import atomic
from orchestrator.cli import command_parser, file_errors, number, run, user_path
from orchestrator.inference.model import MODEL_HELP, fraction, threshold


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("export", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--out", required=True, type=user_path, metavar="FILE.onnx", help="the file to write")
    add("--confidence", type=fraction, help="lowest score to keep (default: as in predict)")
    add("--no-nms", action="store_true", help="output every candidate box and its class scores")
    side = number(int, lambda n: n in range(32, 8193, 32), "a multiple of 32 from 32 to 8192")
    add(
        "--size",
        type=side,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="fix the input at one image of this size (default: any batch and size)",
    )
    return parser


def main(argv: list[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    out = args.out
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"--out {out}: give the name of a file that ends in .onnx.")

    from orchestrator.tracking.registry import resolve_model
    from orchestrator.trainers.stored import trainer_of

    weights = resolve_model(args.workspace, args.model)
    if (trainer := trainer_of(weights)) != "detector":
        raise InputError(
            f"{args.model} was made by the trainer '{trainer}', and only its own tools can export "
            f"it. Its weights are in {weights.parent}."
        )

    from orchestrator.inference.onnx_graph import to_onnx
    from orchestrator.trainers.detector.stored import load_stored

    loaded = load_stored(args.model, weights)
    confidence = threshold(loaded.confidence, args.confidence)
    with (
        file_errors("Choose another place.", f"--out {out}"),
        atomic(out) as partial,
        partial.open("wb") as file,
    ):
        graph = to_onnx(loaded.model, confidence, size=args.size, nms=not args.no_nms)
        file.write(graph.SerializeToString())
    outputs = ", ".join(output.name for output in graph.graph.output)
    print(f"Wrote {out}. Input: images, RGB from 0 to 1. Outputs: {outputs}.")


if __name__ == "__main__":
    run(main)
