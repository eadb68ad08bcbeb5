"""From a node of the graph and the shapes of its sources to a module and the shape it gives."""

from collections.abc import Sequence

from torch import nn

from nets.config import ModelConfig, Part
from nets.models.blocks import C3, Concat, Down, Elan, Nearest, Spp, StridedDown, Up
from nets.models.graph import CONCAT, Node, Shape
from nets.models.layers import LEAKY, Activation, Conv, RepConv
from nets.models.official.building import known_layer
from nets.models.official.modules import mapped_layer
from nets.models.plugs import FusionPlug, Plug, Use, probe_shape
from nets.models.registry import ACTIVATION, FUSION, Role, is_own, key_and_role
from nets.models.seeding import seeded
from nets.usercode import Code


class Builder:
    def __init__(
        self, node: Node, sources: Sequence[Shape], config: ModelConfig, code: Code, seed: int
    ) -> None:
        self.node, self.sources, self.config, self.code = node, sources, config, code
        self.seed = seed
        self.inputs = sources[0].channels
        self.outputs = node.outputs or self.inputs
        self.stride = int(sources[0].stride * node.step)
        self.activation = self._activation()

    def build(self) -> tuple[nn.Module, Shape]:
        if self.node.origin:
            return self._file_layer()
        module, channels = self._joining() if len(self.sources) > 1 else self._single()
        return module, Shape(channels, self.stride)

    def _file_layer(self) -> tuple[nn.Module, Shape]:
        node = self.node
        if node.kind in self.config.modules:
            return mapped_layer(node, self.sources, self.activation, self.code)
        module, shape = known_layer(node, self.sources, self.activation, self.config.width < 1)
        self.outputs = shape.channels
        return self._part(self.inputs) or module, shape

    def _single(self) -> tuple[nn.Module, int]:
        return self._part(self.inputs) or self._layer(), self.outputs

    def _joining(self) -> tuple[nn.Module, int]:
        """A block that resamples its first source and joins it with the second."""
        node, outputs, skip = self.node, self.outputs, self.sources[1].channels
        if node.kind == "up":
            sampler = self._part(outputs) or Nearest()
            fusion, channels = self._fusion([outputs, outputs])
            return Up(self.inputs, skip, outputs, self.activation, sampler, fusion), channels
        fusion, channels = self._fusion([outputs, skip])
        if node.kind == "down" and not node.part:
            return Down(self.inputs, outputs // 2, self.activation, fusion), channels
        return StridedDown(self._single()[0], fusion), channels

    def _layer(self) -> nn.Module:
        inputs, outputs, activation, args = (
            self.inputs,
            self.outputs,
            self.activation,
            self.node.args,
        )
        match self.node.kind:
            case "stem":
                stem = nn.Sequential()
                for channels, stride in args["layers"]:
                    stem.append(Conv(inputs, channels, activation, 3, stride))
                    inputs = channels
                return stem
            case "conv":
                return Conv(inputs, outputs, activation, stride=int(self.node.step), **args)
            case "repconv":
                return RepConv(inputs, outputs, activation)
            case "elan":
                return Elan(inputs, outputs, activation, **args)
            case "c3":
                return C3(inputs, args["hidden"], activation, args["depth"], args["tail"])
            case "spp":
                return Spp(inputs, outputs, activation, **args)
            case "down":
                return Down(inputs, outputs // 2, activation, Concat())
            case "pool":
                return nn.MaxPool2d(2)
        raise ValueError(f"{self.node.name} is of the unknown kind {self.node.kind}")

    def _part(self, inputs: int) -> Plug | None:
        """The module that the settings put here, if any."""
        node = self.node
        if node.part is None:
            return None
        key, role = key_and_role(node.step)
        if any(node.name in entry.places for entry in self.config.blocks):
            key = "blocks"
        shape = probe_shape(inputs, self.sources[0].stride, node.step)
        wanted = (shape[0], self.outputs, *(int(side / node.step) for side in shape[2:]))
        arguments = self._arguments(node.part, inputs, self.outputs)
        with seeded(self.seed, f"{node.name} part"):  # Unmoved by what else is at this place.
            return Plug(self._use(role, key, node.part, shape), arguments, wanted, self.code)

    def _fusion(self, channels: list[int]) -> tuple[nn.Module, int]:
        part = self.node.fusion
        if part == CONCAT:
            return Concat(), sum(channels)
        shape = probe_shape(sum(channels), self.stride)
        use = self._use(FUSION, "fusion", part, shape, channels)
        wanted = (shape[0], None, *shape[2:])
        with seeded(self.seed, f"{self.node.name} fusion"):
            plug = FusionPlug(use, self._arguments(part, channels), wanted, self.code)
        return plug, plug.output_shape[1]

    def _activation(self) -> Activation:
        part = self.node.activation
        if part.kind.lower() == "silu" and not part.args:
            return "silu"
        if part.kind.lower() == LEAKY.kind.lower() and part.args == LEAKY.args:
            return "leaky"

        def make(channels: int) -> nn.Module:
            shape = probe_shape(channels, 32)
            use = Use(ACTIVATION, part, f"model.activation: '{part.kind}'", shape)
            return Plug(use, [channels], shape, self.code)

        return make

    def _arguments(self, part: Part, *channels: object) -> tuple:
        """Only a built-in is given the model's activation."""
        return channels if is_own(part.kind) else (*channels, self.activation)

    def _use(
        self, role: Role, key: str, part: Part, shape: tuple[int, ...], split: Sequence[int] = ()
    ) -> Use:
        where = f"model.{key}: '{part.kind}' at {self.node.name}"
        return Use(role, part, where, shape, tuple(split))
