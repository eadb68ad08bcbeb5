import contextlib
import json
import shutil
from functools import partial

import numpy as np
import PIL.Image
import pytest
import requests

from orchestrator.analysis.findings import champion
from orchestrator.reporting.digest import digest, reason
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Study, Trial, Variant
from orchestrator.tracking.connection import connect
from orchestrator.tracking.registry import register_champion
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.detector.metrics import METRICS
from orchestrator.trainers.detector.package import save_package
from orchestrator.workspace import Workspace


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No server of the developer's, and a current folder that must stay empty."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("MLFLOW_REGISTRY_URI", raising=False)
    current = tmp_path / "current"
    current.mkdir()
    monkeypatch.chdir(current)
    yield
    assert not list(current.iterdir())


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("empty"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        connect(workspace)
    return workspace.mlflow_database


@pytest.fixture
def workspace(tmp_path, empty_database):
    workspace = Workspace(tmp_path / "runs")
    workspace.root.mkdir()
    shutil.copy(empty_database, workspace.mlflow_database)
    return workspace


@pytest.fixture
def client(workspace):
    return connect(workspace)


@pytest.fixture
def make_study(workspace):
    """A study of finished trials, from each variant's scores by seed."""

    def make(scores, name="placement", epochs=3, **changes):
        variants = [
            Variant(
                name=level,
                levels={"attention": level},
                settings={"train.epochs": epochs, "model.attention": [{"kind": level}]},
                initialisation="from scratch",
                cost={"parameters": 1000, "gflops": 0.5},
            )
            for level in scores
        ]
        trials = [
            Trial(
                identity=f"{level}{seed}",
                variant=level,
                seed=seed,
                status="finished",
                metrics={"map50_95": score},
                history=[
                    {"epoch": n, "loss": 1 / n, "seconds": 2, "map50_95": score * (n / epochs)}
                    for n in range(1, epochs + 1)
                ],
                seconds=2 * epochs,
            )
            for level, values in scores.items()
            for seed, score in enumerate(values)
        ]
        for trial in trials:
            files = TrialFiles.of(workspace, trial.identity)
            files.figures.mkdir(parents=True, exist_ok=True)
            files.examples.write_text(f"figure of {trial.identity}")
            if not files.weights.exists():
                files.weights.write_text(f"weights of {trial.identity}")
        fields = {
            "name": name,
            "question": "Where does attention help?",
            "command": "sweep placement.yaml",
            "metric": "map50_95",
            "margin": None,
            "seeds": 2,
            "baseline": variants[0].name,
            "factors": {"attention": list(scores)},
            "dataset": "simulated",
            "dataset_digest": "d" * 32,
            "validation_digest": "e" * 32,
            "code_version": "0.1.0",
        }
        declared = {"trainer": "detector", "registers": True, "metrics": METRICS}
        return Study(variants=variants, trials=trials, **declared | fields | changes)

    return make


@pytest.fixture
def sweep(workspace, make_study, weights):
    """Ends a sweep with these scores. Returns the study and the registry's sentence."""

    def run(scores, weights=weights, **changes):
        study = make_study(scores, **changes)
        for trial in study.trials:
            shutil.copy(weights, TrialFiles.of(workspace, trial.identity).weights)
        with Tracker(workspace, study, answer=digest) as tracker:
            tracker.flush()
            study.save(workspace)
            best = champion(study)
            why = reason(study, best.identity)
            return study, register_champion(workspace, study, best, save_package, why)

    return run


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """A wide image and a tall one, which are padded differently."""
    folder = tmp_path_factory.mktemp("images")
    generator = np.random.default_rng(0)
    for name, size in {"wide": (200, 70), "tall": (90, 120)}.items():
        blocks = generator.integers(0, 256, (6, 6, 3), np.uint8)
        PIL.Image.fromarray(blocks).resize(size, PIL.Image.BICUBIC).save(folder / f"{name}.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def make_weights(tmp_path_factory):
    """An untrained model's file, scaled so that its scores vary with the image."""
    import torch

    from nets.config import ModelConfig
    from nets.models.base import ModelSpec
    from nets.models.build import build
    from nets.models.weights import save_model

    def make(**settings):
        config = ModelConfig(**{"arch": "yolov7-tiny", "width": 0.125} | settings)
        model = build(ModelSpec(config=config, classes=("ship", "pier (old)"), image_size=128))
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            noise = torch.rand(8, 3, 8, 8, generator=torch.Generator().manual_seed(0))
            model.train()(torch.nn.functional.interpolate(noise, size=128, mode="bilinear"))
        path = tmp_path_factory.mktemp("model") / "weights.safetensors"
        save_model(model, path, confidence=0.01)
        return path

    return make


@pytest.fixture(scope="session")
def weights(make_weights):
    return make_weights(attention=[{"kind": "simam", "at": 64}])


@pytest.fixture
def predicted(tmp_path, images):
    """The `predict` command's rows of x1, y1, x2, y2, score and label, for each of `images`."""
    from orchestrator import predict

    def run(model, *options):
        out = tmp_path / "predicted.json"
        predict.main([str(model), *map(str, images), "--out", str(out), *map(str, options)])
        rows = {image.stem: [] for image in images}
        for box in json.loads(out.read_text()):
            x, y, width, height = box["bbox"]
            rows[box["image_id"]].append(
                [x, y, x + width, y + height, box["score"], box["category_id"]]
            )
        return [np.array(each) for each in rows.values()]

    return run


@pytest.fixture
def start(running):
    """Runs a server's command until it answers on `port`, and stops it after the test."""
    with contextlib.ExitStack() as stack:

        def run(command, port, **options):
            health = partial(requests.get, f"http://127.0.0.1:{port}/health", timeout=120)
            return stack.enter_context(running(command, health, **options))

        yield run


@pytest.fixture
def port(free_ports):
    return free_ports(1)[0]
