"""Reads checkpoints of the official YOLOv7 code without running any of their pickled code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nets.config import ModelConfig, Part
from nets.errors import InputError
from nets.modelfile import AUXILIARY_HEAD, KEYS, ModelFile, parse_model_file
from nets.models.base import ModelSpec
from nets.models.build import assemble
from nets.models.layout import ARCHITECTURES
from nets.models.official.kinds import KINDS
from nets.models.official.names import HEADS, by_layer, head_tensors, rename
from nets.models.response import agree, sampled

IMAGE_SIZE = 640
"""The checkpoints do not record the size that they were trained at. This is the official one."""
STOOD_IN = (
    *("models.", "utils.activations.", "torch.nn.modules."),
    *("numpy.ndarray", "numpy.dtype", "numpy.core.multiarray.", "numpy._core.multiarray."),
)
"""The starts of the pickled names that a checkpoint may hold. None is imported."""
ABSENT = Part(kind="torch.nn:Identity")
"""Holds the place of a fork's module that nothing maps."""


class _StandIn:
    """Takes the place of a pickled class or function, and only keeps the attributes it is given."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state if isinstance(state, dict) else {}


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    tensors: dict[str, Tensor]
    """Under our names."""


def read_official(path: Path, starting: ModelConfig | None = None) -> Checkpoint:
    """The model in an official `.pt` file: its moving average if it has one.

    An unedited YOLOv7 or tiny is read as that `model.arch`, unless the model that it is `starting`
    has a model file. Any other is read through the model file that the checkpoint carries.
    """
    checkpoint = _unpickle(path)
    model = (checkpoint.get("ema") or checkpoint.get("model")) if type(checkpoint) is dict else None
    if not (isinstance(model, _StandIn) and type(model).__name__ == "Model"):
        raise InputError(
            f"{path} holds no YOLOv7 model under 'model' or 'ema'. Give an official checkpoint, "
            "or a .safetensors file from this product."
        )
    try:
        return _convert(model, path, starting)
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a standard YOLOv7 checkpoint ({type(error).__name__}: {error}). Give "
            "one that the official training code saved, with its batch norms and its model file."
        ) from error


def _unpickle(path: Path) -> Any:
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if not (foreign := [name for name in names if not name.startswith(STOOD_IN)]):
            stand_ins = [(type(name.rpartition(".")[2], (_StandIn,), {}), name) for name in names]
            with torch.serialization.safe_globals([*stand_ins]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive or pickle fails in many ways.
        raise InputError(
            f"{path} is not a readable PyTorch checkpoint ({type(error).__name__}). "
            "It may be an incomplete download: fetch or copy it again."
        ) from error
    raise InputError(
        f"{path} names {', '.join(sorted(foreign))}, which a YOLOv7 checkpoint does not contain. "
        "It was refused, and nothing in it was run."
    )


def _modules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in module.state["_modules"].items():
        if child is not None:
            yield from _modules(child, f"{prefix}{name}.")


def _convert(model: Any, path: Path, starting: ModelConfig | None) -> Checkpoint:
    modules = dict(_modules(model))
    official = {
        prefix + name: tensor.detach().to(torch.float32 if tensor.is_floating_point() else None)
        for prefix, module in modules.items()
        for name, tensor in (module.state["_parameters"] | module.state["_buffers"]).items()
        if tensor is not None
    }
    content, names = model.state.get("yaml", {}), model.state.get("names")
    if "backbone" not in content:
        return _as_arch(official, modules, content, names)
    file = _model_file(content, path)
    file = file.model_copy(update={"name": str(model.state.get("yaml_file", path.name))})
    head, unknown = f"model.{file.head.number}", {each.module for each in file.layers} - {*KINDS}
    mapped = dict.fromkeys(unknown, ABSENT) | starting.modules if starting else {}
    strides = [int(stride) for stride in modules[f"{head}."].state["stride"]]
    tensors = by_layer(official, file, {*unknown, *mapped}) | head_tensors(official, head, strides)
    layered = _checkpoint(ModelConfig(config=file, modules=mapped), tensors, names)
    if unknown or (starting and starting.config):
        return layered
    try:
        standard = _as_arch(official, modules, content, names)
        return standard if agree(_outputs(standard), _outputs(layered)) else layered
    except (KeyError, ValueError, RuntimeError, InputError):
        return layered


def _model_file(content: Mapping[str, Any], path: Path) -> ModelFile:
    """An auxiliary head serves only training, so it is left out with the layers that feed it."""
    content = {key: value for key, value in content.items() if key in KEYS}
    *rows, (sources, repeats, module, args) = content["head"]
    if module != AUXILIARY_HEAD:
        return parse_model_file(content, str(path))
    lead = [sources[: len(sources) // 2], repeats, "IDetect", args]
    file = parse_model_file(content | {"head": [*rows, lead]}, str(path))
    needed = set(file.head.sources)
    for layer in reversed(file.layers):
        needed.update(layer.sources if layer.number in needed else ())
    layers = tuple(layer for layer in file.layers if layer.number in needed)
    return file.model_copy(update={"layers": layers})


def _as_arch(
    official: Mapping[str, Tensor], modules: Mapping[str, Any], content: Mapping, names: Any
) -> Checkpoint:
    arch = next((arch for arch, head in HEADS.items() if f"{head}.anchors" in official), None)
    if arch is None:
        raise ValueError("its head is neither layer 105 nor layer 77")
    activation = type(modules["model.0.act."]).__name__
    if activation != ARCHITECTURES[arch].activation.kind:
        raise ValueError(f"its activation is {activation}")
    config = ModelConfig.model_validate({"arch": arch, "width": content.get("width_multiple", 1.0)})
    return _checkpoint(config, rename(official, arch), names)


def _checkpoint(config: ModelConfig, tensors: dict[str, Tensor], names: Any) -> Checkpoint:
    outputs = next(len(tensors[name]) for name in reversed(tensors) if name.endswith(".scale"))
    count = outputs // tensors["anchors"].shape[1] - 5
    classes = tuple(str(names[index] if names else index) for index in range(count))
    return Checkpoint(ModelSpec(config=config, classes=classes, image_size=IMAGE_SIZE), tensors)


@torch.no_grad()
def _outputs(checkpoint: Checkpoint) -> list[list[float]]:
    """An edit may keep every tensor's name and shape, and show only in what is computed."""
    model: Any = assemble(checkpoint.spec).eval()
    model.load_state_dict(checkpoint.tensors, assign=True)
    image = torch.rand(1, 3, 32, 256, generator=torch.Generator().manual_seed(0))
    features = model.features(image)
    outputs = (features[place] for place in model.graph.outputs)
    return sampled(x / x.abs().max().clamp(min=1e-30) for x in outputs)
