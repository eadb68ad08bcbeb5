"""Each way in which Ultralytics' own training makes a comparison unfair, watched from inside it."""

import json
import os
import subprocess
from copy import deepcopy
from pathlib import Path

import pytest

from orchestrator.datasets.export import export_splits
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.release import ROOT
from orchestrator.trainers.ultralytics.client import PROGRAM
from orchestrator.yamlfile import read_yaml

pytestmark = pytest.mark.slow
PLAIN, EDITED = (read_yaml(ROOT / f"examples/ultralytics/{n}.yaml") for n in ("plain", "attention"))
INSERTED = 6


def listed(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def seen(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    options = DataOptions.model_validate({"simulated": {"train": 8, "val": 2, "test": 0}})
    dataset = load_dataset(options, folder / "cache")
    export_splits({"train": dataset.train, "val": dataset.val}, data := folder / "data")
    (home := folder / "home").mkdir()

    def trial(definition=PLAIN, arguments=(), **changes):
        return {
            **{
                split: sorted(map(str, data.glob(f"images/{split}/*")))
                for split in ("train", "val")
            },
            "definition": definition | {"nc": 80},
            "arguments": {"epochs": 2, "batch": 4, "imgsz": 64, "nbs": 4, **dict(arguments)},
            **{"classes": ["ship", "no"], "weights": None, "seed": 0, "gpu": False, "threads": 1},
            **{"confidence": 0.001, "limit": 300, **changes},
        }

    finer = deepcopy(PLAIN)  # A level at stride 4 comes first among the head's branches.
    finer["head"][-1:] = [[1, 1, "Conv", [64, 1]], [[10, 9, 5], 1, "Detect", ["nc"]]]
    start, steady = str(folder / "runs/plain/last.pt"), {"warmup_epochs": 0, "lrf": 1.0}
    trials = {
        "plain": trial(),
        "again": trial(),
        "other seed": trial(seed=1),
        "edited": trial(EDITED, draws=True),
        "fine-tuned": trial(EDITED, weights=start),
        "finer": trial(finer, weights=start),
        "automatic": trial(arguments=steady),
        "given rate": trial(arguments=steady | {"lr0": 0.0123}),
        "too large": trial(too_large=True),
        "diverging": trial(arguments=steady | {"optimizer": "SGD", "lr0": 1.0, "box": 1e38}),
    }
    (folder / "trials.json").write_text(json.dumps(trials))
    (folder / "runs").mkdir()
    variables = {
        k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "YOLO_", "PYTEST_"))
    }
    variables |= {"HOME": str(home), "MPLCONFIGDIR": str(folder / "matplotlib")}
    before = listed(data)
    probe = [
        python,
        Path(__file__).with_name("probe.py"),
        PROGRAM,
        "../trials.json",
        folder / "runs",
    ]
    subprocess.run(probe, cwd=home, env=variables, check=True)
    found = json.loads((folder / "runs/seen.json").read_bytes())
    return found | {"data changed": listed(data) != before, "home": list(listed(home))}


def test_one_seed_gives_one_run(seen):
    assert seen["plain"] == seen["again"] and seen["plain"]["kept"] and not seen["plain"]["error"]


def test_the_seed_reaches_the_weights_and_the_batches(seen):
    first, second = seen["plain"], seen["other seed"]
    assert not set(first["batches"]) & set(second["batches"])
    assert set(first["layers"]) & set(second["layers"]) == {0}  # That of layers without weights.


def test_variants_see_the_same_batches_whatever_their_models_draw(seen):
    assert seen["edited"]["batches"] == seen["plain"]["batches"] == seen["fine-tuned"]["batches"]
    assert len(set(seen["plain"]["batches"])) == 4


def test_shared_layers_start_equal_after_an_inserted_one(seen):
    layers = seen["edited"]["layers"]
    assert layers[:INSERTED] + layers[INSERTED + 1 :] == seen["plain"]["layers"]


def test_starting_weights_follow_their_layers_to_new_indices(seen):
    layers, trained = seen["fine-tuned"]["layers"], seen["plain"]["kept"]
    assert layers[:INSERTED] + layers[INSERTED + 1 :] == trained != seen["plain"]["layers"]
    assert layers[INSERTED] == seen["edited"]["layers"][INSERTED]


def test_starting_weights_follow_the_heads_branches_to_new_levels(seen):
    assert seen["finer"]["branches"][1:] == seen["plain"]["kept_branches"]


def test_the_dataset_decides_the_number_of_classes(seen):
    assert seen["plain"]["classes"] == 2


def test_the_given_rate_is_used_with_the_optimiser_that_is_chosen_anyway(seen):
    assert seen["given rate"]["rates"] == pytest.approx([0.0123] * 4)
    assert seen["given rate"]["optimiser"] == seen["automatic"]["optimiser"]
    assert max(seen["automatic"]["rates"]) < 0.01


def test_a_batch_that_does_not_fit_fails_and_is_not_lowered(seen):
    assert seen["too large"]["error"].startswith("OutOfMemoryError")
    assert len(seen["too large"]["batches"]) == 1


def test_each_epoch_is_reported_once(seen):
    assert seen["plain"]["epochs"] == 2


def test_a_diverged_run_stops_and_keeps_no_weights(seen):
    assert not seen["diverging"]["error"] and "kept" not in seen["diverging"]


def test_nothing_is_fetched_or_written_to_the_dataset_or_the_users_settings(seen):
    assert not seen["connections"]
    assert not seen["data changed"] and not seen["home"]


def test_its_own_loggers_stay_off(seen):
    assert not {"mlflow", "ray", "wandb", "clearml", "comet_ml"} & set(seen["imports"])
