import pytest
import torch

from nets.recipes import configure
from nets.training.trainer import Trainer
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions, SimulatedOptions
from orchestrator.datasets.store import open_samples

SMALL = {
    "model.arch": "yolov7-tiny",
    "model.width": 0.125,
    "model.resnet": 10,
    "model.anchors": "default",
    "train.epochs": 2,
    "train.batch": 8,
    "train.micro_batch": 4,
    "train.nominal_batch": 16,
    "train.image_size": 64,
    "train.warmup_min_batches": 2,
    "train.warmup_epochs": 0.5,
    "train.precision": "fp32",
}
GATES = """
from torch import nn

class Plain(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, 1, 1)

    def forward(self, x):
        return x * self.conv(x).sigmoid()

class Gate(Plain):
    def __init__(self, channels, allowed=True):
        super().__init__(channels)
        self.cuda_graphs = allowed
"""


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Opens 22 simulated training scenes at a given size."""
    cache = tmp_path_factory.mktemp("scenes")
    options = DataOptions(simulated=SimulatedOptions(train=22, val=4, test=0))
    dataset = load_dataset(options, cache)
    return lambda size=64: open_samples(dataset, dataset.train, size, cache)


@pytest.fixture(scope="session")
def make_trainer(scenes):
    def make(keys=(), seed=0, device="cpu", samples=None, **options):
        config = configure(SMALL | dict(keys))
        samples = samples or scenes(config.train.image_size)
        return Trainer(config, seed, samples, torch.device(device), **options)

    return make


@pytest.fixture
def gates(tmp_path, monkeypatch):
    """The user's folder, whose `gates:Gate` allows CUDA graphs if its argument says so."""
    (tmp_path / "gates.py").write_text(GATES)
    monkeypatch.chdir(tmp_path)
