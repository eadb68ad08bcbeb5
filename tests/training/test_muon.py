import numpy as np
import pytest
import torch

from nets.training.muon import orthogonalised

MUON = {"train.optimizer": "muon", "train.weight_decay": 0.5}


@pytest.mark.parametrize("seed", range(8))
def test_singular_values_end_near_one_and_directions_stay(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation([rng.integers(1, 20), rng.integers(40, 80)])
    scales = 10.0 ** rng.uniform(-6, 6, (3, 1, 1))
    matrices = torch.tensor(rng.standard_normal((3, rows, columns)) * scales, dtype=torch.float32)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalised(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert 0.65 < values.min() <= values.max() < 1.25
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-3, rtol=0)


def test_a_layer_without_a_gradient_gets_no_update():
    assert not orthogonalised(torch.zeros(2, 3, 4)).any()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_it_equals_pytorchs_muon_on_hidden_layers_and_adamw_on_the_rest(make_trainer, precision):
    attention = [{"kind": kind, "at": at} for kind, at in [("se", 76), ("eca", 102)]]
    trainer = make_trainer(MUON | {"model.attention": attention, "train.precision": precision})
    own = dict(trainer.model.named_parameters())
    hidden = [name for name, p in own.items() if p.ndim in (2, 4) and "detect" not in name]

    def shaped(name, tensor):
        return (tensor.flatten(1) if name in hidden else tensor).detach().clone()

    start, plain = ({name: shaped(name, p) for name, p in own.items()} for _ in range(2))
    rates = trainer.schedule.at(1, 0)
    rest = [
        {"params": [p], "weight_decay": 0.5 * (p.ndim > 1)}
        for name, p in plain.items()
        if name not in hidden
    ]
    optimizers = (
        torch.optim.Muon([plain[name] for name in hidden], rates.lr, 0.5, rates.momentum),
        torch.optim.AdamW(rest, rates.lr, (rates.momentum, 0.999)),
    )
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        for name, parameter in own.items():
            parameter.grad.copy_(torch.randn(parameter.shape, generator=generator))
            plain[name].grad = shaped(name, parameter.grad)
        for optimizer in optimizers:
            optimizer.step()
        trainer.step(rates, 4)
    for name, parameter in own.items():
        error = (shaped(name, parameter) - plain[name]).norm() / (plain[name] - start[name]).norm()
        assert error < (0.08 if name in hidden else 1e-4), name  # PyTorch's iterates in bf16.


@pytest.mark.parametrize("arch", ["yolov7", "ssd", "faster-rcnn"])
def test_every_family_trains_with_it(make_trainer, arch):
    trainer = make_trainer(MUON | {"model.arch": arch, "train.batch": 24, "train.lr": 0.002})
    start = trainer.state.parameter("matrices").detach().clone()
    trainer.epoch = 1
    assert np.isfinite(trainer.train_epoch()["loss"])
    assert 0 < (trainer.state.parameter("matrices") - start).abs().max() < 0.1
