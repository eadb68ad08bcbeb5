"""Records as release 0.3.0 wrote them. tests/upgrade has that release write whole workspaces."""

import json

import pytest

from nets.errors import InputError
from orchestrator.api import load
from orchestrator.study.record import Study
from orchestrator.trainers.consingan import metrics as consingan
from orchestrator.trainers.detector import metrics as detector
from orchestrator.workspace import Workspace


@pytest.fixture
def stored(tmp_path):
    """Stores a record of format 1, from each variant's metrics, and loads it."""

    def store(scores, metric, baseline, stage="compare", **changes):
        plain = {"levels": {}, "settings": {}, "initialisation": "from scratch", "cost": {}}
        ended = {"seed": 0, "stage": stage, "status": "finished"}
        texts = ["question", "command", "dataset", "dataset_digest", "validation_digest"]
        record = dict.fromkeys(texts, "text") | {
            "format": 1,
            "name": "old",
            "metric": metric,
            "margin": None,
            "seeds": 1,
            "baseline": baseline,
            "factors": {},
            "variants": [{"name": name} | plain for name in scores],
            "trials": [
                {"identity": name, "variant": name, "metrics": metrics} | ended
                for name, metrics in scores.items()
            ],
            "search": None,
            "code_version": "0.3.0",
        }
        path = Workspace(tmp_path).study_file("old")
        path.parent.mkdir()
        path.write_text(json.dumps(record | changes))
        return load("old", tmp_path)

    return store


GANS = {"a": {"sifid": 0.5, "diversity": 0.6}, "b": {"sifid": 0.3, "diversity": 0.6}}


def test_detectors(stored):
    study = stored({"a": {"map75": 0.3}, "b": {"map75": 0.5}}, "map75", "a")
    record = study.record
    assert (record.format, record.trainer, record.registers) == (4, "detector", True)
    assert (record.metrics, study.champion) == (detector.METRICS, "b")
    assert Study.model_validate_json(record.model_dump_json()) == record


def test_tuned_gans_rank_by_the_lowest_sifid(stored):
    study = stored(GANS, "sifid", "a")
    record = study.record
    assert (record.format, record.trainer, record.registers) == (4, "consingan", False)
    assert (record.metrics, study.champion) == (consingan.METRICS, "b")


def test_the_sources_of_synthesize_are_no_rivals(stored):
    study = stored(GANS, "sifid", "")
    assert (study.champion, len(study.comparisons), len(study.results)) == (None, 0, 2)
    assert "0.3000" in study.report.read_text()


@pytest.mark.parametrize("scores", [{}, GANS])
def test_tuning_that_stopped_before_its_baseline_was_trained(stored, scores):
    study = stored(scores, "sifid", "baseline", stage="search")
    assert [variant["name"] for variant in study.summary["variants"]] == ["baseline"]
    assert study.summary["answer"].startswith("No answer")
    assert ("The search ran 2 trials" in study.report.read_text()) == bool(scores)


@pytest.mark.parametrize("changes", [{"format": 5}, {"variants": None}, {"trials": [{}]}])
def test_a_newer_or_damaged_record_is_named(stored, changes):
    with pytest.raises(InputError, match=r"old\.json is damaged or was written by a newer"):
        stored(GANS, "sifid", "a", **changes)
