"""What every detector offers to training, evaluation and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from pydantic import Field, InstanceOf
from torch import Tensor, nn

from nets.config import LossConfig, ModelConfig, Section
from nets.evaluation.caps import Caps
from nets.samples import Targets
from nets.usercode import Code

Criterion = Callable[[Sequence[Tensor], Targets], dict[str, Tensor]]
"""From a forward pass's outputs to named scalar terms, whose sum is the mean loss per image."""


class ModelSpec(Section):
    """All that is needed to rebuild a model's structure. Stored inside its weights file."""

    config: ModelConfig
    classes: tuple[str, ...]
    image_size: int
    blended: tuple[int, ...] = ()
    """The entries of `config.attention` that were added to trained weights, behind a gain."""
    code: InstanceOf[Code] | None = Field(default=None, exclude=True)
    """The user's modules that `config` names. Unset, they are captured when the model is built."""


class Detector(nn.Module, ABC):
    """A detector, split into a part with static shapes (`forward`) and the parts after it."""

    spec: ModelSpec

    @abstractmethod
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """RGB images (B, 3, H, W) in [0, 1], sides multiples of 32, to raw outputs.

        It is the same in training and evaluation, and is captured in a CUDA graph: no host
        synchronisation and no shape that depends on the pixels.
        """

    @abstractmethod
    def criterion(self, config: LossConfig, *, side: int = 0) -> Criterion:
        """The training loss, for square inputs of `side`, by default `spec.image_size`.

        It is called under autocast.
        """

    @abstractmethod
    def decode(self, outputs: Sequence[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Candidates before NMS for inputs of (height, width) `size`, in fp32.

        Returns boxes (B, K, 4) as x1, y1, x2, y2 in input pixels, and scores (B, K, classes).
        """

    def decode_within(
        self, outputs: Sequence[Tensor], size: tuple[int, int], caps: Caps | None
    ) -> tuple[Tensor, Tensor]:
        """`decode` with enough candidates for `caps`, or without them for whatever the images hold.

        Only a detector that leaves candidates out of `decode` has to override it.
        """
        return self.decode(outputs, size)

    @abstractmethod
    def folded(self) -> "Detector":
        """A copy in evaluation mode that computes the same with fewer operations."""
