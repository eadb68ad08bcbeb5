import shutil

import pytest

from orchestrator.records import Study, Trial, TrialFiles, Variant
from orchestrator.tracking.connection import connect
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
        return Study(variants=variants, trials=trials, **fields | changes)

    return make
