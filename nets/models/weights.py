"""Weights files: writing ours, reading ours and the official ones, and starting from either."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from nets.config import YOLO_ARCHS, Fraction, ModelConfig, Section
from nets.errors import InputError
from nets.files import atomic
from nets.models.attention.site import module_paths
from nets.models.base import Detector, ModelSpec
from nets.models.build import assemble
from nets.models.official.alignment import renumbered
from nets.models.official.checkpoint import read_official
from nets.models.response import Response, responds, response
from nets.models.seen import Seen
from nets.models.yolo import Yolo
from nets.usercode import Code, unchanged

FORMAT_VERSION = 2
METADATA_KEY = "detector"
"""One key holds everything, because safetensors writes several in a different order each time."""
OFFICIAL_SUFFIXES = (".pt", ".pth")


class Header(Section):
    """A file of format 1 has only the first three fields."""

    format: int = FORMAT_VERSION
    spec: ModelSpec
    confidence: Fraction | None = None
    code: dict[str, str] | None = None
    """A checksum of each of the user's files that the model runs. The files are kept apart."""
    response: Response = []
    seen: Seen | None = None


@dataclass(frozen=True)
class LoadedModel:
    model: Detector
    """On the CPU, in evaluation mode, unfolded."""
    confidence: float | None
    """The score threshold that was stored with it."""
    seen: Seen | None = None
    format: int = FORMAT_VERSION


@dataclass(frozen=True)
class WeightReport:
    loaded: int
    fresh: list[str]
    """The model's tensors that keep their initial values."""
    unused: list[str]
    """The file's tensors that have no place in the model."""

    def summary(self) -> str:
        sentences = [f"Loaded {self.loaded} of {self.loaded + len(self.fresh)} tensors."]
        if self.fresh:
            sentences.append(f"Not loaded: {_by_block(self.fresh)}.")
        if self.unused:
            sentences.append(f"Unused in the file: {_by_block(self.unused)}.")
        return " ".join(sentences)


def block_of(tensor: str) -> str:
    return ".".join(tensor.split(".")[:2])


def _by_block(names: Sequence[str]) -> str:
    blocks = [block_of(name) for name in names]
    return ", ".join(f"{block} ({blocks.count(block)})" for block in dict.fromkeys(blocks))


def save_model(
    model: Detector, path: Path, confidence: float | None = None, seen: Seen | None = None
) -> None:
    """Write `model`, unfolded, with all that is needed to rebuild it but the user's code."""
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    spec, rebuilt = model.spec, assemble(model.spec)
    rebuilt.load_state_dict(tensors)
    header = Header(
        spec=spec,
        confidence=confidence,
        code=spec.code.manifest if spec.code else None,
        response=response(rebuilt),
        seen=seen,
    ).model_dump(mode="json")
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, {METADATA_KEY: json.dumps(header, sort_keys=True)}))


def load_model(path: Path, code: Code | None = None) -> LoadedModel:
    """The model in one of our files or in an official `.pt` file, exactly as it was trained.

    A file holds no code. A model with the user's own modules runs `code`, or else the files that
    can be imported here, if they are still those that trained it.
    """
    header, tensors = read_weights(path)
    try:
        model = assemble(header.spec.model_copy(update={"code": _code(header, code)}))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    report = match(model, tensors)
    if report.fresh or report.unused:
        raise InputError(
            f"{path}: its tensors do not fit the model that it describes. {report.summary()} "
            "Restore the code that it was trained with."
        )
    model.load_state_dict(tensors)
    if not responds(model, header.response):
        raise InputError(
            f"{path}: this model computes something else here than when it was trained. A layer "
            "of it has changed, in `nets` or in a library such as timm. Restore that version."
        )
    return LoadedModel(model.eval(), header.confidence, header.seen, header.format)


def _code(header: Header, given: Code | None) -> Code | None:
    if header.code is None or (given and given.manifest == header.code):
        return given
    try:
        return unchanged(header.code)
    except InputError as error:
        raise InputError(
            f"{error} A weights file holds no code. Give the model's URI or the folder that holds "
            "its code.zip, which is then run, or restore the file."
        ) from None


def read_header(path: Path) -> Header:
    return read_weights(path)[0]


def load_starting_weights(model: Detector, path: Path) -> WeightReport:
    """Copy in each of the file's tensors whose name and shape the model has, anchors included."""
    return load_matching(model, *read_for(model.spec.config, path), path)


