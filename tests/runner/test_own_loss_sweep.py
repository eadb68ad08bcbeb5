"""Box losses with state, through real sweeps."""

import json
import os

import pytest

from nets.models.weights import load_model
from nets.usercode import Code

FACTORS = """
factors:
  loss:
    wiou: {loss.box: wiou, loss.box_args: {momentum: 0.9}}
    own: {loss.box: "mine:Loss", model.head: anchor-free}
"""
LOSS = """import torch
class Loss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("last", torch.zeros(()))
    def forward(self, a, b):
        self.calls += 1
        self.last = a.detach().mean()
        return (a - b).abs().mean(1) / 50
"""


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_two_workers_equal_one_and_the_trial_keeps_the_code(new_sweep):
    keys = ["train.recipe=tiny", "train.epochs=2", "train.warmup_min_batches=0", "train.lr=1e-6"]
    keys += ["train.warmup_bias_lr=0", "loss.assignment=neighbours"]
    losses = []
    for workers in (1, 2):
        sweep = new_sweep(FACTORS)
        (sweep.folder / "mine.py").write_text(LOSS)
        sweep.run("--seeds=1", *(f"--set={key}" for key in [*keys, f"resources.workers={workers}"]))
        results = (sweep.weights(name).with_name("result.json") for name in ("wiou", "own"))
        histories = (json.loads(result.read_text())["history"] for result in results)
        losses.append([row["loss/box"] for history in histories for row in history])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    weights = sweep.weights("own")
    assert set(Code.load(weights.with_name("code.zip")).files) == {"mine.py"}
    assert load_model(weights).model.spec.code is None
