"""From a model's settings to its graph: each key is one edit."""

from collections.abc import Iterator
from dataclasses import replace

from nets.config import NEAREST, ModelConfig, Part, as_part
from nets.errors import InputError
from nets.models.graph import CONCAT, SILU, Graph
from nets.models.layers import LEAKY, scaled
from nets.models.layout import stage, yolov7
from nets.models.official.modules import mapped_role
from nets.models.official.nodes import check_edits, file_graph
from nets.models.registry import ACTIVATION, FUSION, Role, key_and_role
from nets.places import PAPER_C3

TIMM_LEVELS = range(2, 6)


def graph_of(config: ModelConfig) -> Graph:
    if config.config:
        graph = file_graph(config)
        check_edits(graph, config)
    else:
        graph = yolov7(config.arch, config.width, [int(level[1]) for level in config.levels])
    if config.backbone is not None:
        graph = _without_backbone(graph)
    _check_places(graph, config)
    # An edit of one place comes after an edit of all such places, and so wins.
    for edit in (_activation, _sampling, _fusion, _c3, _attention, _blocks):
        graph = edit(graph, config)
    # Naming the usual up-sampler is no edit.
    usual = [
        name for name, node in graph.nodes.items() if (node.kind, node.part) == ("up", NEAREST)
    ]
    return graph.edited(*usual, part=None)


def modules_of(config: ModelConfig) -> Iterator[tuple[Role, Part]]:
    """What the settings put at each place, apart from `model.attention`."""
    for node in graph_of(config).nodes.values():
        if node.part and node.kind in config.modules:
            yield mapped_role(node.part.kind, len(node.sources)), node.part
        elif node.part:
            yield key_and_role(node.step)[1], node.part
        if node.fusion != CONCAT:
            yield FUSION, node.fusion
        if config.activation or node.activation not in (SILU, LEAKY):
            yield ACTIVATION, node.activation


def _without_backbone(graph: Graph) -> Graph:
    """A level above timm's coarsest keeps its own blocks."""
    names = list(graph.nodes)
    nodes = {name: graph.nodes[name] for name in names[names.index(stage(TIMM_LEVELS[-1])) + 1 :]}
    read = {source for node in nodes.values() for source in node.sources}
    features = {stage(level): 2**level for level in TIMM_LEVELS if stage(level) in read}
    return replace(graph, nodes=nodes, features=features)


def _activation(graph: Graph, config: ModelConfig) -> Graph:
    if config.activation is None:
        return graph
    return graph.edited(*graph.nodes, activation=as_part(config.activation))


def _sampling(graph: Graph, config: ModelConfig) -> Graph:
    for key, step in (("upsample", 0.5), ("downsample", 2)):
        if (choice := getattr(config, key)) is not None:
            places = [name for name, node in graph.nodes.items() if node.step == step]
            graph = _everywhere(graph, key, places, part=as_part(choice))
    return graph


def _fusion(graph: Graph, config: ModelConfig) -> Graph:
    if as_part(config.fusion) == CONCAT:
        return graph
    places = [name for name, node in graph.nodes.items() if len(node.sources) > 1]
    return _everywhere(graph, "fusion", places, fusion=as_part(config.fusion))


def _everywhere(graph: Graph, key: str, places: list[str], **change: Part) -> Graph:
    if not places:
        raise InputError(f"model.{key}: nothing in this model would use it. Remove it.")
    return graph.edited(*places, **change)


def _c3(graph: Graph, config: ModelConfig) -> Graph:
    if not config.c3:
        return graph
    # Shares are taken before the channels are rounded for the width.
    full = yolov7(config.arch, 1, [int(level[1]) for level in config.levels])
    for place, (share, tail_share) in _c3_layout(config).items():
        channels = full.nodes[place].outputs or 0
        hidden = scaled(int(channels * share), config.width)
        tail = scaled(int(channels * tail_share), config.width) if tail_share else None
        args = {"hidden": hidden, "depth": config.c3_depth, "tail": tail}
        graph = graph.edited(place, kind="c3", outputs=tail or hidden, args=args)
    return graph


def _c3_layout(config: ModelConfig) -> dict[str, tuple[float, float | None]]:
    return PAPER_C3 if config.c3 == "paper" else dict.fromkeys(config.c3, (1, None))


def _attention(graph: Graph, config: ModelConfig) -> Graph:
    """Mode `replace` leaves only the closing convolution. The modules live beside the graph."""
    places = [entry.at for entry in config.attention if entry.mode == "replace"]
    return graph.edited(*places, kind="conv", args={"kernel": 1})


def _blocks(graph: Graph, config: ModelConfig) -> Graph:
    for entry in config.blocks:
        graph = graph.edited(*entry.places, part=Part(kind=entry.kind, args=entry.args))
    return graph


def _check_places(graph: Graph, config: ModelConfig) -> None:
    """Refuse edits at places that this model lacks, or that cannot take them."""
    reason = "" if config.backbone is None else " once model.backbone is set"
    elans = [name for name, node in graph.nodes.items() if node.kind == "elan"]
    blocks = [place for entry in config.blocks for place in entry.places]
    for key, places, known in (
        ("blocks", blocks, list(graph.nodes)),
        ("attention", [entry.at for entry in config.attention], graph.places),
    ):
        for place in places:
            if place not in known:
                raise InputError(
                    f"model.{key}: {place} does not exist in this model{reason}. "
                    f"Its places are {', '.join(known)}."
                )
    for place in _c3_layout(config):
        if place not in elans:
            raise InputError(
                f"model.c3: {place} is not an ELAN block of this model{reason}. "
                f"Choose from: {', '.join(elans)}."
            )
    replacers: dict[str, str] = {}
    for place, key in config.replacements():
        _claim(replacers, place, key)
    elans = [name for name in elans if name not in blocks]
    for entry in config.attention:
        if entry.mode != "after" and entry.at not in elans and not config.config:
            raise InputError(
                f"model.attention: mode '{entry.mode}' needs an ELAN block, and {entry.at} is not "
                f"one in this model{reason}. Use mode 'after', or one of: {', '.join(elans)}."
            )


def _claim(replacers: dict[str, str], place: str, key: str) -> None:
    if other := replacers.get(place):
        both = f"two entries of {key}" if other == key else f"{key} and {other}"
        raise InputError(f"{both} both replace {place}. Remove one of the two.")
    replacers[place] = key
