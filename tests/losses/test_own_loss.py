"""The user's box loss, as it is tried before training."""

import pytest
import torch

from nets.config import LossConfig
from nets.errors import InputError
from nets.losses.base import Run
from nets.losses.examine import loss_code
from nets.losses.registry import box_loss

SOURCE = """import torch
SEEN = []
def distance(a, b):
    return (a - b).abs().mean(1) / 50
def loss(a, b, gain=1):
    return {}
class Learned(torch.nn.PReLU):
    pass
class Counting(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("calls", torch.tensor(start))
    def forward(self, a, b):
        self.calls = self.calls + 1
        return distance(a, b) * self.calls
class Attached(Counting):
    def forward(self, a, b):
        self.calls = self.calls + a.mean()
        return distance(a, b)
instance = Counting(0)
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(returned="distance(a, b)", name="loss", **args):
        (tmp_path / "mine.py").write_text(SOURCE.format(returned))
        config = LossConfig(box=f"mine:{name}", box_args=args)
        return box_loss(config, Run(), loss_code(config))

    return make


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("distance(a, b).mean()", r"line 5\) returns \(\) for 10 pairs"),
        ("torch.cdist(a, b)", r"returns \(10, 10\)"),
        ("distance(a, b), 1", "returns tuple"),
        ("a[:, 7]", "mine.py, line 6: IndexError"),
        ("1 - distance(a, b)", "lower for the better box"),
        ("distance(a.detach(), b)", "no gradient"),
        ("distance(a.round(), b)", "no gradient"),
        ("distance(a, b).sqrt()", "gradient that is not finite on identical boxes"),
        ("distance(a, b).log()", "value that is not finite on identical boxes"),
        ("distance(a, b) + (b[:, 2] - a[:, 0]).sqrt()", "boxes that lie apart"),
        ("distance(a, b) + (b[:, 2] - b[:, 0] - 1).log()", "smaller than a pixel"),
        ("SEEN.append(1) or distance(a, b) * len(SEEN)", "state in the buffers"),
    ],
)
def test_a_loss_that_cannot_train_is_refused(own, returned, message):
    with pytest.raises(InputError, match=message):
        own(returned)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("loss", {"gian": 2}, "unexpected keyword argument 'gian'"),
        ("Counting", {}, "fails to be built with args {}"),
        ("Learned", {}, "parameter 'weight', which nothing would train"),
        ("Attached", {"start": 0.0}, "updated from detached values"),
        ("instance", {}, "neither a function nor"),
        ("SEEN", {}, "neither a function nor"),
        ("absent", {}, "loss.box: cannot import 'mine:absent'"),
    ],
)
def test_a_wrong_name_or_argument_is_refused(own, name, args, message):
    with pytest.raises(InputError, match=message):
        own(name=name, **args)


def test_it_sees_only_the_matched_pairs_and_its_scale_is_not_the_quality(own):
    loss = own("gain * distance(a, b)[:, None] * len(a)", gain=100)
    predicted, target = torch.tensor([[0.0, 0, 2, 4], [0, 0, 4, 4]])[:, None].repeat(1, 3, 1)
    losses, quality = loss(predicted, target, torch.tensor([True, False, True]))
    assert losses.tolist() == pytest.approx([2, 0, 2]) and quality.tolist() == [0.5] * 3


def test_a_module_starts_afresh_whatever_was_tried(own):
    assert own(name="Counting", start=3).state_dict() == {"loss.calls": 3}
