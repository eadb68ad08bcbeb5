import json
import shutil

import pytest
from optuna.storages import RDBStorage

from orchestrator.search.candidates import Search
from orchestrator.search.halving import rungs
from orchestrator.search.proposals import Assessment
from orchestrator.study.identity import digest
from orchestrator.trainers import read_plan


class Bench:
    """Searches on one SQLite file, with a function of the levels and epoch in place of training."""

    def __init__(self, folder):
        self.folder, self.database = folder, folder / "optuna.db"
        self.trained = []

    def open(self, space, factors=None, name="test", **search):
        path = self.folder / "space.yaml"
        content = {"settings": {"train.epochs": 27}, "factors": factors}
        path.write_text(json.dumps(content | {"search": {"space": space, **search}}))
        plan = read_plan(path)
        section = plan.search

        def assess(levels):
            settings = plan.settings(levels)
            epochs = rungs(levels.get("train.epochs", 27), 1, section.halving, section.grace_epochs)
            cost = {"parameters": 1000 * settings.model.width}
            return Assessment(digest(settings.effective()), cost, epochs)

        return Search(plan, section, self.database, name, assess, len(section.minimize))

    def step(self, search, candidate, score):
        """Train to the next rung. A score of None is a divergence."""
        self.trained.append((candidate.number, candidate.until))
        if (value := score(candidate.levels, candidate.until)) is None:
            search.diverged(candidate)
        else:
            costs = [candidate.assessment.cost[name] for name in search.section.minimize]
            search.reached(candidate, [value, *costs])

    def run(self, search, score=lambda levels, epoch: 0.0):
        while candidate := search.propose():
            while candidate.state == "running":
                self.step(search, candidate, score)
        return search.candidates


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("optuna") / "optuna.db"
    RDBStorage(f"sqlite:///{path}").engine.dispose()
    return path


@pytest.fixture
def bench(tmp_path, empty_database):
    shutil.copy(empty_database, tmp_path)
    return Bench(tmp_path)


@pytest.fixture
def in_memory(bench):
    """For long searches that are never opened again, since SQLite takes most of their time."""
    bench.database = None