def load_matching(
    model: Detector, header: Header, tensors: dict[str, Tensor], path: Path
) -> WeightReport:
    """The same, from what `read_for` gave for `path`. It leaves `tensors` as they are."""
    tensors = dict(tensors)
    ours, theirs = model.spec.config, header.spec.config
    # Across sizes a few tensors agree in name and shape by chance, which is no starting point.
    if ours.width != theirs.width or (
        ours.arch != theirs.arch and {ours.arch, theirs.arch} & set(YOLO_ARCHS)
    ):
        raise InputError(
            f"model.weights: {path} holds {theirs.arch} at width {theirs.width:g}, which cannot "
            f"start {ours.arch} at width {ours.width:g}. Match model.arch and model.width to the "
            "file, or set model.weights to scratch."
        )
    if isinstance(model, Yolo) and ours.anchored and "anchors" in tensors:
        tensors["anchors"] = _anchors_by_level(model, tensors)
    tensors = _with_attention_moved(tensors, moved_attention(theirs, ours))
    report = match(model, tensors)
    for name in report.unused:
        del tensors[name]
    model.load_state_dict(tensors, strict=False)
    return report


def moved_attention(theirs: ModelConfig, ours: ModelConfig) -> dict[str, str]:
    """The new path of each attention module that now has another number among those of its kind."""
    free = dict(zip(module_paths(ours.attention), ours.attention, strict=True))
    moved = {}
    for old, entry in zip(module_paths(theirs.attention), theirs.attention, strict=True):
        if new := next((path for path in free if free[path] == entry), None):
            del free[new]
            moved[old] = new
    return {old: new for old, new in moved.items() if old != new}


def _with_attention_moved(tensors: dict[str, Tensor], moved: dict[str, str]) -> dict[str, Tensor]:
    kept, renamed = {}, {}
    for name, tensor in tensors.items():
        path = ".".join(name.replace(".gains.", ".", 1).split(".")[:3])
        if new := moved.get(path):
            before, after = (f".{each.rpartition('.')[2]}" for each in (path, new))
            renamed[name.replace(before, after, 1)] = tensor
        elif path not in moved.values():
            kept[name] = tensor
    return kept | renamed


def _anchors_by_level(model: Yolo, tensors: dict[str, Tensor]) -> Tensor:
    """The model's anchors, with those of the file at the levels that both have."""
    anchors = tensors["anchors"]
    if anchors.shape[1:] != model.anchors.shape[1:]:
        return anchors
    levels = {name.split(".")[1] for name in tensors if name.startswith("detect.")}
    stored = dict(zip(sorted(levels, key=int), anchors, strict=True))
    return torch.stack([stored.get(key, model.anchors[n]) for n, key in enumerate(model.detect)])


def match(model: Detector, tensors: dict[str, Tensor]) -> WeightReport:
    own = model.state_dict()
    fitting = {name for name in own if name in tensors and tensors[name].shape == own[name].shape}
    return WeightReport(
        loaded=len(fitting),
        fresh=[name for name in own if name not in fitting],
        unused=[name for name in tensors if name not in fitting],
    )


def read_for(config: ModelConfig, path: Path) -> tuple[Header, dict[str, Tensor]]:
    """The file, with a model file's layers numbered as they are in the model of `config`."""
    header, tensors = read_weights(path, config)
    if not (config.config or header.spec.config.config):
        return header, tensors
    try:
        theirs, tensors = renumbered(header.spec.config, tensors, config)
    except InputError as error:
        raise InputError(f"model.weights: {path}: {error}") from None
    spec = header.spec.model_copy(update={"config": theirs})
    return header.model_copy(update={"spec": spec}), tensors


def read_weights(
    path: Path, starting: ModelConfig | None = None
) -> tuple[Header, dict[str, Tensor]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a .safetensors or official .pt weights file.")
    if path.suffix.lower() in OFFICIAL_SUFFIXES:
        checkpoint = read_official(path, starting)
        return Header(spec=checkpoint.spec), checkpoint.tensors
    try:
        with safe_open(path, "pt") as file:
            header = _header(path, (file.metadata() or {}).get(METADATA_KEY))
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a readable safetensors file ({error}). If it is incomplete, copy it "
            "again. An official checkpoint's name must end in .pt."
        ) from error


def _header(path: Path, text: str | None) -> Header:
    if text is None:
        raise InputError(f"{path} describes no detector. Give a weights file from this product.")
    try:
        fields = json.loads(text)
        if fields["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has weights format {fields['format']}, and this version reads up to "
                f"{FORMAT_VERSION}. Upgrade to read it."
            )
        return Header.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} has a damaged model description: {error}") from error
