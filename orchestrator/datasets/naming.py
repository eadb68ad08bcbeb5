"""What file names say about how images are related."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from nets.errors import InputError
from orchestrator.datasets.folders import split_named
from orchestrator.datasets.parts import grouped

_ROBOFLOW = re.compile(r"\.rf\.[0-9a-f]{32}$")
_ALTERED = re.compile(
    r"(_(jpe?g|png|bmp|webp|tiff?)"
    r"|[-_ .]+([hv]?flip|mirror|rot|aug|shear|crop|zoom|shift|blur|nois|bright)"
    r"[a-z]*[-_]?[\d.]*)+$",
    re.IGNORECASE,
)


def bare(name: str) -> str:
    """Without the extension, and the hash by which Roboflow tells an image's versions apart."""
    return _ROBOFLOW.sub("", name.rpartition(".")[0])


def has_versions(name: str) -> bool:
    return bool(_ROBOFLOW.search(name.rpartition(".")[0]))


def without_split(path: str) -> str:
    """`images/val2017/a` and `images/train2017/a` are both `images/a`."""
    folder, _, rest = path.rpartition("/")
    return _without_split(folder) + rest


@lru_cache(4096)
def _without_split(folder: str) -> str:
    return "".join(f"{part}/" for part in folder.split("/") if part and not split_named(part))


def namesakes(names: Sequence[str]) -> list[list[int]]:
    """Images whose names say that they are augmented versions of one, in any split's folder."""
    originals = [_ALTERED.sub("", bare(name)) for name in names]
    marked = {i for i, name in enumerate(names) if originals[i] != name.rpartition(".")[0]}
    groups = grouped(range(len(names)), lambda index: without_split(originals[index]))
    return [group for group in groups.values() if len(group) > 1 and marked.intersection(group)]


def named_groups(names: Sequence[str], pattern: str) -> list[list[int]]:
    """Images with equal captures. The folder of an earlier split is no part of a capture."""
    groups = defaultdict(list)
    for index, name in enumerate(names):
        match = re.search(pattern, name)
        if not match or (f"{match[0].strip('/')}/" in name and _only_splits(match)):
            match = re.search(pattern, without_split(name)) or match
        if match:
            key = []
            for number in range(bool(match.re.groups), match.re.groups + 1):
                # A capture that stops at a slash ends in a folder's name too.
                ending = "/" * match.string.startswith("/", match.end(number))
                key.append(match[number] and without_split(match[number] + ending).rstrip("/"))
            groups[tuple(key)].append(index)
    if not groups:
        raise InputError(f"data.groups: '{pattern}' matches no image path, such as {names[0]}.")
    return list(groups.values())


def _only_splits(match: re.Match[str]) -> bool:
    return not any(without_split(f"{text or ''}/") for text in match.groups() or [match[0]])
