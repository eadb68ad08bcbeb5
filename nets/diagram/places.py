"""Where to look inside two models, to see what the difference between them does."""

from typing import NamedTuple

from nets.diagram.blocks import Blocks
from nets.diagram.changes import Model

MOST_PLACES = 4


class Places(NamedTuple):
    """Blocks whose outputs correspond. None at all stand for the features that the head reads."""

    baseline: tuple[str, ...] = ()
    variant: tuple[str, ...] = ()


def changed_places(baseline: Blocks, variant: Blocks) -> Places:
    """The edited blocks, if they are few and each has a counterpart. Otherwise none."""
    model = Model([], variant, baseline)
    formers = {name: block.name for name, block in model.formers.items()}
    successors = {old: new for new, old in formers.items()}
    pairs = []
    for mark, block, _, _ in model.changes:
        if mark == "adapted":
            continue
        if block.predicts:
            return Places()
        if mark == "removed":
            pairs.append((block.name, _counterpart(block.name, baseline, successors)))
        else:
            pairs.append((_counterpart(block.name, variant, formers), block.name))
    if not 0 < len(pairs) <= MOST_PLACES or not all(map(all, pairs)):
        return Places()
    # Of several layers in a row with one counterpart, the last has the whole change.
    last = {new: old for old, new in dict(pairs).items()}
    return Places(tuple(last.values()), tuple(last))


def _counterpart(name: str, blocks: Blocks, others: dict[str, str]) -> str:
    """Its name in the other model. A layer that was put into a chain has that of its input."""
    by_name = {block.name: block for block in blocks}
    while name not in others:
        block = by_name[name]
        if len(block.sources) != 1 or by_name[block.sources[0]].stride != block.stride:
            return ""
        name = block.sources[0]
    return others[name]
