"""CPU time that MLflow costs a sweep, on SQLite, with made-up trials of 30 validated epochs."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nets.config import DetectorConfig
from nets.evaluation.names import METRICS
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study, Trial, Variant
from orchestrator.tracking.connection import connect
from orchestrator.tracking.registry import register_champion
from orchestrator.tracking.tracker import Tracker
from orchestrator.workspace import Workspace


@contextmanager
def timed(label: str, count: int = 1) -> Iterator[None]:
    start = time.process_time()
    yield
    print(f"{label}: {(time.process_time() - start) / count:.3f} s", flush=True)


def made_up_study(workspace: Workspace, count: int) -> Study:
    sections = DetectorConfig().model_dump(mode="json")
    settings = {f"{name}.{k}": v for name, keys in sections.items() for k, v in keys.items()}
    scores = dict.fromkeys(METRICS, 0.5)
    others = dict.fromkeys(["lr", "loss", "loss/box", "loss/class", "loss/object", "seconds"], 1.0)
    history = [{"epoch": epoch, **others, **scores} for epoch in range(1, 31)]
    trials = [
        Trial(
            identity=f"{seed:032x}",
            variant="only",
            seed=seed,
            status="finished",
            metrics=scores,
            history=history,
        )
        for seed in range(count)
    ]
    for trial in trials:
        files = TrialFiles.of(workspace, trial.identity)
        files.figures.mkdir(parents=True)
        for path in (files.weights, files.examples):
            path.write_bytes(bytes(100_000))
    return Study(
        name="benchmark",
        question="",
        command="",
        metric="map50_95",
        margin=None,
        seeds=count,
        baseline="only",
        factors={},
        variants=[Variant(name="only", levels={}, settings=settings, initialisation="", cost={})],
        trials=trials,
        dataset="simulated",
        dataset_digest="0" * 32,
        validation_digest="0" * 32,
        code_version="0",
    )


def measure(workspace: Workspace, count: int) -> None:
    study = made_up_study(workspace, count)
    with timed("Importing MLflow and creating the database"):
        connect(workspace)
    with timed("Each trial", count), Tracker(workspace, study):
        pass
    with timed("Repeating the finished sweep"), Tracker(workspace, study):
        pass

    from nets.models.base import ModelSpec
    from nets.models.build import build
    from nets.models.weights import save_model

    model = build(ModelSpec(config=DetectorConfig().model, classes=("ship",), image_size=640))
    save_model(model, TrialFiles.of(workspace, study.trials[0].identity).weights)
    from orchestrator.trainers.detector.package import save_package  # It imports MLflow.

    with timed("Registering YOLOv7"):
        print(register_champion(workspace, study, study.trials[0], save_package))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=15)
    with tempfile.TemporaryDirectory() as folder:
        measure(Workspace(Path(folder)), parser.parse_args().trials)
