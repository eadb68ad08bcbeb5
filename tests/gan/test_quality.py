import numpy as np
import pytest
import scipy.linalg
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from gan.quality import LAYERS, SMALLEST_SIDE, diversity, frechet_distance, imagenet_stem, sifid


@pytest.mark.parametrize("seed", range(5))
def test_the_frechet_distance_equals_scipy_s(seed):
    rng = np.random.default_rng(seed)
    one, other = (rng.normal(size=(200, 16)) @ rng.normal(size=(16, 16)) + n for n in (0, 0.3))
    first, second = np.cov(one.T), np.cov(other.T)
    expected = np.square(one.mean(0) - other.mean(0)).sum()
    expected += np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    found = frechet_distance(torch.from_numpy(one), torch.from_numpy(other))
    assert found == pytest.approx(expected, rel=1e-7)


def test_too_few_positions_for_a_full_covariance_still_give_a_distance():
    features = torch.randn(5, 16, generator=torch.Generator().manual_seed(0))
    assert frechet_distance(features, features) == pytest.approx(0, abs=1e-5)
    assert frechet_distance(features, features + 1) == pytest.approx(16, abs=1e-4)


def test_copies_have_no_diversity():
    images = torch.randn(200, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    assert diversity(images[:1], images[:1].expand(9, -1, -1, -1)) == pytest.approx(0, abs=1e-6)
    assert diversity(images[:1], images) == pytest.approx(1, abs=0.2)


def test_other_weights_are_not_taken_for_inception_s():
    network = timm.create_model("inception_v3", features_only=True, out_indices=[1])
    assert imagenet_stem(network.state_dict()) is None
    assert imagenet_stem({}) is None


@pytest.fixture(scope="module")
def stem():
    try:
        path = hf_hub_download(
            "timm/inception_v3.tv_in1k", "model.safetensors", local_files_only=True
        )
    except FileNotFoundError:
        pytest.skip("Inception-v3's weights have not been downloaded")
    return imagenet_stem(load_file(path))


@pytest.mark.parametrize("layer", LAYERS)
def test_sifid_is_the_distance_at_the_named_layer(stem, layer):
    network, seen = timm.create_model("inception_v3").eval(), []
    network.load_state_dict(stem, strict=False)
    getattr(network, layer).register_forward_hook(lambda _, __, output: seen.append(output))
    images = torch.rand(2, 3, 80, 90, generator=torch.Generator().manual_seed(0)) * 2 - 1
    images[1] *= 0.5
    with torch.no_grad():
        network(images)
    expected = frechet_distance(*(each.flatten(1).T for each in seen[0]))
    assert sifid(images[:1], images[1:], stem, layer) == pytest.approx(expected, rel=1e-3)
    assert sifid(images[:1], images[:1], stem, layer) < expected / 1000
    small = images[:, :, :SMALLEST_SIDE, :SMALLEST_SIDE]
    assert np.isfinite(sifid(small[:1], small[1:], stem, layer))
