import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from gan.config import GanConfig
from gan.networks import Conv, Critic, Generator
from gan.pyramid import enlarge, stage_sizes

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/consingan-forward.json").read_text())


def draw(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.tensor(values, dtype=torch.float32)


@torch.no_grad()
def filled(network, name):
    for index, conv in enumerate(each for each in network.modules() if isinstance(each, Conv)):
        shape = conv.weight.shape
        conv.weight.copy_(draw(f"{name}/{index}/weight", shape) / math.sqrt(math.prod(shape[1:])))
        conv.bias.copy_(0.1 * draw(f"{name}/{index}/bias", conv.bias.shape))
    return network


def test_outputs_and_penalty_match_the_official_code():
    sizes, rng = [tuple(size) for size in REFERENCE["sizes"]], torch.Generator()
    generator = Generator(3, GanConfig(), sizes, rng)
    generator.grow()
    generator.grow()
    generator.amplitudes.copy_(torch.tensor(REFERENCE["amplitudes"]))
    shapes = [each.shape for each in generator.noise(1, rng, torch.float32)]
    image = filled(generator, "generator")([draw(f"noise/{i}", s) for i, s in enumerate(shapes)])
    critic = filled(Critic(3, GanConfig(), rng), "critic")
    assert list(image.shape) == REFERENCE["image_shape"]
    assert image.flatten().tolist() == pytest.approx(REFERENCE["image"], abs=1e-4)
    assert critic(image).item() == pytest.approx(REFERENCE["critic_mean"], abs=1e-4)
    penalty = critic.penalty(image.detach()).item()
    assert penalty == pytest.approx(REFERENCE["gradient_penalty"], abs=1e-4)


def test_the_penalty_has_the_gradient_of_a_double_backward_pass():
    critic = filled(Critic(2, GanConfig(filters=8), torch.Generator()), "critic")
    image = draw("image", (1, 2, 15, 18)).requires_grad_()
    weights = [conv.weight for conv in [*critic.units, critic.tail]]
    (slope,) = torch.autograd.grad(critic(image) * 5 * 8, image, create_graph=True)
    expected = torch.autograd.grad((slope.norm(dim=1) - 1).square().mean(), weights)
    torch.testing.assert_close(torch.autograd.grad(critic.penalty(image), weights), expected)


@pytest.mark.parametrize(
    ("stages", "sides"),
    [(6, [25, 33, 45, 72, 158, 250]), (10, [25, 28, 32, 37, 44, 54, 70, 102, 194, 250])],
)
def test_the_pyramid_of_a_256_px_chip(stages, sides):
    assert stage_sizes((256, 256), GanConfig(stages=stages)) == [(side, side) for side in sides]


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 4000), st.integers(1, 4000), st.integers(3, 20))
def test_any_shape_grows_from_the_coarsest_size(height, width, stages):
    sizes = stage_sizes((height, width), GanConfig(stages=stages))
    assert len(sizes) == stages
    assert min(sizes[0]) == 25
    assert sizes == sorted(sizes)
    assert max(sizes[-1]) <= 250 or min(sizes[-1]) == 25


@settings(derandomize=True, deadline=None, max_examples=20)
@given(*[st.integers(2, 30)] * 4)
def test_enlarging_equals_pytorch_s_bicubic(height, width, new_height, new_width):
    features, size = draw("features", (2, 3, height, width)), (new_height, new_width)
    expected = F.interpolate(features, size, mode="bicubic", align_corners=True)
    torch.testing.assert_close(enlarge(features, size), expected, atol=1e-4, rtol=1e-4)
