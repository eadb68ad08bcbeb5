"""Training one ConSinGAN on one image, a stage at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gan.config import GanConfig
from gan.networks import Critic, Generator
from gan.pyramid import shrink, stage_sizes

PENALTY = 0.1
LEAST_SLOPE = 0.05
GENERATOR_STEPS = 3
DROP_AT = 0.8
ROWS_PER_STAGE = 10
LOSSES = ("loss/wasserstein", "loss/penalty", "loss/adversarial", "loss/reconstruction")
GRAPH_AFTER = 3
"""Iterations that a GPU runs eagerly, so that all lazy set-up is done before the capture."""

Row = dict[str, float]


class Diverged(Exception):
    """A loss is no longer a finite number."""


class SingleImageGan:
    """Every random draw derives from (seed, stage), so training can stop between stages."""

    def __init__(
        self, source: Tensor, config: GanConfig, seed: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        """`source` is (C, H, W) in [−1, 1]. Passes compute in `dtype`, bf16 or fp32."""
        self.config, self.seed, self.device, self.dtype = config, seed, device, dtype
        sizes = stage_sizes((source.shape[1], source.shape[2]), config)
        full = shrink(source[None], sizes[-1])
        self.reals = [
            shrink(full, size).to(device, memory_format=torch.channels_last) for size in sizes
        ]
        self.iterations = [
            round(config.iterations * (sizes[-1][0] / size[0]) ** config.taper) for size in sizes
        ]
        rng = self._rng(torch.device("cpu"), 0)
        self.generator = Generator(len(source), config, sizes, rng).to(device)
        self.critic = Critic(len(source), config, rng).to(device)
        self.networks = nn.ModuleDict({"generator": self.generator, "critic": self.critic})
        self.trained = 0
        """Stages finished."""

    def _rng(self, device: torch.device, *use: int) -> torch.Generator:
        seed = np.random.SeedSequence([self.seed, *use]).generate_state(1)
        return torch.Generator(device).manual_seed(int(seed[0]))

    def state(self) -> dict[str, Tensor]:
        """All that is needed to go on after a stage, on the CPU."""
        state = {**self.networks.state_dict(), "trained": torch.tensor(self.trained)}
        return {name: value.cpu().contiguous() for name, value in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.trained = int(state["trained"])
        while len(self.generator.stages) < self.trained:
            self.generator.grow()
        self.networks.load_state_dict({k: v for k, v in state.items() if k != "trained"})

    def _fixed_noise(self) -> list[Tensor]:
        """The input that must give back the source. Drawn on the CPU, to be the same anywhere."""
        noise = self.generator.noise(1, self._rng(torch.device("cpu"), 1), self.dtype)
        return [self.reals[0].to(self.dtype), *(each.to(self.device) for each in noise[1:])]

    @torch.no_grad()
    def reconstruction(self) -> Tensor:
        return self.generator(self._fixed_noise())

    def reconstruction_error(self) -> Tensor:
        """(C,) root mean square, at the newest stage's size."""
        real = self.reals[len(self.generator.stages) - 1]
        return (self.reconstruction() - real).square().mean((0, 2, 3)).sqrt()

    @torch.no_grad()
    def sample(self, count: int, *seed: int, stages: int | None = None) -> Tensor:
        """(count, C, H, W) fp32 on the device, from the first `stages` stages (default: all)."""
        noise = self.generator.noise(count, self._rng(self.device, 2, *seed), self.dtype)
        return self.generator(noise[:stages])

    def train_stage(self) -> Iterator[Row | None]:
        """Yields after each iteration: now and then the mean losses since the last row."""
        config, generator, stage = self.config, self.generator, self.trained
        if stage:
            generator.grow()
            error = self.reconstruction_error().square().mean().sqrt()
            generator.amplitudes[stage] = config.noise * error
        rng, iterations = self._rng(self.device, 3, stage), self.iterations[stage]
        # Row 0 is the iteration's random input and row 1 the fixed one, so one pass does both.
        noise = [torch.cat([each, each]) for each in self._fixed_noise()]
        mixes = torch.zeros(config.critic_steps, device=self.device)
        totals = torch.zeros(len(LOSSES), device=self.device)
        optimizers = self._optimizers()
        iterate: Callable[[], None] = partial(self._iterate, noise, mixes, totals, *optimizers)
        interval, logged = -(-iterations // ROWS_PER_STAGE), 0
        for done in range(iterations):
            if done == round(DROP_AT * iterations):
                for group in (group for each in optimizers for group in each.param_groups):
                    group["lr"] *= 0.1
            if done == GRAPH_AFTER and self.device.type == "cuda":
                iterate = _captured(iterate)
            for both, drawn in zip(noise, generator.noise(1, rng, self.dtype), strict=True):
                both[:1] = drawn
            mixes.uniform_(generator=rng)
            iterate()
            if (done + 1) % interval and done + 1 < iterations:
                yield None
                continue
            means, logged = (totals / (done + 1 - logged)).tolist(), done + 1
            totals.zero_()
            if not np.isfinite(means).all():
                raise Diverged(f"diverged in stage {stage + 1}. Lower gan.lr.")
            iteration = sum(self.iterations[:stage]) + logged
            yield {"stage": stage + 1, "iteration": iteration} | dict(
                zip(LOSSES, means, strict=True)
            )
        self.networks.zero_grad()
        self.trained += 1

    def _optimizers(self) -> list[torch.optim.Adam]:
        config, generator = self.config, self.generator
        newest = list(generator.stages)[::-1][: config.concurrent]
        scales: dict[nn.Module, float] = {generator.tail: 1.0}
        scales |= {stage: config.lr_scale**age for age, stage in enumerate(newest)}
        if self.trained < config.concurrent:
            scales[generator.head] = config.lr_scale**self.trained
        generator.requires_grad_(False)
        return [self._adam(scales), self._adam({self.critic: 1.0})]

    def _adam(self, scales: Mapping[nn.Module, float]) -> torch.optim.Adam:
        # The rates are tensors so that they can drop under a CUDA graph.
        groups = [
            {
                "params": list(module.requires_grad_(True).parameters()),
                "lr": torch.tensor(self.config.lr * scale, device=self.device),
            }
            for module, scale in scales.items()
        ]
        on_gpu = self.device.type == "cuda"
        return torch.optim.Adam(groups, betas=(0.5, 0.999), fused=True, capturable=on_gpu)

    def _iterate(
        self,
        noise: list[Tensor],
        mixes: Tensor,
        totals: Tensor,
        generator_adam: torch.optim.Adam,
        critic_adam: torch.optim.Adam,
    ) -> None:
        critic, real = self.critic, self.reals[self.trained]
        sample, fixed = self.generator.unbounded(noise).split(1)
        fake, reconstruction = sample.tanh().to(self.dtype), _tanh_with_slope(fixed)
        pair = torch.cat([real.to(self.dtype), fake.detach()])
        critic.requires_grad_(True)
        for mix in mixes:
            real_score, fake_score = critic(pair)
            penalty = critic.penalty(torch.lerp(pair[1:], pair[:1], mix.to(self.dtype)))
            critic_adam.zero_grad()
            (fake_score - real_score + PENALTY * penalty).backward()
            critic_adam.step()

        critic.requires_grad_(False)
        adversarial, error = -critic(fake)[0], F.mse_loss(reconstruction, real)
        generator_adam.zero_grad()
        (adversarial + self.config.reconstruction * error).backward()
        for _ in range(GENERATOR_STEPS):
            generator_adam.step()
        totals += torch.stack([real_score - fake_score, penalty, adversarial, error]).detach()


def _tanh_with_slope(values: Tensor) -> Tensor:
    """With tanh's own gradient, a generator that has once turned black stays black."""
    squashed = values.detach().tanh()
    return squashed + (1 - squashed.square()).clamp(min=LEAST_SLOPE) * (values - values.detach())


def _captured(iterate: Callable[[], None]) -> Callable[[], None]:
    """An iteration is hundreds of small kernels, which the host launches slower than they run."""
    graph = torch.cuda.CUDAGraph()
    # Graphs that are captured on one stream share cuBLAS's workspace, and could not overlap.
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        iterate()
    return graph.replay


def side_by_side(jobs: Iterable[Iterator[object]], count: int, device: torch.device) -> None:
    """Exhaust the jobs, taking a step of each of `count` in turn. On a GPU, always train in here.

    Each gets a CUDA stream, so that the small kernels of several generators fill the device.
    """
    waiting, end = iter(jobs), object()

    def lane() -> Iterator[None]:
        stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        for job in waiting:
            while True:
                with torch.cuda.stream(stream) if stream else nullcontext():
                    step = next(job, end)
                if step is end:
                    break
                yield

    for _ in zip_longest(*(lane() for _ in range(count))):
        pass
