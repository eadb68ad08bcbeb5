import json
import signal
import time

import numpy as np
import optuna
import PIL.Image
import pytest

pytestmark = pytest.mark.slow

SMALL = """
quick: {model.width: 0.125, train.image_size: 64, train.epochs: 4, train.batch: 4,
        train.micro_batch: 4, train.precision: fp32, train.validate_every: 3}
settings: {resources.threads: 1, data.path: squares, data.split_seed: 4}
"""
GRID = """
name: grid
seeds: 1
factors:
  attention:
    none: {}
    own: {model.attention: [{kind: "gates:Gate", at: head.p3}]}
    timm: {model.attention: [{kind: "timm:gc", at: 76}]}
    library: {model.attention: [{kind: "torch.nn:PReLU", at: 76}]}
"""
SEARCH = """
name: search
seeds: 2
search:
  trials: 4
  grace_epochs: 1
  finalists: 1
  space: {train.lr: {low: 0.001, high: 0.02, log: true}}
"""
GENERATED = """
name: generated
seeds: 1
factors: {images: {real: {synthetic.images: 0}, more: {synthetic.images: 4}}}
"""
GANS = {"gan.stages": 3, "gan.iterations": 24, "gan.taper": 0.0, "gan.size": 24}
GANS |= {"gan.coarsest": 14, "gan.filters": 8, "gan.weight_std": 0.2, "gan.critic_steps": 1}
GANS |= {"synthetic.sources": 2, "synthetic.labels": "mask", "synthetic.inception": "null"}
GATE = "import torch\nclass Gate(torch.nn.Identity):\n    def forward(self, x): return x * 2\n"


@pytest.fixture
def project(new_project):
    project, rng = new_project(), np.random.default_rng(0)
    (data := project.folder / "squares").mkdir()
    for index in range(40):
        image, (x, y) = rng.integers(0, 120, (48, 48), np.uint8), rng.integers(0, 18, 2)
        image[y : y + 30, x : x + 30] += 130
        PIL.Image.fromarray(image).save(data / f"{index}-scene.png")
        box = " ".join(str(value / 48) for value in (x + 15, y + 15, 30, 30))
        (data / f"{index}-scene.txt").write_text(f"0 {box}\n")
    (project.folder / "gates.py").write_text(GATE)
    for name, text in {"grid": GRID, "search": SEARCH, "generated": GENERATED}.items():
        (project.folder / f"{name}.yaml").write_text(SMALL + text)
    return project


@pytest.mark.engine
def test_trials_and_models_are_reused_with_their_own_code(project):
    def boxes(model, **options):
        project.run("predict", model, "squares", "--out=o.json", "--confidence=0.02", **options)
        return json.loads((project.folder / "o.json").read_text())

    model, register = "models:/grid-quick@own", ["register", "grid-quick", "--variant"]
    project.run("sweep", "grid.yaml", "--quick", old=True)
    project.run(*register, "own", "--alias=own", old=True)
    before, weights, found = project.stored(), project.weights(), boxes(model, old=True)
    scores = [trial["metrics"]["map50"] for trial in project.study("grid-quick")["trials"]]

    project.run("sweep", "grid.yaml", "--quick", "--set=train.validate_every=1")
    trials = project.study("grid-quick")["trials"]
    assert (project.stored(), project.weights()) == (before, weights)
    assert [trial["metrics"]["map50"] for trial in trials] == scores
    assert all("views/map50" in trial["metrics"] for trial in trials)
    (baseline, *_) = (trial["metrics"] for trial in trials)
    assert baseline["test/confidence"] == baseline["confidence"]

    (project.folder / "gates.py").write_text(GATE.replace("2", "-9"))
    assert found and boxes(model) == found == boxes(project.trials / trials[1]["identity"])
    assert "data.split_seed" in project.run("evaluate", model, "--data=squares", code=2)
    project.run("evaluate", model, "--data=squares", "--split=test", code=2)
    project.run("evaluate", model, "--data=squares", "--set=data.split_seed=4")
    project.run("sweep", "grid.yaml", "--quick")
    assert len(project.stored()) == len(before) + 1


def test_a_half_finished_sweep_continues_to_the_same_weights(project, new_project):
    command = ["sweep", "generated.yaml", "--quick", "--set=train.epochs=80"]
    command += [f"--set={key}={value}" for key, value in GANS.items()]
    process = project.start(*command, old=True)
    while len(list(project.trials.glob("*/checkpoint.safetensors"))) < 2:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=120)
    before, gans = project.stored(), project.weights()
    assert len(gans) >= 2 and list(project.trials.glob("*/checkpoint.safetensors"))

    project.run(*command)
    after = project.stored()
    assert gans.items() <= project.weights().items() and len(after) == 4
    assert all(after[name][: len(epochs)] == epochs for name, epochs in before.items())
    continued = [trial["metrics"] for trial in project.study("generated-quick")["trials"]]
    project.run(*command, "--workspace=undisturbed", old=True)
    study = json.loads((project.folder / "undisturbed/studies/generated-quick.json").read_text())
    for metrics, trial in zip(continued, study["trials"], strict=True):
        assert metrics["map50_95"] == trial["metrics"]["map50_95"]


def test_a_search_is_extended(project):
    project.run("sweep", "search.yaml", "--quick", old=True)
    before, trials = project.stored(), project.study("search-quick")["trials"]
    project.run("sweep", "search.yaml", "--quick")
    assert project.stored() == before
    assert len(optuna.get_all_study_names(f"sqlite:///{project.folder}/runs/optuna.db")) == 1
    again = project.study("search-quick")["trials"]
    assert [(t["identity"], t["status"]) for t in again] == [
        (t["identity"], t["status"]) for t in trials
    ]
    project.run("sweep", "search.yaml", "--quick", "--trials=5")
    assert before.items() < project.stored().items()
