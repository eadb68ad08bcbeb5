"""One detector's training, an epoch at a time, on one device or one of several workers."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from nets.config import DetectorConfig
from nets.hardware import DTYPES, autocast, chosen_precision, keep_freed_memory
from nets.losses.base import BoxLoss, Run
from nets.losses.examine import loss_code
from nets.losses.registry import box_loss
from nets.models.base import Criterion, Detector, ModelSpec
from nets.models.build import build
from nets.models.plugs import allows_cuda_graphs
from nets.models.seeding import seeded
from nets.models.starting import Start, start_from
from nets.models.yolo import Yolo
from nets.samples import Image, Samples, Targets
from nets.training import adaptation, norms
from nets.training.anchors import fit_anchors
from nets.training.flat import FlatState
from nets.training.layout import Composer, Layout
from nets.training.muon import Muon, hidden_matrices
from nets.training.passes import EagerPass, GraphedPass, Network
from nets.training.photometric import distort
from nets.training.readahead import reading_ahead
from nets.training.render import BatchRenderer, SceneRenderer
from nets.training.schedule import Rates, Schedule
from nets.usercode import Code


class Trainer:
    """Every random draw derives from (seed, epoch, micro-batch), never from what ran before.

    So variants see the same batches, a resumed run needs no generator state, and workers that
    share out a batch's micro-batches compute what one worker would.
    """

    def __init__(
        self,
        config: DetectorConfig,
        seed: int,
        samples: Samples,
        device: torch.device,
        *,
        starting_weights: Path | None = None,
        compiled: bool = False,
        code: Code | None = None,
    ) -> None:
        self.config, self.seed, self.device = config, seed, device
        train = config.train
        self.precision = chosen_precision(train.precision, device)
        self.rank, self.workers = (
            (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        )
        self.micro_batch = min(train.micro_batch, train.batch)
        self.epoch = self.updates = 0
        _prepare(device, train.deterministic)

        self.composer = Composer(samples, config.augment, train)
        self.renderer = (
            SceneRenderer(samples, train.input_size)
            if device.type == "cpu"
            else BatchRenderer(samples, device, train.input_size)
        )
        self.schedule = Schedule(train, len(samples.images))
        self.start: Start | None = None
        self.model = self._initial_model(samples, starting_weights, code).to(device).train()
        self.average = copy.deepcopy(self.model).eval()
        matrices = hidden_matrices(self.model) if train.optimizer == "muon" else ()
        self.state = FlatState(self.model, trainable=True, matrices=matrices)
        self.average_state = FlatState(self.average, trainable=False, matrices=matrices)
        self.box_loss, self.criterion = self._losses(samples, code)
        self._box_loss_start = copy.deepcopy(self.box_loss.state_dict())
        self.optimizers = self._optimizers()
        self.scaler = torch.GradScaler(device.type, enabled=self.precision == "fp16")
        self.passes = self._passes(compiled)

    def _initial_model(self, samples: Samples, weights: Path | None, code: Code | None) -> Detector:
        config = self.config
        spec = ModelSpec(
            config=config.model,
            classes=samples.truth.classes,
            image_size=samples.image_size,
            code=code,
        )
        if weights:
            self.start = start_from(spec, weights, self.seed, download=True)
        model = self.start.model if self.start else build(spec, self.seed, download=True)
        if isinstance(model, Yolo) and config.model.anchored and config.model.anchors != "default":
            sizes, always = self._box_sizes(samples), config.model.anchors == "fitted"
            anchors = fit_anchors(model.anchors.numpy(), sizes, config.loss.anchor_ratio, always)
            model.anchors.copy_(torch.tensor(anchors))
        return model

    def _box_sizes(self, samples: Samples) -> np.ndarray:
        """(M, 2) of only the dataset's own boxes, so that adding images changes nothing else."""
        own = self.composer.counts[: len(samples.images) - samples.added].sum()
        return self.composer.boxes[:own, 2:] - self.composer.boxes[:own, :2]

    def _losses(self, samples: Samples, code: Code | None) -> tuple[BoxLoss, Criterion]:
        """The box loss, which may have state, and the whole loss that it is part of."""
        config, sizes = self.config.loss, np.sqrt(self._box_sizes(samples).prod(1))
        side = self.config.train.input_size
        if not isinstance(self.model, Yolo):
            return BoxLoss(), self.model.criterion(config, side=side)
        batches = self.config.train.epochs * self.schedule.batches_per_epoch
        run = Run(side, float(sizes.mean()) if sizes.any() else 1.0, batches)
        with seeded(self.seed, "loss.box"):
            box = box_loss(config, run, code or loss_code(config)).to(self.device)
        return box, self.model.criterion(config, box, side=side)

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """By their names in a checkpoint."""
        train = self.config.train
        decay = train.weight_decay * train.batch * self.schedule.accumulate / train.nominal_batch
        decays = {"matrices": decay, "weights": decay, "scales": 0, "biases": 0}
        matrices, *groups = [
            {"params": [self.state.parameter(group)], "weight_decay": rate, "name": group}
            for group, rate in decays.items()
        ]
        if train.optimizer == "adamw":
            return {"optimizer": torch.optim.AdamW(groups, fused=True)}
        if train.optimizer == "muon":
            dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
            muon = Muon(matrices, self.state.stacks, dtype)
            return {"optimizer": torch.optim.AdamW(groups, fused=True), "muon": muon}
        optimizer = torch.optim.SGD(groups, momentum=train.momentum, nesterov=True, fused=True)
        # Fused SGD leaves its momentum as unset memory when fp16 overflow skips the first step.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return {"optimizer": optimizer}

    def restart(self, values: Tensor) -> None:
        """Go back to before the first epoch, given `state.values` as they were then."""
        self.state.values.copy_(values)
        self.average_state.values.copy_(values)
        self.box_loss.load_state_dict(self._box_loss_start)
        self.epoch = self.updates = 0
        self.optimizers = self._optimizers()
        self.scaler = torch.GradScaler(self.device.type, enabled=self.scaler.is_enabled())

    def run_eagerly(self) -> None:
        """From now on, use no compiled code or CUDA graph, both of which bypass hooks."""
        self.passes = self._passes(compiled=False, eager=True)

    def _passes(self, compiled: bool, eager: bool = False) -> EagerPass | GraphedPass:
        size = self.config.train.input_size
        images = torch.zeros(self.micro_batch, size, size, 3, device=self.device)
        images = images.permute(0, 3, 1, 2).to(DTYPES[self.precision])
        model: Network = self.model
        if compiled:
            torch.compiler.reset()  # Earlier trials in this process use up the recompile limit.
            model = torch.compile(model, dynamic=False)
        mixed = autocast(self.device, self.precision)

        def network(images: Tensor) -> Sequence[Tensor]:
            with mixed:
                return model(images)

        on_gpu = self.device.type == "cuda"
        if eager or not on_gpu or not allows_cuda_graphs(self.model, self.config.model):
            return EagerPass(network, images)
        # Timing the convolution algorithms repays for this one shape, not for validation's many.
        torch.backends.cudnn.benchmark = not self.config.train.deterministic
        graphed = GraphedPass(network, images.uniform_())
        torch.backends.cudnn.benchmark = False
        self.state.values.copy_(self.average_state.values)
        self.state.gradients.zero_()
        return graphed

    def micro_batches(self, epoch: int) -> np.ndarray:
        """Image indices (batches, micro-batches, images). The last batch is topped up."""
        order = self.composer.sampler.epoch(np.random.default_rng([self.seed, epoch, 0]))
        per_batch = self.config.train.batch // self.micro_batch
        return np.resize(order, (self.schedule.batches_per_epoch, per_batch, self.micro_batch))

    def _drawn(
        self, indices: np.ndarray, epoch: int, number: int, mosaics: bool = False
    ) -> tuple[int, Layout, np.random.Generator]:
        """A micro-batch's seed for PyTorch, its layout, and the generator of its other draws."""
        rng = np.random.default_rng([self.seed, epoch, 1 + number])
        noise_seed = int(rng.integers(2**63))
        epochs, augment = self.config.train.epochs, self.config.augment
        mosaics = mosaics or epoch < epochs - round(epochs * augment.close_mosaic)
        return noise_seed, self.composer.compose(indices, rng, mosaics), rng

    def augmented(
        self, indices: np.ndarray, epoch: int, number: int, mosaics: bool = False
    ) -> tuple[Tensor, Targets]:
        """The epoch's micro-batch of that `number`. Also seeds PyTorch for the rest of its step.

        With `mosaics`, `augment.close_mosaic` does not apply.
        """
        noise_seed, layout, rng = self._drawn(indices, epoch, number, mosaics)
        torch.default_generator.manual_seed(noise_seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(noise_seed)
        return distort(self.renderer.render(layout), self.config.augment, rng), layout.targets

    def _own(self, batches: np.ndarray, batch: int) -> list[tuple[np.ndarray, int, int]]:
        """The arguments of `augmented` for each of this worker's micro-batches in a batch."""
        parts = batches[batch]
        own = range(self.rank, len(parts), self.workers)
        return [(parts[part], self.epoch, batch * len(parts) + part) for part in own]

    def _images(self, batches: np.ndarray, batch: int) -> list[Image]:
        """Those that this worker reads for a batch."""
        layouts = [self._drawn(*each)[1] for each in self._own(batches, batch)]
        return [self.renderer.images[tile[1]] for layout in layouts for tile in layout.tiles]

    def adapt(
        self,
        start: Start,
        alive: Callable[[int], None] | None = None,
        steps: int = adaptation.STEPS,
    ) -> None:
        """Fit the blocks that the starting weights lack. Each worker does so on the same images."""
        rng = np.random.default_rng([self.seed, 0, 0, 1])
        # Half a micro-batch leaves memory for the starting model.
        images = max(self.micro_batch // 2, 2)

        def batches() -> Iterator[tuple[Tensor, Targets]]:
            for step in range(steps):
                if alive and step % 32 == 0:
                    alive(0)
                # Numbered far past an epoch's own micro-batches.
                yield self.augmented(rng.choice(len(self.composer.shapes), images), 0, 2**32 + step)

        assert isinstance(self.model, Yolo)
        # With a copy of the box loss, whose state must start as it does in every other variant.
        box, side = copy.deepcopy(self.box_loss), self.config.train.input_size
        criterion = self.model.criterion(self.config.loss, box, side=side)
        adaptation.adapt(start, batches(), criterion, self.precision, steps)
        if self.workers > 1:
            dist.broadcast(self.state.values, 0)
        self.average_state.values.copy_(self.state.values)

    def train_epoch(self, after_batch: Callable[[int], None] | None = None) -> dict[str, float]:
        """Returns `lr`, the mean `loss` per image, each `loss/<term>` and each blend's `gain/…`."""
        if self.epoch == 0 and self.start and self.start.to_fit:
            self.adapt(self.start, after_batch)
        batches = self.micro_batches(self.epoch)
        totals, pending = torch.zeros((), device=self.device), 0
        for batch in reading_ahead(range(len(batches)), partial(self._images, batches)):
            for micro_batch in self._own(batches, batch):
                images, targets = self.augmented(*micro_batch)
                terms = self.accumulate(images, targets)
                totals = totals + torch.stack(list(terms.values())).detach()
            rates, pending = self.schedule.at(self.epoch, batch), pending + 1
            # Stepping at the epoch's end leaves no gradient for a checkpoint to carry.
            if pending >= rates.accumulate or batch == len(batches) - 1:
                self.step(rates, pending * self.config.train.batch)
                pending = 0
            if after_batch:
                after_batch(batch + 1)

        if self.workers > 1:
            dist.all_reduce(totals)
            for statistics in (self.state.statistics, self.average_state.statistics):
                dist.all_reduce(statistics)
                statistics /= self.workers
            if "muon" in self.optimizers:  # Unlike devices round its matrix products differently.
                dist.broadcast(self.state.values, 0)
        if self.config.train.ema_reach and self.epoch + 1 == self.config.train.epochs:
            self.measure_norms()
        self.epoch += 1
        means = (totals * self.micro_batch / batches.size).tolist()
        losses = {f"loss/{name}": mean for name, mean in zip(terms, means, strict=True)}
        return {"lr": rates.lr, "loss": sum(means), **losses, **self._gains()}

    def measure_norms(self) -> None:
        """Those of the average. Each worker does so on the same images, the last epoch's first."""
        epoch = self.config.train.epochs - 1
        parts = self.micro_batches(epoch).reshape(-1, self.micro_batch)
        parts = parts[: -(-norms.IMAGES // self.micro_batch)]
        # On whole images, the statistics of single crops alone or of their mosaics alone cost
        # several points of mAP. Those of both together do not.
        crops = self.config.train.crops
        batches = (
            self.augmented(part, epoch, number, mosaics=crops and number % 2 == 0)[0]
            for number, part in enumerate(parts)
        )
        with autocast(self.device, self.precision):
            norms.measure_norms(self.average, self.model, map(self.passes.images.copy_, batches))

    def _gains(self) -> dict[str, float]:
        sites = self.average.attention.items() if isinstance(self.average, Yolo) else ()
        return {
            f"gain/{place}/{name}": gain.item()
            for place, site in sites
            for name, gain in site.get_submodule("gains").named_parameters()
        }

    def accumulate(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Add the gradient of one micro-batch's summed loss."""
        outputs = self.passes.forward(images)
        with autocast(self.device, self.precision):
            terms = self.criterion(outputs, targets)
        total = torch.stack(list(terms.values())).sum() * len(images)
        self.passes.backward(self.scaler.scale(total))
        return terms

    def step(self, rates: Rates, images: int) -> None:
        """Apply and clear the gradient accumulated over `images`, then update the average."""
        if self.workers > 1:
            dist.all_reduce(self.state.gradients)
        optimizers = self.optimizers.values()
        for group in (group for each in optimizers for group in each.param_groups):
            group["lr"] = rates.bias_lr if group["name"] == "biases" else rates.lr
            if "betas" in group:
                group["betas"] = (rates.momentum, group["betas"][1])
            else:
                group["momentum"] = rates.momentum
        if self.scaler.is_enabled() and len(optimizers) > 1:
            # Each optimiser looks for overflow in its own gradients, yet all must skip the step.
            self.state.gradients += 0 * self.state.gradients.abs().max()
        if limit := self.config.train.clip_norm:
            for optimizer in optimizers:
                self.scaler.unscale_(optimizer)
            self.state.gradients *= (limit * images / self.state.gradients.norm()).clamp(max=1)
        for optimizer in optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        self.state.gradients.zero_()
        self.box_loss.advance(images / self.config.train.batch)
        self.updates += 1
        self.average_state.values.lerp_(self.state.values, self.schedule.ema_weight(self.updates))


def _prepare(device: torch.device, deterministic: bool) -> None:
    if device.type == "cpu":
        keep_freed_memory()
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(deterministic)
