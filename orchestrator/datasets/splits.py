"""A seeded 7:2:1 split, or equal folds, with related images kept together."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from nets.errors import InputError
from nets.samples import Truth
from orchestrator.datasets.duplicates import Fingerprints
from orchestrator.datasets.naming import bare, named_groups
from orchestrator.datasets.parts import Indices, digest_of, grouped
from orchestrator.datasets.strata import stratified
from orchestrator.datasets.video import videos

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SHARES = {"train": 7, "val": 2, "test": 1}
BLOCKS = 20
"""Video is cut into blocks of a twentieth of the dataset: long, yet enough to share out 7:2:1."""
Split = dict[str, Indices]
Shares = Mapping[str, int]
"""Each split's share of the images. The first takes those that the others leave."""
Groups = list[list[int]]
InLine = Callable[[list[int]], Groups]


def fold_shares(folds: int) -> Shares:
    return {f"fold {number}": 1 for number in range(folds)}


def folds_of(made: Split) -> list[Split]:
    """For each of these splits in turn: it as `val`, and all the others as `train`."""
    pool = np.concatenate(list(made.values()))
    return [{"train": np.setdiff1d(pool, val), "val": val} for val in made.values()]


def _are_folds(shares: Shares) -> bool:
    return "train" not in shares


def make_split(
    names: Sequence[str],
    prints: Fingerprints,
    *,
    alike: Indices,
    linked: Indices,
    identical: Indices,
    shares: Shares,
    groups: str | None,
    seed: int,
    shuffles_video: Callable[[Split], bool],
    classes: Truth | None = None,
) -> tuple[Split, int]:
    """The ascending indices in each split, and how many images were taken for video.

    `alike`, `linked` and `identical` are (P, 2) pairs: of images that look the same, of copies and
    overlapping images, and of equal files. The first of these ways that is sound is taken:
    keeping together all that look the same; those and the linked; only the linked; and cutting
    the largest linked set. With the images' labels as `classes`, the split is stratified.
    """
    named = named_groups(names, groups) if groups else []
    # Roboflow's augmented versions of one image differ only in the hash that ends their names.
    versions = grouped(range(len(names)), lambda index: bare(names[index]))
    inseparable = [*identical.tolist(), *named, *versions.values()]
    atoms = _components(len(names), inseparable)
    if len(atoms) < 2:
        raise InputError(
            f"cannot split {len(names)} images that are all copies of each other or in one group. "
            "Add images, or change data.groups."
        )
    clips = videos(names, prints, {index for group in named for index in group})
    count = BLOCKS + (-BLOCKS % len(shares) if _are_folds(shares) else 0)
    length = max(2, math.ceil(len(names) / count))
    blocks = [b for clip in clips for b in np.array_split(clip, math.ceil(len(clip) / length))]
    frames = sum(map(len, clips))

    dealt = partial(deal, names=names, shares=shares, seed=seed, classes=classes)

    for pairs in (alike, np.vstack([alike, linked]), linked):
        units = _units(_components(len(names), [*pairs.tolist(), *inseparable]), blocks)
        made = dealt(units)
        where = np.zeros(len(names), np.int64)
        for number, members in enumerate(made.values()):
            where[members] = number
        together = (where[linked[:, 0]] == where[linked[:, 1]]).all()
        if together and is_balanced(made, shares) and not shuffles_video(made):
            return made, frames
    related = [*linked.tolist(), *inseparable, *(clip.tolist() for clip in clips)]
    graph, components = _graph(len(names), related), _components(len(names), related)
    first_of = {index: component[0] for component in components for index in component}
    atom_of = {index: atom for atom in atoms for index in atom}

    def in_line(unit: list[int]) -> Groups:
        line = _end_to_end(graph, first_of[unit[0]])
        return list({atom_of[index][0]: atom_of[index] for index in line}.values())

    return dealt(components, in_line=in_line), frames


def deal(
    units: Iterable[list[int]],
    *,
    names: Sequence[str],
    shares: Shares,
    seed: int,
    classes: Truth | None,
    in_line: InLine | None = None,
) -> Split:
    """Share out units of images, in an order that the seed and their names decide."""
    shuffled = sorted(units, key=lambda unit: digest_of(seed, names[unit[0]]))
    made = _share_out([[*unit] for unit in shuffled], shares, in_line)
    return stratified(made, shares, shuffled, classes) if classes else made


