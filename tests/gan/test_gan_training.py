import pytest
import torch

from gan.config import NUMERICS, GanConfig
from gan.training import Diverged, SingleImageGan, side_by_side

CPU = torch.device("cpu")
SMALL = {"stages": 3, "iterations": 2, "size": 20, "coarsest": 12, "filters": 8}
CHANGES = {
    "stages": 4,
    "iterations": 3,
    "taper": 2.0,
    "lr": 0.001,
    "lr_scale": 0.1,
    "concurrent": 1,
    "size": 18,
    "coarsest": 14,
    "filters": 16,
    "weight_std": 0.05,
    "noise": 1.0,
    "critic_steps": 1,
    "reconstruction": 1.0,
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def new(seed=0, device=CPU, dtype=torch.float32, **changes):
    ramp = torch.linspace(-0.8, 0.8, 24)
    source = torch.stack([ramp.expand(20, 24), (ramp * 9).sin().expand(20, 24) / 2])
    return SingleImageGan(source, GanConfig(**SMALL | changes), seed, device, dtype)


def steps(gan, stages=None):
    while gan.trained < (stages or gan.config.stages):
        yield from gan.train_stage()


def trained(**changes):
    gan = new(**changes)
    list(steps(gan))
    return gan


def same(one, other):
    one, other = one.state(), other.state()
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def test_the_arithmetic_is_pinned():
    """If these change, raise NUMERICS, so that stored generators are not taken for new ones."""
    last = [row for row in steps(new(weight_std=0.1)) if row][-1]
    found = [last[f"loss/{name}"] for name in ("penalty", "reconstruction")]
    assert (NUMERICS, found) == (1, pytest.approx([0.93996, 0.17074], rel=1e-3))


def test_every_key_changes_the_samples():
    assert set(CHANGES) == set(GanConfig.model_fields)
    baseline = trained().sample(1, 0)
    assert torch.equal(trained().sample(1, 0), baseline)
    for key, value in [*CHANGES.items(), ("seed", 1)]:
        assert not torch.equal(trained(**{key: value}).sample(1, 0), baseline), key


@pytest.mark.parametrize("stop", [1, 2])
def test_resuming_after_a_stage_changes_nothing(stop):
    first, second = new(), new()
    list(steps(first, stop))
    second.restore(first.state())
    list(steps(second))
    assert same(second, trained())


def test_training_side_by_side_changes_nothing():
    gans = [new(seed) for seed in range(3)]
    side_by_side(map(steps, gans), 2, CPU)
    assert all(same(gan, trained(seed=seed)) for seed, gan in enumerate(gans))


def test_only_the_newest_stages_train_each_at_its_rate():
    gan = new(stages=4, iterations=1, lr_scale=0.1)
    list(steps(gan, 3))
    before = {key: value.clone() for key, value in gan.state().items()}
    list(steps(gan))
    after = gan.state()

    def moved(name, origin=None):
        key = "generator.{}.bias"
        return float((after[key.format(name)] - before[key.format(origin or name)]).abs().max())

    # Three steps of a fresh Adam on one gradient each move a parameter by the rate.
    rate = 3 * gan.config.lr
    assert moved("head") == moved("stages.0.2") == 0
    assert moved("tail") == pytest.approx(rate, rel=0.02)
    assert moved("stages.3.2", "stages.2.2") == pytest.approx(rate, rel=0.02)
    assert moved("stages.2.2") == pytest.approx(rate / 10, rel=0.02)
    assert moved("stages.1.2") == pytest.approx(rate / 100, rel=0.02)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.float32),
        pytest.param("cuda", torch.float32, marks=needs_gpu),
        pytest.param("cuda", torch.bfloat16, marks=needs_gpu),
    ],
)
def test_it_learns_to_reconstruct_its_source(device, dtype):
    device = torch.device(device)
    fast = {"iterations": 30, "weight_std": 0.1, "lr": 0.002, "critic_steps": 1}
    gans = [new(seed, device, dtype, **fast) for seed in range(1 + (device.type == "cuda"))]
    side_by_side(map(steps, gans), 2, device)
    for gan in gans:
        assert gan.reconstruction_error().mean() < 0.8 * gan.reals[-1].std()


@needs_gpu
def test_a_cuda_graph_computes_what_eager_iterations_do(monkeypatch):
    cuda = torch.device("cuda")
    graphed, eager = (new(device=cuda, iterations=10, weight_std=0.1) for _ in range(2))
    side_by_side([steps(graphed)], 1, cuda)
    monkeypatch.setattr("gan.training.GRAPH_AFTER", -1)
    side_by_side([steps(eager)], 1, cuda)
    torch.testing.assert_close(graphed.sample(2, 0), eager.sample(2, 0), atol=0.02, rtol=0)


def test_a_generator_that_has_turned_black_recovers():
    gan = new(iterations=30, weight_std=0.1, lr=0.005, critic_steps=1)
    with torch.no_grad():
        gan.generator.tail.bias.fill_(-12)
    assert gan.sample(1, 0).max() == -1
    list(steps(gan, 1))
    assert gan.sample(1, 0).max() > -0.5


def test_divergence_is_reported():
    with pytest.raises(Diverged, match=r"gan\.lr"):
        trained(lr=1e30)
