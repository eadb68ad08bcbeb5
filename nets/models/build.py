"""From a model's settings to the model."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

from nets.config import YOLO_ARCHS, ModelConfig
from nets.errors import InputError
from nets.models.base import Detector, ModelSpec
from nets.models.plugs import plugged
from nets.models.registry import named_parts, own_kinds
from nets.models.response import Response, agree, sampled
from nets.models.seeding import seeded
from nets.models.yolo import Yolo
from nets.usercode import Code, capture

YOLO_KEYS = (
    *("attention", "c3", "backbone", "blocks", "levels"),
    *("upsample", "downsample", "fusion", "activation", "head"),
)
"""The keys that edit a graph, which the comparison detectors do not have."""


def build(spec: ModelSpec, seed: int = 0, *, download: bool = False) -> Detector:
    """A model on the CPU, in training mode. Layers of equal name and shape start equal for a seed.

    ImageNet weights are fetched only if both `download` and `model.pretrained_backbone` are set.
    `model.weights` is not read here: see `nets.models.weights.load_starting_weights`.
    """
    model = assemble(spec, seed, download=download)
    if isinstance(model, Yolo):
        model.draw(seed)
    return model


def assemble(spec: ModelSpec, seed: int = 0, *, download: bool = False) -> Detector:
    """The model's structure, for counting or loading into. Its weights may be unset memory."""
    _check_keys(spec.config)
    if not spec.classes:
        raise InputError("A detector needs at least one class, and the dataset names none.")
    download = download and spec.config.pretrained_backbone
    if spec.config.arch in YOLO_ARCHS:
        return Yolo(with_code(spec), seed, download)
    # torchvision's detectors and timm take seconds to import, and YOLO needs neither.
    from nets.models.comparison.registry import DETECTORS

    return DETECTORS[spec.config.arch](spec, seed, download)


def traceable(spec: ModelSpec) -> tuple[Detector, Tensor]:
    """A model in evaluation mode and one image for it, for following a pass rather than using it.

    Both hold no values, unless there are modules of the user's, which may look at them.
    """
    size = (1, 3, spec.image_size, spec.image_size)
    if own_kinds(spec.config):
        return build(spec).eval(), torch.full(size, 0.5).to(memory_format=torch.channels_last)
    return assemble(spec).to("meta").eval(), torch.empty(size, device="meta")


def with_code(spec: ModelSpec, root: Path | None = None) -> ModelSpec:
    """`spec` with a snapshot of the user's modules that it names, if it has none yet.

    A model that names none has no code, even if it was trained with a loss of the user's.
    """
    if not (kinds := own_kinds(spec.config)):
        return spec.model_copy(update={"code": None})
    if spec.code:
        return spec
    arguments = (value for part in named_parts(spec.config) for value in part.args.values())
    code = faithful_snapshot(kinds, partial(_own_response, spec), arguments, root)
    return spec.model_copy(update={"code": code})


def faithful_snapshot(
    kinds: Sequence[str],
    respond: Callable[[Code], Response],
    arguments: Iterable[object],
    root: Path | None = None,
) -> Code:
    """A snapshot in which `respond` gets from these import paths what it gets from the files."""
    in_place: list[Response] = []
    code = capture(
        kinds,
        lambda live: in_place.extend(respond(live) for _ in range(2)),
        mentioned=[value for value in arguments if isinstance(value, str)],
        root=root,
    )
    # A module may look for a file that the snapshot lacks, and quietly do without it.
    try:
        if agree(in_place[0], respond(code)) or not agree(*in_place):
            return code
        problem = f"{', '.join(kinds)} computes something else."
    except InputError as error:
        problem = str(error)
    raise InputError(
        f"{problem}\nThat happens only in the snapshot of your code, which trials run. It holds "
        f"{', '.join(sorted(code.files))}. Name any other file or folder by its absolute path, and "
        "make sure that the module can be imported twice."
    )


def _own_response(spec: ModelSpec, code: Code) -> Response:
    """Builds the settings' modules from `code`, and runs each in evaluation and in training."""
    model, outputs = assemble(spec.model_copy(update={"code": code})), []
    for (name, module, use), training in product(plugged(model), (False, True)):
        # A failure in training is reported by `examine`, or by an attention module's trial.
        with code.inside(), seeded(0, name), torch.no_grad(), suppress(Exception):
            outputs.append(use.run(module.train(training), use.example()))
    return sampled(outputs)


def _check_keys(config: ModelConfig) -> None:
    if config.arch in YOLO_ARCHS:
        if config.pretrained_backbone and config.backbone is None:
            raise InputError(
                f"model.pretrained_backbone: the backbone of {config.arch} has no ImageNet weights."
                " Set model.backbone to a timm model, or start from a file with model.weights."
            )
        return
    for key in YOLO_KEYS:
        if getattr(config, key) != ModelConfig.model_fields[key].default:
            raise InputError(
                f"model.{key} applies only to {' and '.join(YOLO_ARCHS)}, and model.arch is "
                f"{config.arch}. Remove model.{key} from this variant."
            )
    if config.pretrained_backbone and config.width != 1:
        raise InputError(
            f"model.pretrained_backbone: ImageNet weights fit only model.width 1, not "
            f"{config.width:g}. Change one of the two."
        )
