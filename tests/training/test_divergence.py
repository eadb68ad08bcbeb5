"""A divergence names its origin, and blames the learning rate only where that can be the cause."""

import re

import pytest

from nets.training.checkpoint import load_newest, save_checkpoint
from nets.training.loop import Diverged, fit

SOURCE = """import torch


class Forward(torch.nn.Conv2d):
    def __init__(self, channels):
        super().__init__(channels, channels, 1)
        self.after = torch.nn.ReLU(inplace=True)

    def forward(self, x):
        return self.after(super().forward(x).log())


class Backward(torch.nn.Identity):
    def forward(self, x):
        return x + (x - x).sqrt()


class Late(torch.nn.Identity):
    def __init__(self, channels):
        super().__init__()
        self.register_buffer("passes", torch.zeros(()))

    def forward(self, x):
        self.passes += self.training
        return x * (self.passes != 15) / (self.passes != 15)


class Loud(torch.nn.Identity):
    def forward(self, x):
        return x * 1e30


class Mask(torch.nn.Module):
    def forward(self, x):
        return torch.full_like(x, -torch.inf)


class Harmless(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.mask = Mask()

    def forward(self, x):
        return x + self.mask(x).exp()
"""


@pytest.fixture
def diverge(make_trainer, scenes, tmp_path, monkeypatch):
    (tmp_path / "unstable.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(kinds, keys=(), checkpoints=False):
        attention = [{"kind": f"unstable:{kind}", "at": at} for at, kind in kinds.items()]
        trainer, history = make_trainer({"model.attention": attention, **dict(keys)}), []
        path = tmp_path / "checkpoint"
        options = {
            "checkpoint": lambda: save_checkpoint(trainer, history, path),
            "rewind": lambda: load_newest(trainer, [path]),
        }
        with pytest.raises(Diverged) as error:
            fit(trainer, scenes(), history, **options if checkpoints else {})
        return str(error.value)

    return run


@pytest.mark.parametrize(
    ("kind", "stage", "line"), [("Forward", "forward", 4), ("Backward", "backward", 13)]
)
def test_a_users_module_is_named_with_its_line(diverge, kind, stage, line):
    said = diverge({12: "Harmless", 76: kind})
    assert f"In batch 1, the first non-finite value arose in the {stage} pass of " in said
    assert re.search(rf"neck_p3\S* \(your {kind}, \S*unstable.py, line {line}\)", said)
    assert "train.lr" not in said and "Harmless" not in said


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_later_epoch_is_repeated_exactly(diverge, checkpoints):
    said = diverge({76: "Late"}, {"train.epochs": 4, "train.validate_every": 9}, checkpoints)
    assert "epoch 3" in said and "In batch 2," in said and "your Late" in said
    assert "train.lr" not in said


def test_a_module_whose_output_overflows_the_next_is_named(diverge):
    said = diverge({76: "Loud"})
    assert "your Loud" in said and "train.lr" not in said


@pytest.mark.parametrize("kinds", [{}, {76: "Harmless"}])
def test_a_rate_that_is_too_high_is_blamed(diverge, kinds):
    said = diverge(kinds, {"train.lr": 1e30})
    assert "The weights had grown" in said and said.endswith(
        "Lower train.lr or set train.clip_norm."
    )