def is_balanced(made: Split, shares: Shares) -> bool:
    """Whether each split has from half to twice its share, or as near as whole images allow."""
    count = sum(map(len, made.values()))
    per_share = count / sum(shares.values())
    return all(
        max(per_share * shares[split] // 2, count >= len(made) or split != "test")
        <= len(members)
        <= math.ceil(per_share * shares[split] * 2)
        for split, members in made.items()
    )


def _units(components: Groups, blocks: list[Indices]) -> Iterable[list[int]]:
    """Copies move to one block, instead of joining blocks: a few would chain a whole video."""
    block_of = {index: number for number, block in enumerate(blocks) for index in block.tolist()}
    units: dict[tuple[str, int], list[int]] = defaultdict(list)
    for members in components:
        block = next((block_of[index] for index in members if index in block_of), None)
        units[("alone", members[0]) if block is None else ("block", block)] += members
    return units.values()


def _share_out(units: Groups, shares: Shares, in_line: InLine | None) -> Split:
    """Each split but the first takes every unit that brings it nearer its share.

    If that leaves it short, `in_line` lays the largest unit out in pieces, and it takes one end.
    """
    per_share = sum(map(len, units)) / sum(shares.values())
    first, *others = shares
    members: dict[str, list[int]] = {}
    # Folds are to be equal, so a large unit is cut to fit where a split would take or leave it.
    to_fit = in_line is not None and _are_folds(shares)
    for split in others:
        if _are_folds(shares):  # Or their rounding would add up, and fall on the first.
            per_share = sum(map(len, units)) / (len(shares) - len(members))
        share = per_share * shares[split]
        taken = members[split] = []
        left = []
        for unit in units:
            if len(taken) + len(unit) / (1 if to_fit else 2) <= share:
                taken += unit
            else:
                left.append(unit)
        if in_line and left and len(taken) < max(0.8 * share if to_fit else share // 2, 1):
            largest = max(left, key=len)
            free = set(largest)
            pieces = [piece for piece in in_line(largest) if piece[0] in free]
            pieces = pieces[::-1] if split == "val" else pieces
            while len(pieces) > 1 and len(taken) + len(pieces[-1]) / 2 <= max(share, 0.5):
                taken += pieces.pop()
            largest[:] = [index for piece in pieces for index in piece]
        if not taken and len(left) > 1:
            left.sort(key=len, reverse=True)
            taken += left.pop()
        units = left
    members[first] = [index for unit in units for index in unit]
    return {split: np.array(sorted(members[split]), np.int64) for split in shares}


def _graph(count: int, groups: Groups) -> "csr_array":
    # Importing SciPy takes longer than reading a cached dataset.
    from scipy.sparse import coo_array

    edges = np.array([pair for group in groups for pair in pairwise(group)], int).reshape(-1, 2)
    edges = np.vstack([edges, edges[:, ::-1]])
    return coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(count, count)).tocsr()


def _components(count: int, groups: Groups) -> Groups:
    """The indices below `count`, joined wherever a group holds two of them."""
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(_graph(count, groups), directed=False)[1].tolist()
    return list(grouped(range(count), lambda index: labels[index]).values())


def _end_to_end(graph: "csr_array", member: int) -> list[int]:
    """A member's component from one far end to the other, so that a cut severs few links."""
    from scipy.sparse.csgraph import dijkstra

    def steps_from(start: int) -> Indices:
        return dijkstra(graph, indices=start, unweighted=True)[own].astype(np.int64)

    def farthest(steps: Indices) -> int:
        return own[np.lexsort((links, -steps))[0]]  # A corner has fewer links than a side.

    own = np.flatnonzero(np.isfinite(dijkstra(graph, indices=member, unweighted=True)))
    links = np.diff(graph.indptr)[own]
    from_start = steps_from(farthest(steps_from(member)))
    from_end = steps_from(farthest(from_start))
    return own[np.lexsort((links, from_start, from_start - from_end))].tolist()
