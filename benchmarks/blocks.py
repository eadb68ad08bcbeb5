"""Time a training step with each built-in module, against the unedited YOLOv7-tiny and its GFLOPs.

Prints a Markdown table. A step is the forward pass, the loss, the backward pass and the update, on
one thread. It is timed in the process's CPU time, in turns with the unedited model, so that other
work on the machine slows both alike. The time given is the median of the turns' ratios.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.trial import prepare
from nets.models.cost import count
from nets.models.registry import BLOCK, DOWNSAMPLER, FUSION, UPSAMPLER
from orchestrator.study.layers import assignments, resolve
from orchestrator.trainers.detector.settings import DetectorSettings

NECK = "[neck.mid4, neck.p3, neck.p4, neck.p5]"
PLACES = {"sppf": "neck.spp"}
EDITS = {
    **{
        f"block {kind}": f"model.blocks=[{{kind: {kind}, at: {PLACES.get(kind, NECK)}}}]"
        for kind in BLOCK.kinds
    },
    **{
        f"{key} {kind}": f"model.{key}={kind}"
        for key, role in (("downsample", DOWNSAMPLER), ("upsample", UPSAMPLER), ("fusion", FUSION))
        for kind in role.kinds
    },
    "activation SiLU": "model.activation=SiLU",
    "activation Mish": "model.activation=Mish",
    "levels p2 to p5": "model.levels=[p2, p3, p4, p5]",
}
BASE = [
    *("model.arch=yolov7-tiny", "train.image_size=640", "train.batch=4"),
    *("data.simulated.train=8", "data.simulated.val=2", "data.simulated.test=0"),
]


def timer(keys: list[str], cache: Path) -> tuple[Callable[[], float], dict[str, float]]:
    """What takes one step and returns its seconds, and the model's costs."""
    settings = resolve(DetectorSettings, [assignments(DetectorSettings, keys, None)])
    trainer, _ = prepare(settings, cache, seed=0)
    images, targets = trainer.augmented(np.arange(trainer.micro_batch), 0, 0)

    def step() -> float:
        start = time.process_time()
        trainer.accumulate(images, targets)
        trainer.step(trainer.schedule.at(0, 1), len(images))
        return time.process_time() - start

    step()  # The first one allocates memory and chooses kernels.
    return step, count(trainer.model.spec)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the edits whose name has one of these")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    if torch.cuda.is_available():
        parser.error("this times a CPU. Set CUDA_VISIBLE_DEVICES to an empty text.")
    torch.set_num_threads(1)
    names = [name for name in EDITS if any(word in name for word in args.words or [""])]
    with tempfile.TemporaryDirectory() as cache:
        unedited, base = timer([*BASE, *args.set], Path(cache))
        seconds = []
        print("| Edit | Parameters | GFLOPs | Step time | Time / GFLOPs |\n|---|--:|--:|--:|--:|")
        for name in names:
            edited, costs = timer([*BASE, *args.set, EDITS[name]], Path(cache))
            turns = [(unedited(), edited()) for _ in range(args.turns)]
            seconds += [before for before, _ in turns]
            slower = statistics.median(after / before for before, after in turns)
            size, work = (costs[key] / base[key] for key in ("parameters", "gflops"))
            cells = " | ".join(f"{each:.2f}" for each in (size, work, slower, slower / work))
            print(f"| {name} | {cells} |", flush=True)
    print(
        f"\nUnedited: {base['parameters']:,} parameters, {base['gflops']:.1f} GFLOPs, "
        f"{statistics.median(seconds or [unedited()]):.2f} s a step."
    )


if __name__ == "__main__":
    main()
