"""Core-seconds to a peer's mAP50:95, on the same splits and by the same evaluator.

The peer's command trains on `{data}`, a YOLO `data.yaml`, with `{seed}`. It leaves its predictions
on the validation split in `{out}/predictions.json`, as a `command` trainer does. Then our trial
runs from scratch with more and more epochs, until its mean over the seeds is at least the peer's.
Each side has one thread, and its time is that of its whole process.
"""

import json
import math
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.measure import EPOCH, filled, measure, module, parser_for, sets, show
from nets.evaluation.metrics import score
from orchestrator.datasets.export import exported_stems
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.parts import Dataset
from orchestrator.study.layers import assignments, resolve
from orchestrator.trainers.detector.settings import DetectorSettings
from orchestrator.trainers.programs.predictions import exported, read_predictions, splits

GROWTH = 1.25


def peer_run(command: str, dataset: Dataset, data: Path, seed: int, out: Path) -> dict:
    if not (kept := out / "figures.json").exists():
        out.mkdir(parents=True, exist_ok=True)
        run = measure(filled(command, data=data, seed=seed, out=out), threads=1)
        stems = exported_stems(splits(dataset))["val"]
        found = read_predictions(out / "predictions.json", stems, dataset.classes)
        reached = score(dataset.val.truth, found).metrics["map50_95"]
        kept.write_text(json.dumps(run.figures() | {"map50_95": reached}))
    return json.loads(kept.read_bytes())


def our_run(keys: list[str], data: Path, seed: int, epochs: int) -> dict:
    # The splits are already free of leaks, and the peer does not look for any either.
    own = [f"train.epochs={epochs}", f"train.validate_every={epochs}", "data.duplicates=keep"]
    options = "--data", data, "--seed", seed, *sets([*keys, *own])
    run = measure(module("benchmarks.trial", *options), threads=1)
    return run.figures() | {"map50_95": float(run.matching(EPOCH)[-1][0])}


def over_seeds(side: str, runs: list[dict]) -> dict:
    means = {name: fmean(run[name] for run in runs) for name in runs[0]}
    return show(side, means | {"each": [run["map50_95"] for run in runs]})


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--peer", metavar="COMMAND", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=8, help="of our first run; 0 for none")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep and reuse the peer's runs")
    args = parser.parse_args()
    of_data = [key for key in args.set if key.startswith("data.")]
    keys, seeds = [key for key in args.set if key not in of_data], range(args.seeds)
    options = resolve(DetectorSettings, [assignments(DetectorSettings, of_data, args.data)]).data
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.keep or Path(temporary)).resolve()
        dataset = load_dataset(options, folder)
        data = exported(dataset, folder)
        runs = [peer_run(args.peer, dataset, data, seed, folder / f"peer-{seed}") for seed in seeds]
        peer, epochs = over_seeds("peer", runs), args.epochs
        while epochs:
            runs = [our_run(keys, data, seed, epochs) for seed in seeds]
            ours = over_seeds(f"here, {epochs} epochs", runs)
            if ours["map50_95"] >= peer["map50_95"]:
                show("peer / here", {"cpu_s": peer["cpu_s"] / ours["cpu_s"]})
                return
            if ours["cpu_s"] > peer["cpu_s"]:
                raise SystemExit("No ratio: the peer's score was not reached in the peer's time.")
            epochs = math.ceil(GROWTH * epochs)


if __name__ == "__main__":
    main()
