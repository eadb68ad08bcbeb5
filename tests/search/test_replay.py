import pytest

from benchmarks.replay import HERE, FinalPruning, read_csv, read_grid, read_study, replay, write_csv
from nets.errors import InputError
from orchestrator.study.record import Study, Trial
from orchestrator.study.schema import SearchSection


@pytest.fixture(scope="module")
def grid():
    return read_grid(HERE / "curves.yaml", [])


@pytest.mark.parametrize("workers", [1, 8])
def test_the_whole_grid_has_no_regret_and_costs_every_epoch(grid, workers):
    outcome = replay(grid, SearchSection(trials=48, halving=False), workers)
    assert (outcome.regret(), outcome.epochs) == (0, 48 * 27)


@pytest.mark.parametrize("workers", [1, 8])
def test_the_default_search_ends_on_one_of_the_two_best_for_a_third_of_the_grid(grid, workers):
    sections = [SearchSection(trials=48, seed=seed) for seed in range(4)]
    found = [replay(grid, section, workers) for section in sections]
    assert sum(each.epochs for each in found) / len(found) < 0.36 * 48 * 27
    assert max(each.regret() for each in found) < 1
    assert any(replay(grid, each, workers, kind=FinalPruning).regret() > 2 for each in sections)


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
