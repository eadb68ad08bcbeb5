"""Box losses with state, the user's own loss, and other heads, in a trainer."""

import pytest
import torch

from nets.models.weights import save_model
from nets.training.checkpoint import load_checkpoint, save_checkpoint
from nets.training.loop import Diverged, fit

SOURCE = """import torch
class Relative(torch.nn.Module):
    def __init__(self, breaks=None):
        super().__init__()
        self.breaks = breaks
        self.register_buffer("mean", torch.ones((), dtype=torch.bfloat16))
        self.register_buffer("calls", torch.tensor(0))
    def forward(self, a, b):
        errors = (a - b).abs().mean(1)
        self.mean = (self.mean / 2 + errors.detach().mean() / 2).bfloat16()
        self.calls += 1
        if self.calls == 8 and self.breaks:
            return (errors - errors).sqrt() if self.breaks == "backward" else errors / 0
        return errors / (self.mean + 1)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "keys", [{"loss.box": "mine:Relative"}, {"loss.box": "inner-wiou", "model.head": "anchor-free"}]
)
def test_its_state_resumes_and_restarts(make_trainer, tmp_path, keys):
    whole, resumed = make_trainer(keys), make_trainer(keys)
    start, first = whole.state.values.clone(), whole.train_epoch()
    save_checkpoint(whole, [first], tmp_path / "checkpoint")
    load_checkpoint(resumed, tmp_path / "checkpoint")
    assert resumed.train_epoch() == whole.train_epoch()
    assert torch.equal(resumed.state.values, whole.state.values)
    whole.restart(start)
    assert whole.train_epoch() == first and whole.model.spec.code is None


@pytest.mark.parametrize("stage", ["forward", "backward"])
def test_a_divergence_in_the_user_s_loss_names_it(make_trainer, scenes, stage):
    trainer = make_trainer({"loss.box": "mine:Relative", "loss.box_args": {"breaks": stage}})
    with pytest.raises(Diverged, match="epoch 2") as error:
        fit(trainer, scenes(), [])
    said = str(error.value)
    assert f"{stage} pass of your loss.box: 'mine:Relative' (mine.py, line 2)" in said
    assert "train.lr" not in said


def test_nwd_s_constant_is_the_mean_size_of_the_boxes_in_input_pixels(make_trainer, scenes):
    truth = scenes().truth
    sides = (truth.boxes[:, 2:] - truth.boxes[:, :2]) * 64 / truth.sizes.max(1)[truth.image, None]
    wanted = (sides.prod(1) ** 0.5).mean()
    assert make_trainer({"loss.box": "nwd"}).box_loss.constant == pytest.approx(wanted, rel=0.01)


@pytest.mark.parametrize("heads", [("anchors", "anchor-free"), ("anchor-free", "decoupled")])
def test_weights_start_a_model_with_another_head(make_trainer, tmp_path, heads):
    save_model(make_trainer({"model.head": heads[0]}).average, path := tmp_path / "a.safetensors")
    trainer = make_trainer({"model.head": heads[1]}, starting_weights=path)
    assert trainer.start.to_fit == ("detect.0", "detect.1", "detect.2")
    before = trainer.state.values.clone()
    trainer.adapt(trainer.start, steps=2)
    assert not torch.equal(trainer.state.values, before)
