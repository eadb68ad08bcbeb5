import pytest
import torch

from benchmarks.scheduling import logical_cluster
from nets.errors import InputError
from orchestrator.execution import gpus
from orchestrator.execution.cluster import Cluster

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@pytest.mark.parametrize(
    ("driver", "cuda", "said", "unsaid"),
    [
        ("550.54.15", "13.0", ["580 or later", "550.54.15", "'torch<2.11'"], "reboot"),
        ("470.256.02", "13.0", ["580 or later", "470.256.02"], "pip"),
        ("470.256.02", "12.8", ["525 or later", "470.256.02"], "pip"),
        ("550.54.15", None, ["no CUDA", "'torch<2.11'"], "None"),
        ("580.65.06", None, ["no CUDA", "'torch' torchvision"], "<"),
        ("580.65.06", "13.0", ["suits", "reboot", "Turing"], "Install driver"),
        (None, "13.0", ["lists no GPU", "driver 580"], "pip"),
    ],
)
def test_the_remedy_fits_the_driver_and_the_build(driver, cuda, said, unsaid):
    remedy = gpus.remedy(driver, cuda)
    assert all(words in remedy for words in said) and unsaid not in remedy


def test_a_lost_gpu_is_counted():
    assert "3 GPUs, not 4" in gpus.too_few(3, expected=4) and not gpus.too_few(8, expected=4)


@without_a_gpu
def test_this_machines_unusable_gpus_stop_a_sweep_unless_hidden(nvidia_smi, tmp_path, monkeypatch):
    program = nvidia_smi("550.54.15")
    with pytest.raises(InputError, match=r"This machine has 2 GPUs, .* can use 0\..*550\.54\.15"):
        Cluster("local", tmp_path / "log")
    with monkeypatch.context() as hidden:
        hidden.setenv("CUDA_VISIBLE_DEVICES", "")
        assert Cluster("local", tmp_path / "log").gpus == 0
    program.write_text("#!/bin/sh\necho No devices were found; exit 6\n")
    assert Cluster("local", tmp_path / "log").gpus == 0


@pytest.mark.slow
@without_a_gpu
def test_gpus_that_only_ray_counts_stop_a_sweep_with_no_cluster_file(nvidia_smi, tmp_path):
    nvidia_smi("550.54.15")
    with logical_cluster(nodes=1, cpus=1, gpus=4):
        import ray

        address = ray.get_runtime_context().gcs_address
        ray.shutdown()
        with pytest.raises(InputError, match=r"Node .* has 4 GPUs, .* can use 0\..*550\.54\.15"):
            Cluster(address, tmp_path / "log")
