"""Two processes that share out a trial's micro-batches on one device, without Ray."""

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

from nets.recipes import configure
from nets.training.trainer import Trainer
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions, SimulatedOptions
from orchestrator.datasets.store import open_samples
from tests.training.conftest import SMALL

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def one_step(device, folder):
    """The change in the weights, and the whole state after it."""
    options = DataOptions(simulated=SimulatedOptions(train=8, val=4, test=0))
    dataset = load_dataset(options, folder)
    config = configure(SMALL | {"train.warmup_min_batches": 0, "train.warmup_epochs": 0})
    samples = open_samples(dataset, dataset.train, config.train.image_size, folder)
    trainer = Trainer(config, 0, samples, torch.device(device))
    weights = trainer.state.parameter("weights").detach()
    start = weights.clone()
    trainer.train_epoch()
    return {"change": (weights - start).cpu(), "state": trainer.state.values.cpu()}


def worker(rank, device, folder):
    # NCCL refuses two processes on one GPU.
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), world_size=2, rank=rank)
    save_file(one_step(device, folder), folder / f"{rank}.safetensors")
    dist.destroy_process_group()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_two_workers_stay_equal_and_train_like_one(tmp_path, device):
    alone = one_step(device, tmp_path)["change"]
    torch.multiprocessing.spawn(worker, (device, tmp_path), nprocs=2)
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in (0, 1))
    assert torch.equal(first["state"], second["state"])
    assert (first["change"] - alone).norm() < 0.02 * alone.norm()
