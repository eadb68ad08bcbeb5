"""A study's models for a terminal: the baseline drawn, and each other one as its changes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from textwrap import wrap

from nets.diagram.blocks import Block, Blocks, clipped, rounded, totals
from nets.diagram.changes import SIGNS, Model, distinct
from nets.diagram.grid import paths

MOST_BLOCKS = 48
"""A model with more is drawn with a line for each run of blocks at one stride."""
MOST_EDITS, MOST_LINES, MOST_MODELS = 16, 80, 60
"""Edits listed for one model; lines of all such lists, past which a model gets one; such lines."""
COSTS = "{:>13} {:>6} {:>6}"
COSTS_WIDTH = len(COSTS.format("", "", ""))


def as_text(variants: Mapping[str, Blocks], width: int = 80) -> str:
    """The first variant is the baseline. The text is empty if none has blocks."""
    if not (models := distinct(variants)):
        return ""
    width = min(max(width, 72), 100)
    first, *others = models
    lines = ["", *_heading(first, width), *_drawing(first.blocks, width)]
    shown = others[:MOST_MODELS]
    details = [line for model in shown for line in _changes(model, width)]
    if len(details) > MOST_LINES:
        column = min(max(len(model.title) for model in shown), width // 2)
        details = [""] + [
            f"{clipped(model.title, column):{column}}  {clipped(model.summary, width - column - 2)}"
            for model in shown
        ]
    if left := len(others) - len(shown):
        details.append(f"and {left:,} more models")
    return "".join(f"{line.rstrip()}\n" for line in lines + details)


def _heading(model: Model, width: int) -> list[str]:
    line = f"{model.title}: {model.cost}"
    return [line] if len(line) <= width else [f"{clipped(model.title, width - 1)}:", model.cost]


def _row(start: str, text: str, block: Block, width: int) -> str:
    costs = COSTS.format(block.shape, rounded(block.parameters), rounded(block.gflops))
    room = width - len(start) - len(costs) - 1
    return f"{start}{clipped(text, room):{room}} {costs}"


def _drawing(blocks: Blocks, width: int) -> Iterator[str]:
    """Each stride has a rail, which runs for as long as features at that stride are still read."""
    blocks = _runs(blocks) if len(blocks) > MOST_BLOCKS else blocks
    strides = sorted({block.stride for block in blocks})
    rail = {block.name: 3 * strides.index(block.stride) for block in blocks}
    last_read = {source: n for n, block in enumerate(blocks) for source in block.sources}
    names = max(len(block.name) for block in blocks)
    labels = [", ".join(filter(None, [b.label, b.fusion, b.attention])) for b in blocks]
    start = "".join(f"{stride:>3}" for stride in strides) + f"  {'Block':{names}}  "
    width = min(width, len(start) + max(map(len, labels)) + COSTS_WIDTH + 1)
    yield f"{start + 'Kind':{width - COSTS_WIDTH}}{COSTS.format('Output', 'Params', 'GFLOPs')}"
    for n, block in enumerate(blocks):
        marks, own = [" "] * (3 * len(strides) - 2), rail[block.name]
        running = {rail[each.name] for each in blocks[:n] if last_read.get(each.name, 0) > n}
        for at in running:
            marks[at] = "│"
        for source in {rail[name] for name in block.sources} - {own}:
            for at in range(min(source, own) + 1, max(source, own)):
                marks[at] = "─"
            marks[source] = ("╰├" if source < own else "╯┤")[source in running]
        marks[own] = "◆" if block.predicts else "●"
        yield _row(f"  {''.join(marks)}  {block.name:{names}}  ", labels[n], block, width)


def _runs(blocks: Blocks) -> Blocks:
    """Neighbours on one path and at one stride, joined into one block."""
    path, merged = paths(blocks), []
    renamed: dict[str, str] = {}
    bands = [(path[block.name], block.stride, block.predicts) for block in blocks]
    for n in range(1, len(blocks) - 1):
        if bands[n - 1] == bands[n + 1]:  # It starts a parallel branch, which soon joins the run.
            bands[n] = bands[n - 1]
    for _, group in groupby(zip(bands, blocks, strict=True), itemgetter(0)):
        run = [block for _, block in group]
        name = run[0].name + f"–{run[-1].name.rpartition('.')[2]}" * (len(run) > 1)
        renamed |= {block.name: name for block in run}
        sources = tuple({renamed[source] for block in run for source in block.sources} - {name})
        parameters, gflops = totals(run)
        last = run[-1]._replace(name=name, sources=sources, parameters=parameters, gflops=gflops)
        if len(run) > 1:
            attention = " + ".join(filter(None, (block.attention for block in run)))
            last = last._replace(kind=f"{len(run)} layers", options="", attention=attention)
        merged.append(last)
    return tuple(merged)


def _changes(model: Model, width: int) -> Iterator[str]:
    yield ""
    yield from _heading(model, width)
    for text in model.overall:
        yield f"  {SIGNS['replaced']} {clipped(text, width - 4)}"
    edits = [change for change in model.changes if change.mark != "adapted"]
    names = max((len(change.block.name) for change in edits), default=0)
    for mark, block, text, _ in edits[:MOST_EDITS]:
        yield _row(f"  {SIGNS[mark]} {block.name:{names}}  ", text, block, width)
    if len(edits) > MOST_EDITS:
        yield f"    and {len(edits) - MOST_EDITS} more"
    yield from _adapted([c.block.name for c in model.changes if c.mark == "adapted"], width)


def _adapted(names: Sequence[str], width: int) -> list[str]:
    text = f"{SIGNS['adapted']} other inputs or channels: {', '.join(names)}" if names else ""
    return wrap(text, width, initial_indent="  ", subsequent_indent="    ", max_lines=2)
