"""Write a folded model, with its NMS, as an ONNX file."""

import argparse
from pathlib import Path

from nets.errors import InputError
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.files import atomic
from orchestrator.cli import command_parser, run
from orchestrator.predict import fraction


def _side(text: str) -> int:
    if not text.isdecimal() or not 32 <= int(text) <= 8192 or int(text) % 32:
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of 32 from 32 to 8192")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("export", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a weights file, or a URI such as models:/NAME@champion")
    add("--out", required=True, type=Path, metavar="FILE.onnx", help="the file to write")
    add("--confidence", type=fraction, help="lowest score to keep (default: as in predict)")
    add("--no-nms", action="store_true", help="output every candidate box and its class scores")
    add(
        "--size",
        type=_side,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="fix the input at one image of this size (default: any batch and size)",
    )
    return parser


def main(argv: list[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    out = args.out.expanduser()
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"--out {out}: give the name of a file that ends in .onnx.")

    from orchestrator.tracking.registry import resolve_model

    weights = resolve_model(args.workspace, args.model)

    from orchestrator.inference.onnx_graph import to_onnx
    from orchestrator.trainers.detector.stored import open_stored

    loaded = open_stored(args.model, weights)
    choices = (args.confidence, loaded.confidence, DEFAULT_CONFIDENCE)
    confidence = next(each for each in choices if each is not None)
    try:
        with atomic(out) as partial, partial.open("wb") as file:
            graph = to_onnx(loaded.model, confidence, size=args.size, nms=not args.no_nms)
            file.write(graph.SerializeToString())
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}. Choose another place.") from None
    outputs = ", ".join(output.name for output in graph.graph.output)
    print(f"Wrote {out}. Input: images, RGB from 0 to 1. Outputs: {outputs}.")


if __name__ == "__main__":
    run(main)
