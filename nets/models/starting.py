"""Starting an edited model from the weights of another, without the shock of the edit.

An inserted attention module starts as the identity. The blocks that differ are listed here, and
`nets.training.adaptation` fits them before the training proper.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from nets.models.attention.site import module_paths
from nets.models.base import Detector, ModelSpec
from nets.models.build import assemble, build
from nets.models.edits import graph_of
from nets.models.graph import Node
from nets.models.registry import own_kinds
from nets.models.response import responds
from nets.models.weights import (
    Header,
    WeightReport,
    block_of,
    load_matching,
    match,
    moved_attention,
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
    reordered: bool = False
    """Whether attention modules load from other names than their own."""

    @property
    def adapts(self) -> bool:
        return bool(self.to_fit or self.model.spec.blended or self.reordered)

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
    report = load_matching(model, header, tensors, path)
    if not isinstance(model, Yolo):
        return Start(model, report)
    fresh = list(dict.fromkeys(map(block_of, report.fresh)))
    to_fit = [*_changed_blocks(model, source, fresh), *_unloaded_attention(spec, report)]
    # With other classes every variant starts with new output layers, the baseline included.
    if len(spec.classes) == len(source.classes):
        to_fit += _changed_outputs(model, source, fresh)
    if not to_fit:
        return Start(model, report, reordered=bool(moved_attention(source.config, spec.config)))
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
    # A change at a place without weights is made up for by the blocks that read it.
    weightless = removed & model.graph.features.keys()
    for name, node in model.graph.nodes.items():
        old, has_weights = nodes.get(name), bool([*model.get_submodule(name).parameters()])
        changed = old is None or replace(old, activation=node.activation) != node
        changed |= name in (*fresh, *removed) or not weightless.isdisjoint(node.sources)
        if has_weights and (changed or _activation(old) != _activation(node)):
            yield name
        elif changed:
            weightless.add(name)


def _activation(node: Node | None) -> object:
    """Its name may be written in any letter case."""
    return node and (node.activation.kind.lower(), node.activation.args)


def _changed_outputs(model: Yolo, source: ModelSpec, fresh: Sequence[str]) -> Iterator[str]:
    """A head's towers have the activation of the block that they read."""
    nodes, towers = graph_of(source.config).nodes, model.spec.config.head != "anchors"
    for place, key in zip(model.graph.outputs, model.detect, strict=True):
        other = _activation(nodes.get(place)) != _activation(model.graph.nodes[place])
        if (name := f"{OUTPUT_LAYERS}.{key}") in fresh or (towers and other):
            yield name


def _unloaded_attention(spec: ModelSpec, report: WeightReport) -> Iterator[str]:
    """The modules that are neither loaded nor blended in, as when their block's width changed."""
    for index, path in enumerate(module_paths(spec.config.attention)):
        if index not in spec.blended and any(n.startswith(f"{path}.") for n in report.fresh):
            yield path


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
