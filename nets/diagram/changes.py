"""How each variant's model differs from the baseline's."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal, NamedTuple

from nets.diagram.blocks import Block, Blocks, rounded, totals

Mark = Literal["added", "replaced", "removed", "adapted"]
"""`adapted` is the same block with other inputs or channels, as an edit elsewhere can cause."""
SIGNS: dict[Mark, str] = {"added": "+", "replaced": "~", "removed": "−", "adapted": ">"}
MOST_NAMED = 3
ALIKE = 0.6
"""Lists of layers that agree less than this are two architectures, and not one and its edit."""


class Change(NamedTuple):
    mark: Mark
    block: Block
    """The variant's, or the baseline's if it was removed."""
    text: str
    """What changed, in a few words."""
    former: Block | None = None


@dataclass(frozen=True)
class Model:
    """One model, and the variants that train it."""

    variants: list[str]
    blocks: Blocks
    baseline: Blocks
    """Empty for the baseline itself, and if the baseline has no graph."""

    @property
    def title(self) -> str:
        more = len(self.variants) - MOST_NAMED
        return ", ".join(self.variants[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")

    @property
    def cost(self) -> str:
        figures = zip(totals(self.blocks), totals(self.baseline), strict=True)
        units = zip(("parameters", "GFLOPs"), figures, strict=True)
        return ", ".join(f"{rounded(new)} {unit}{_growth(old, new)}" for unit, (new, old) in units)

    @cached_property
    def formers(self) -> dict[str, Block]:
        """The baseline's block for each of this model's that it has. Empty if they are few."""
        formers = _matched(self.baseline, self.blocks)
        return formers if 3 * len(formers) >= min(len(self.blocks), len(self.baseline)) else {}

    @cached_property
    def changes(self) -> list[Change]:
        if not self.formers:
            return []
        kept = {block.name for block in self.formers.values()}
        removed = [Change("removed", b, b.label) for b in self.baseline if b.name not in kept]
        channels = [{b.name: b.channels for b in each} for each in (self.baseline, self.blocks)]
        return [*filter(None, (self._change(b, *channels) for b in self.blocks)), *removed]

    def _change(self, new: Block, before: dict[str, int], after: dict[str, int]) -> Change | None:
        if (old := self.formers.get(new.name)) is None:
            text = ", ".join(filter(None, [new.label, new.fusion, new.attention]))
            return Change("added", new, text)
        edits = [f"{old.label} → {new.label}"] * (old.label != new.label)
        if old.fusion != new.fusion:
            edits.append(f"fusion {old.fusion or 'concat'} → {new.fusion or 'concat'}")
        mark: Mark = "replaced" if edits or old.attention else "added"
        if old.attention != new.attention:
            swap = f"attention {old.attention} → {new.attention or 'none'}"
            added = f"+ {new.attention}" if edits else f"{new.attention} added to {new.kind}"
            edits.append(swap if old.attention else added)
        if edits:
            return Change(mark, new, "; ".join(edits), old)
        sources = [self.formers.get(name) for name in new.sources]
        inputs = sum(before[name] for name in old.sources), sum(after[n] for n in new.sources)
        if tuple(source and source.name for source in sources) != old.sources:
            text = f"reads {', '.join(new.sources)}"
        elif old.channels != new.channels:
            text = f"{old.channels} → {new.channels} channels"
        elif inputs[0] != inputs[1]:
            text = f"{inputs[0]} → {inputs[1]} input channels"
        elif old.parameters != new.parameters and old.activation == new.activation:
            text = f"{old.parameters:,} → {new.parameters:,} parameters"
        else:
            return None
        return Change("adapted", new, text, old)

    @cached_property
    def overall(self) -> list[str]:
        """The changes that belong to no one block."""
        if not self.formers:
            return ["another architecture"] * bool(self.baseline)
        pairs = [(self.formers[b.name], b) for b in self.blocks if b.name in self.formers]
        activations = dict.fromkeys(
            f"activation {old.activation} → {new.activation}"
            for old, new in pairs
            if old.activation and new.activation not in ("", old.activation)
        )
        old, new = (each[0].side * each[0].stride for each in (self.baseline, self.blocks))
        return [*activations, *[f"input {old} → {new} px"] * (old != new)]

    @property
    def summary(self) -> str:
        """A few changes in full, or how many there are of each kind."""
        counts = Counter(change.mark for change in self.changes)
        edits = [change for change in self.changes if change.mark != "adapted"]
        if 0 < len(edits) <= 2:
            parts = [f"{SIGNS[each.mark]} {each.block.name}: {each.text}" for each in edits]
        else:
            parts = [", ".join(f"{counts[mark]} {mark}" for mark in SIGNS if counts[mark])]
        return "; ".join(filter(None, [*self.overall, *parts]))


def distinct(variants: Mapping[str, Blocks]) -> list[Model]:
    """The models of these variants, in their order. The first variant is the baseline."""
    users: dict[Blocks, list[str]] = {}
    for name, blocks in variants.items():
        users.setdefault(blocks, []).append(name)
    baseline = next(iter(users), ())
    return [
        Model(names, blocks, () if blocks is baseline else baseline)
        for blocks, names in users.items()
        if blocks
    ]


def _growth(old: float, new: float) -> str:
    """As a percentage, unless that would read as none."""
    if not old or (amount := rounded(abs(new - old))) == "0":
        return ""
    share = abs(new / old - 1)
    return f" ({'+' if new > old else '−'}{amount if share < 0.001 else f'{share:.1%}'})"


def _matched(old: Blocks, new: Blocks) -> dict[str, Block]:
    """The block of `old` for each name in `new` that has one."""
    before, after = ([b for b in each if re.search(r"\.\d+$", b.name)] for each in (old, new))
    named = {block.name: block for block in set(old).difference(before)}
    formers = {block.name: named[block.name] for block in new if block.name in named}
    return formers | {block.name: former for former, block in _aligned(before, after)}


def _aligned(old: list[Block], new: list[Block]) -> Iterator[tuple[Block, Block]]:
    """Numbered layers are paired by content, since an insertion renumbers all that follow it."""
    in_place = list(zip(old, new, strict=False))
    if len(old) == len(new) and sum(a.label == b.label for a, b in in_place) >= 0.9 * len(new):
        yield from in_place
        return
    contents = [[(b.label, b.stride, b.channels) for b in each] for each in (old, new)]
    matcher = SequenceMatcher(None, contents[0], contents[1], autojunk=False)
    if matcher.ratio() >= ALIKE:
        for _, start, end, first, last in matcher.get_opcodes():
            yield from zip(old[start:end], new[first:last], strict=False)
