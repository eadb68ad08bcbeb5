"""Where blocks and edges go: a band of columns for each path, and a band of lines for each stride.

All of it follows from the wiring, so any graph can be drawn, whatever its blocks are called.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, count, pairwise
from typing import NamedTuple

from nets.diagram.blocks import Block, Blocks

HEAD = 1000
"""The path after all others. They are numbered from 0, and the odd ones lead to finer strides."""
Slot = tuple[int, int, int]
"""A block's path and stride, and its depth: how many blocks of those two lead up to it."""


class Cell(NamedTuple):
    column: int
    line: int


def path_title(path: int) -> str:
    return {0: "Backbone", HEAD: "Head"}.get(path, "Top-down" if path % 2 else "Bottom-up")


def paths(blocks: Blocks) -> dict[str, int]:
    """A new path starts wherever the strides turn."""
    strides = {block.name: block.stride for block in blocks}
    readers: dict[str, list[Block]] = defaultdict(list)
    found: dict[str, int] = {}
    for block in blocks:
        found[block.name] = HEAD if block.predicts else 0
        for source in block.sources:
            readers[source].append(block)
            path, finer = found[source], block.stride < strides[source]
            turns = block.stride != strides[source] and finer != path % 2
            found[block.name] = max(found[block.name], path + turns)
    # A block that only prepares features for a later path, as a lateral one does, is drawn there.
    moved = {}
    for block in blocks:
        later = min((found[reader.name] for reader in readers[block.name]), default=0)
        if [strides[source] for source in block.sources] == [block.stride] and (
            later == HEAD or found[block.name] == 0
        ):
            moved[block.name] = max(later, found[block.name])
    return found | moved


def _slots(blocks: Blocks, former: Mapping[str, Slot]) -> dict[str, Slot]:
    """A block that starts a band keeps its `former` depth, which leaves room for removed ones."""
    slots: dict[str, Slot] = {}
    path = paths(blocks)
    for block in blocks:
        band = path[block.name], block.stride
        depths = (slots[source][2] + 1 for source in block.sources if slots[source][:2] == band)
        was = former.get(block.name, (*band, 0))
        slots[block.name] = (*band, max(depths, default=was[2] if was[:2] == band else 0))
    return slots


class Grid:
    def __init__(self, blocks: Blocks, removed: Sequence[Block] = (), baseline: Blocks = ()):
        """The `removed` blocks are put as near as they can be to their place in `baseline`."""
        former = _slots(baseline, {})
        gaps = {former[block.name] for block in removed}
        own = _slots(blocks, {name: at for name, at in former.items() if (*at[:2], 0) in gaps})
        taken: dict[tuple[int, int, int, int], None] = {}
        widths: dict[int, int] = defaultdict(int)
        heights: dict[int, int] = defaultdict(int)
        for path, stride, depth in (*own.values(), *(former[block.name] for block in removed)):
            lane = next(n for n in count() if (path, stride, depth, n) not in taken)
            taken[path, stride, depth, lane] = None
            widths[path] = max(widths[path], depth + 1)
            heights[stride] = max(heights[stride], lane + 1)
        self.columns, self.lines = _bands(widths), _bands(heights)
        """Those of each path, and of each stride."""
        self.cells = [
            Cell(self.columns[path][depth], self.lines[stride][lane])
            for path, stride, depth, lane in taken
        ]
        """Of `blocks`, and then of `removed`."""
        self._taken = set(self.cells)

    def is_free(self, *corners: Cell) -> bool:
        """Whether a line through these cells meets no block between its two ends."""
        return self._taken.isdisjoint(set(_along(corners)) - {corners[0], corners[-1]})


def _bands(sizes: dict[int, int]) -> dict[int, range]:
    keys = sorted(sizes)
    ends = accumulate(sizes[key] for key in keys)
    return {key: range(end - sizes[key], end) for key, end in zip(keys, ends, strict=True)}


def _along(corners: Sequence[Cell]) -> Iterator[Cell]:
    for start, end in pairwise(corners):
        (left, right), (top, bottom) = map(sorted, zip(start, end, strict=True))
        yield from (Cell(x, y) for x in range(left, right + 1) for y in range(top, bottom + 1))
