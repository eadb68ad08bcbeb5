"""The user's box loss: a function, or a module whose buffers are its state."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nets.config import LossConfig
from nets.errors import InputError
from nets.losses.base import BoxLoss
from nets.losses.boxes import Pair
from nets.usercode import Code, located, place_of

CONTRACT = (
    "A box loss is function(predicted, target, **loss.box_args), or a torch.nn.Module that is "
    "constructed with those args. It gets two (N, 4) tensors of corners in pixels."
)


class OwnLoss(BoxLoss):
    def __init__(self, config: LossConfig, code: Code) -> None:
        super().__init__()
        try:
            found = code.resolve(config.box)
        except InputError as error:
            raise InputError(f"loss.box: {error}") from error
        place = place_of(found)
        self.where = f"loss.box: '{config.box}'{f' ({place})' if place else ''}"
        """For messages."""
        self.loss: Any
        if inspect.isclass(found) and issubclass(found, nn.Module):
            with self.blamed(f"to be built with args {config.box_args}"), code.inside():
                self.loss = found(**config.box_args)
        elif callable(found) and not (inspect.isclass(found) or isinstance(found, nn.Module)):
            self.loss = partial(found, **config.box_args)
        else:  # One instance of a module would carry its state from trial to trial.
            raise self.refusal(f"is neither a function nor a module's class. {CONTRACT}")
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                raise self.refusal(
                    f"has the parameter '{name.removeprefix('loss.')}', which nothing would "
                    "train. Make it a buffer, or one of loss.box_args."
                )

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        # The user's code may take a mean over its pairs, so it gets only those that count,
        # although choosing them makes the host wait for a GPU.
        (rows,) = positive.nonzero(as_tuple=True)
        losses = predicted.new_zeros(len(predicted))
        if len(rows):
            found = self.loss(predicted[rows], target[rows])
            if not isinstance(found, Tensor) or found.numel() != len(rows):
                shape = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
                raise self.refusal(
                    f"returns {shape} for {len(rows)} pairs of boxes. It must return a tensor "
                    "with one loss for each pair, and not their mean or sum."
                )
            losses = losses.index_put((rows,), found.flatten().to(losses.dtype))
        return losses, Pair(predicted.detach(), target).iou

    @torch.no_grad()
    def advance(self, batches: float) -> None:
        """Workers share the mean of their buffers, and the first worker's counters."""
        for buffer in self.buffers() if dist.is_initialized() else ():
            if buffer.is_floating_point():
                dist.all_reduce(buffer)
                buffer /= dist.get_world_size()
            else:
                dist.broadcast(buffer, 0)

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{self.where} {problem}")

    @contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise self.refusal(f"fails {doing} ({located(error)}). {CONTRACT}") from error
