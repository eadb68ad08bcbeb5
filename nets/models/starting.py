"""Starting an edited model from the weights of another, without the shock of the edit.

An inserted attention module starts as the identity. The blocks that differ are listed here, and
`nets.training.adaptation` fits them before the training proper.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from nets.config import Attention
from nets.models.base import Detector, ModelSpec
from nets.models.build import assemble, build
from nets.models.edits import graph_of
from nets.models.registry import own_kinds
from nets.models.response import responds
from nets.models.weights import (
    Header,
    WeightReport,
    block_of,
    load_starting_weights,
    match,
    read_for,
)
from nets.models.yolo import Yolo

OUTPUT_LAYERS = "detect"


@dataclass(frozen=True)
class Start:
    model: Detector
    report: WeightReport
    to_fit: tuple[str, ...] = ()
    """The modules that are fitted first, by name."""
    teacher: Yolo | None = None
    """The file's model, whose features they are fitted to. None if it needs code that is absent."""

    @property
    def adapts(self) -> bool:
        return bool(self.to_fit or self.model.spec.blended)

    def summary(self) -> str:
        sizes = {name: tensor.numel() for name, tensor in self.model.named_parameters()}
        fresh = sum(sizes.get(name, 0) for name in self.report.fresh)
        # Rounded down, so that only a whole model reads 100%.
        share = 1000 * (sum(sizes.values()) - fresh) // sum(sizes.values()) / 10
        sentences = [f"{share:g}% of the parameters.", self.report.summary()]
        spec = self.model.spec
        entries = [spec.config.attention[index] for index in spec.blended]
        if inserted := [f"{entry.kind} at {entry.at}" for entry in entries]:
            sentences.append(f"Blended in by a learned gain: {', '.join(inserted)}.")
        if self.to_fit:
            listed = (
                ", ".join(self.to_fit) if len(self.to_fit) < 9 else f"{len(self.to_fit)} blocks"
            )
            sentences.append(f"Fitted first: {listed}.")
        return " ".join(sentences)


def start_from(spec: ModelSpec, path: Path, seed: int = 0, *, download: bool = False) -> Start:
    """The model of `spec`, with all that the weights file has for it."""
    header, tensors = read_for(spec.config, path)
    source = header.spec
    spec = spec.model_copy(update={"blended": tuple(_blended(spec, source))})
    model = build(spec, seed, download=download)
    report = load_starting_weights(model, path)
    if not isinstance(model, Yolo):
        return Start(model, report)
    fresh = list(dict.fromkeys(map(block_of, report.fresh)))
    to_fit = list(_changed_blocks(model, source, fresh))
    # With other classes every variant starts with new output layers, the baseline included.
    if len(spec.classes) == len(source.classes):
        to_fit += [name for name in fresh if name.startswith(OUTPUT_LAYERS)]
    if not to_fit:
        return Start(model, report)
    teacher = _teacher(header, tensors, model.spec)
    if teacher is None:  # Only the labels are left to learn from, through working output layers.
        to_fit += [n for n in fresh if n.startswith(OUTPUT_LAYERS) and n not in to_fit]
    return Start(model, report, tuple(to_fit), teacher)


def _blended(spec: ModelSpec, source: ModelSpec) -> Iterator[int]:
    """The attention entries that the file lacks, or that were blended in it already."""
    trained = [e for n, e in enumerate(source.config.attention) if n not in source.blended]
    for index, entry in enumerate(spec.config.attention):
        if entry in trained:
            trained.remove(entry)
        elif entry.mode != "replace":
            yield index


def _changed_blocks(model: Yolo, source: ModelSpec, fresh: Sequence[str]) -> Iterator[str]:
    ours, theirs = model.spec.config, source.config
    if ours.backbone not in (None, theirs.backbone) and not ours.pretrained_backbone:
        yield "backbone.net"
    nodes = graph_of(theirs).nodes
    removed = {entry.at for entry in theirs.attention if entry not in ours.attention}
    replaced = {entry.at for entry in ours.attention if _replaces_anew(entry, theirs.attention)}
    for name, node in model.graph.nodes.items():
        if node != nodes.get(name) or name in (*fresh, *removed):
            yield name
        if name in replaced:
            yield f"attention.{name.replace('.', '_')}"


def _replaces_anew(entry: Attention, earlier: Sequence[Attention]) -> bool:
    return entry.mode == "replace" and entry not in earlier


def _teacher(header: Header, tensors: dict[str, Tensor], spec: ModelSpec) -> Yolo | None:
    """A weights file holds no code, so the file's model can run only what the new one names."""
    source = header.spec
    if not set(own_kinds(source.config)) <= set(own_kinds(spec.config)):
        return None
    teacher = assemble(source.model_copy(update={"code": spec.code}))
    report = match(teacher, tensors)
    if report.fresh or report.unused or not isinstance(teacher, Yolo):
        return None
    teacher.load_state_dict(tensors)
    if not responds(teacher, header.response):  # Its modules have been edited since.
        return None
    return teacher.eval().requires_grad_(False)
