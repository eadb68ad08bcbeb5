from nets.recipes import configure
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.engine.jobs import Job
from orchestrator.runner.recorder import Ledger
from orchestrator.storage.files import Result
from orchestrator.study.record import Study, Trial
from orchestrator.tracking.tracker import Tracker
from orchestrator.workspace import Workspace

CURVE = {1: 0.1, 2: 0.5, 3: 0.9, 4: 0.6, 5: 0.4}


def test_the_best_epoch_is_among_those_that_the_study_validates(tmp_path):
    workspace = Workspace(tmp_path)
    dataset = load_dataset(DataOptions(simulated={"train": 2, "val": 2, "test": 0}), tmp_path)
    study = Study.model_construct(metric="map50", variants=[], notes=[])
    ledger = Ledger(study, dataset, workspace, Tracker(workspace, study))

    def best(validated, validate_every):
        history = [{"epoch": n} | ({"map50": CURVE[n]} if n in validated else {}) for n in CURVE]
        trial = Trial(identity="a", variant="base", seed=0)
        result = Result(history=history, scores={dataset.val.digest: {"map50": CURVE[5]}})
        config = configure({"train.validate_every": validate_every})
        job = Job("a", config, 0, 5, None, None, False, False)
        ledger.absorb(trial, result, job)
        return trial.metrics.get("best_epoch/map50")

    assert best(CURVE, 1) == 0.9
    assert best(CURVE, 2) == best([2, 4, 5], 2) == 0.6
    assert best(CURVE, 100) == best([5], 100) == 0.4
    assert best([5], 2) is None
