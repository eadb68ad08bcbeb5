"""ConSinGAN on one image beside a peer: time per source, reconstruction error and diversity.

In --peer, {image} is the source, already at its training size, and {out} an empty folder. The peer
must train with the same settings, then leave reconstruction.png and sample-*.png in that folder.
Both sides learn the three colour channels and no mask, and both are timed as whole commands.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import PIL.Image
import torch

from benchmarks.measure import filled, measure, module, show, show_ratio
from gan.config import GanConfig
from gan.pyramid import stage_sizes
from gan.quality import diversity
from gan.training import SingleImageGan, side_by_side
from nets.hardware import DTYPES, best_precision, default_device, keep_freed_memory
from nets.images import fit, read_image

SAMPLES = 25


def load(path: Path) -> torch.Tensor:
    return torch.from_numpy(read_image(path)).permute(2, 0, 1) / 127.5 - 1


def save(image: torch.Tensor, path: Path) -> None:
    pixels = ((image.float() + 1) * 127.5).round().byte().permute(1, 2, 0)
    PIL.Image.fromarray(pixels.cpu().numpy()).save(path)


def train(args: argparse.Namespace) -> None:
    keep_freed_memory()
    device = default_device()
    dtype = DTYPES["bf16" if best_precision(device) == "bf16" else "fp32"]
    config = GanConfig(stages=args.stages, iterations=args.iterations, size=args.size)

    def job(seed: int) -> Iterator[object]:
        gan = SingleImageGan(load(args.image), config, seed, device, dtype)
        for _ in range(config.stages):
            yield from gan.train_stage()
        (folder := args.train_into / str(seed)).mkdir()
        save(gan.reconstruction()[0], folder / "reconstruction.png")
        for index in range(SAMPLES):
            save(gan.sample(1, index)[0], folder / f"sample-{index}.png")

    side_by_side(map(job, range(args.sources)), args.sources, device)


def quality(source: torch.Tensor, folders: list[Path]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {"reconstruction_error": [], "diversity": []}
    for folder in folders:
        error = (load(folder / "reconstruction.png") - source).square().mean().sqrt()
        samples = torch.stack([load(path) for path in folder.glob("sample-*.png")])
        found["reconstruction_error"].append(float(error))
        found["diversity"].append(diversity(source[None], samples))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--image", type=Path, required=True)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--stages", type=int, default=4)
    parser.add_argument("--iterations", type=int, default=300)
    parser.add_argument("--threads", type=int, default=1, help="for each side")
    parser.add_argument("--sources", type=int, default=1, help="seeds that we train side by side")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--train-into", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train_into:
        train(args)
        return
    with tempfile.TemporaryDirectory() as scratch:
        image, ours, theirs = (Path(scratch, name) for name in ("source.png", "ours", "peer"))
        ours.mkdir()
        theirs.mkdir()
        pixels = fit(read_image(args.image), args.size)
        # A short side under the first stage's is enlarged for training.
        height, width = stage_sizes(pixels.shape[:2], GanConfig(size=args.size))[-1]
        PIL.Image.fromarray(pixels).resize((width, height)).save(image)
        options = [f"--{name}={getattr(args, name)}" for name in ("size", "stages", "iterations")]
        options += [f"--image={image}", f"--train-into={ours}", f"--sources={args.sources}"]
        run = measure(module("benchmarks.gan", *options), args.threads)
        each = {"wall_s": run.wall_s / args.sources, "cpu_s": run.cpu_s / args.sources}
        show("ours, per source", each | quality(load(image), sorted(ours.iterdir())))
        if args.peer:
            run = measure(filled(args.peer, image=image, out=theirs), args.threads)
            peer = show("peer", run.figures() | quality(load(image), [theirs]))
            show_ratio("ours", each, peer)


if __name__ == "__main__":
    main()
