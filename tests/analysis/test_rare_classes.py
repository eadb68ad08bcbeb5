from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator.analysis.rare_classes import rare_class_notes


@pytest.fixture
def notes(make_study):
    def of(seeds=3, **classes):
        """Each class has its boxes, and how far its score moves from seed to seed."""
        study = make_study({"none": [0.5] * seeds, "gate": [0.6] * seeds})
        for trial in study.trials:
            for name, (boxes, step) in classes.items():
                gain = 0.3 * (trial.variant == "gate" and name == "car")
                if boxes:
                    trial.metrics[f"class/{name}/map50_95"] = 0.2 + step * trial.seed + gain
        labels = np.repeat(range(len(classes)), [boxes for boxes, _ in classes.values()])
        truth = SimpleNamespace(classes=tuple(classes), labels=labels, crowd=labels < 0)
        return list(rare_class_notes(study, truth))

    return of


def test_noisy_rare_classes_are_named_with_their_share(notes):
    (note,) = notes(car=(400, 0.01), bus=(7, 0.02), tram=(2, 0.05), dog=(1, 0), van=(0, 0))
    assert "97%" in note and ": tram (2), bus (7). " in note


def test_they_are_not_blamed_for_noise_that_is_not_theirs(notes):
    assert not notes(car=(400, 0.05), bus=(7, 0.02))
    assert not notes(car=(400, 0.01), bus=(70, 0.09))
    assert not notes(car=(400, 0.03), bus=(7, 0.02), tram=(2, 0.02), dog=(1, 0.02))
    assert not notes(bus=(7, 0.02), tram=(2, 0.05))
    assert not notes(seeds=1, car=(400, 0.01), bus=(7, 0.09))
