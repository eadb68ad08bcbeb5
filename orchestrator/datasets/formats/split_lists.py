"""The splits that list files and the names of folders give."""

import re
from collections import defaultdict
from collections.abc import Iterable

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, base, division_of, parent, stem
from orchestrator.datasets.formats.base import SPLIT_LISTS, Entry
from orchestrator.datasets.lists import NameIndex, list_lines
from orchestrator.datasets.problems import Problem

SPLIT_LIST = re.compile(
    r"(\d{4}_)?(?P<word>train|trainval|val|valid|validation|test)(20\d\d|[_-]?(list|files|set))?"
)
"""The stem of a list such as `val.txt`, `2007_train.txt`, `train2017.txt` or `test_list.txt`."""


def given_splits(
    tree: Tree, entries: list[Entry], list_folders: Iterable[str], problems: list[Problem]
) -> list[Entry]:
    """An entry for each split that `train.txt` and its kin, or a folder's name, give an image.

    Lists in `list_folders` overrule the folders' names. Lists elsewhere must agree with them.
    """
    by_folder = [Entry(e.image, e.annotation, tree.split_of(e.image)) for e in entries]
    if not (groups := _split_lists(tree, entries)):
        return by_folder
    index = NameIndex([entry.image for entry in entries])
    folders_suffice = {"train", "val"} <= {entry.split for entry in by_folder}
    list_folders = set(list_folders)
    listed: list[Entry] = []
    overruled = False
    for lists in groups:
        members = {}
        for split, file in lists.items():
            expected = parent(file) in list_folders and stem(file) in SPLIT_LISTS[split]
            try:
                members[split] = set(index.listed(file, problems, near=True))
            except InputError:
                if expected:
                    raise
                problems.append(Problem("unused list", file, None, "names none of the images"))
            overruled |= expected
        if "trainval" in stem(lists.get("train", "")) and "train" in members:
            members["train"] -= members.get("val", set())
        for position in sorted(set().union(*members.values())):
            entry = by_folder[position]
            splits = [split for split in members if position in members[split]]
            if entry.split in splits:
                splits = [str(entry.split)]  # A bare name matches namesakes in the other splits.
            if entry.split or overruled or not folders_suffice:
                listed += [entry._replace(split=s, listed_in=lists[s]) for s in splits]
    return [*(entries if overruled else by_folder), *listed]


def _split_lists(tree: Tree, entries: list[Entry]) -> list[dict[str, str]]:
    """Each set of lists that divide the images between them, as a file for each split."""
    labels = {entry.annotation for entry in entries}
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for file in tree.ending(".txt"):
        if file not in labels and (match := SPLIT_LIST.fullmatch(stem(file))):
            folder = parent(file).lower()
            # VOC has lists for segmentation and other tasks beside those for detection.
            other_task = base(parent(folder)) == "imagesets" and base(folder) != "main"
            if not other_task and list_lines(file):
                key = division_of(stem(file).replace("trainval", "train"))
                groups[f"{folder}/{key}"][match["word"]] = file
    return [
        {
            split: file
            for split, words in SPLIT_LISTS.items()
            if (file := next((files[word] for word in words if word in files), ""))
        }
        for files in groups.values()
    ]
