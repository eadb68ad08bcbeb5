"""A seeded 7:2:1 split that keeps related images together."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.duplicates import Fingerprints, similarity
from orchestrator.datasets.parts import Indices, digest_of

SHARES = {"train": 7, "val": 2, "test": 1}
BLOCKS = 20
"""Video is cut into blocks of a twentieth of the dataset: long, yet enough to share out 7:2:1."""
VIDEO_WORDS = re.compile(r"(?<![a-z])(frames?|videos?|vid|clip|seq|sequence|mp4|avi|mov)(?![a-z])")
VIDEO_LIKENESS = 0.2
"""The median similarity of neighbours from which numbered images count as video."""
_NUMBERED = re.compile(r"(.*\D|)(\d+)([^\d/]*)")
_ROBOFLOW = re.compile(r"\.rf\.[0-9a-f]{32}$")


def make_split(
    names: Sequence[str],
    prints: Fingerprints,
    copies: Indices,
    splits: Sequence[str],
    groups: str | None,
    seed: int,
) -> tuple[dict[str, Indices], int]:
    """The ascending indices in each of `splits`, and how many images were taken for video."""
    bare = [_ROBOFLOW.sub("", name.rpartition(".")[0]) for name in names]
    named = _named_groups(names, groups) if groups else []
    grouped = {index for group in named for index in group}
    # Roboflow's augmented versions of one image differ only in the hash that ends their names.
    versions = defaultdict(list)
    for index, name in enumerate(bare):
        versions[name].append(index)
    blocks = _video_blocks(bare, prints, grouped)
    block_of = {index: number for number, block in enumerate(blocks) for index in block}

    # Copies move to one block, instead of joining blocks: a few would chain a whole video together.
    units: dict[tuple[str, int], list[int]] = defaultdict(list)
    for members in _components(len(names), [*copies.tolist(), *named, *versions.values()]):
        block = next((block_of[index] for index in members if index in block_of), None)
        units[("alone", members[0]) if block is None else ("block", block)] += members
    if len(units) < 2:
        raise InputError(
            f"cannot split {len(names)} images that are all copies of each other or in one group. "
            "Add images, change data.groups, or set data.duplicates=exact."
        )
    shuffled = sorted(units.values(), key=lambda unit: digest_of(seed, names[unit[0]]))
    return _share_out(shuffled, splits), len(block_of)


def _share_out(units: list[list[int]], splits: Sequence[str]) -> dict[str, Indices]:
    """A held-out split takes each unit that brings it nearer its share. The rest is training."""
    per_share = sum(map(len, units)) / sum(SHARES[split] for split in splits)
    members: dict[str, list[int]] = {}
    for split in (split for split in splits if split != "train"):
        taken = members[split] = []
        left = []
        for unit in units:
            if len(taken) + len(unit) / 2 <= per_share * SHARES[split]:
                taken += unit
            else:
                left.append(unit)
        if not taken and len(left) > 1:
            left.sort(key=len, reverse=True)
            taken += left.pop()
        units = left
    members["train"] = [index for unit in units for index in unit]
    return {split: np.array(sorted(members[split]), np.int64) for split in splits}


def _named_groups(names: Sequence[str], pattern: str) -> list[list[int]]:
    groups = defaultdict(list)
    for index, name in enumerate(names):
        if match := re.search(pattern, name):
            groups[match.groups() or match.group()].append(index)
    if not groups:
        raise InputError(f"data.groups: '{pattern}' matches no image path, such as {names[0]}.")
    return list(groups.values())


def _video_blocks(names: Sequence[str], prints: Fingerprints, grouped: set[int]) -> list[list[int]]:
    """Runs of consecutive frames. Numbered stills, often sorted by class, are left to shuffle."""
    sequences = defaultdict(list)
    for index, name in enumerate(names):
        if index not in grouped and (match := _NUMBERED.fullmatch(name)):
            sequences[match[1], match[3]].append((int(match[2]), index))
    length = max(2, math.ceil(len(names) / BLOCKS))
    blocks = []
    for (prefix, _), numbered in sequences.items():
        frames = np.array([index for _, index in sorted(numbered)])
        if len(frames) > 2 and (
            VIDEO_WORDS.search(prefix.lower())
            or np.median(similarity(prints, frames[:-1], frames[1:])) >= VIDEO_LIKENESS
        ):
            blocks += [b.tolist() for b in np.array_split(frames, math.ceil(len(frames) / length))]
    return blocks


def _components(count: int, groups: list[list[int]]) -> list[list[int]]:
    """The indices below `count`, joined wherever a group holds two of them."""
    # Importing SciPy takes longer than reading a cached dataset that has its own splits.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.array([pair for group in groups for pair in pairwise(group)], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(count, count))
    components = defaultdict(list)
    for index, label in enumerate(connected_components(graph, directed=False)[1].tolist()):
        components[label].append(index)
    return list(components.values())
