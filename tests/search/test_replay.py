import pytest

from benchmarks.replay import HERE, Replay, read_csv, read_study, write_csv
from nets.errors import InputError
from orchestrator.study.record import Study, Trial
from orchestrator.study.schema import SearchSection
from orchestrator.trainers import read_plan


@pytest.fixture(scope="module")
def replay():
    plan = read_plan(HERE / "curves.yaml")
    curves = read_csv(HERE / "curves.csv")
    assert list(curves) == list(plan.grid())
    return Replay(plan, curves)


@pytest.mark.parametrize("workers", [1, 8])
def test_the_whole_grid_has_no_regret_and_costs_every_epoch(replay, workers):
    outcome = replay.search(SearchSection(trials=48, halving=False), workers)
    assert (outcome.regret, outcome.epochs) == (0, 48 * 27)


def test_the_default_search_spends_under_a_third_of_the_grid(replay):
    epochs = [replay.search(SearchSection(trials=48, seed=seed), 1).epochs for seed in range(5)]
    assert sum(epochs) / len(epochs) < replay.grid_epochs / 3


def test_a_study_file_gives_its_finished_curves(tmp_path):
    history = [{"epoch": 1, "map50": 0.25}, {"epoch": 2, "map50": 0.5}]
    trials = [
        Trial(identity="a", variant="a,b", seed=0, status="finished", history=history),
        Trial(identity="b", variant="c", seed=0, status="pending", history=history[:1]),
    ]
    texts = ("name", "question", "command", "baseline", "dataset", "code_version")
    study = Study(
        **dict.fromkeys((*texts, "dataset_digest", "validation_digest"), ""),
        metric="map50",
        margin=None,
        seeds=1,
        factors={},
        variants=[],
        trials=trials,
    )
    (path := tmp_path / "study.json").write_text(study.model_dump_json())
    write_csv(read_study(path), tmp_path / "curves.csv")
    assert read_csv(tmp_path / "curves.csv") == {"a,b": [0.25, 0.5]}
    del trials[0].history[0]["map50"]
    path.write_text(study.model_dump_json())
    with pytest.raises(InputError, match="validate_every"):
        read_study(path)
