from nets.recipes import configure
from orchestrator.storage.files import Result
from orchestrator.trainers.detector.task import DetectorTask

CURVE = {1: 0.1, 2: 0.5, 3: 0.9, 4: 0.6, 5: 0.4}


def best(validated, validate_every):
    history = [{"epoch": n} | ({"map50": CURVE[n]} if n in validated else {}) for n in CURVE]
    config = configure({"train.validate_every": validate_every})
    task = DetectorTask(identity="a", config=config, seed=0, score_keys={"": "val"}, metric="map50")
    result = Result(history=history, scores={"val": {"map50": CURVE[5]}})
    return task.metrics(result).get("best_epoch/map50")


def test_the_best_epoch_is_among_those_that_the_study_validates():
    assert best(CURVE, 1) == 0.9
    assert best(CURVE, 2) == best([2, 4, 5], 2) == 0.6
    assert best(CURVE, 100) == best([5], 100) == 0.4
    assert best([5], 2) is None
