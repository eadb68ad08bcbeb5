"""From options to a dataset that is read, audited, split and free of leaks."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.audit import absent_classes, describe
from orchestrator.datasets.corpus import Corpus, read_corpus
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.options import SPLITS, DataOptions, ExtraSet
from orchestrator.datasets.parts import Dataset, Indices, Part, digest_of, map_classes
from orchestrator.datasets.problems import Problem
from orchestrator.datasets.selection import Selection
from orchestrator.datasets.simulated import simulate

_FILE_KEYS = ("format", "names", "subset", "resplit", "split_seed", "groups")


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Whatever a dataset has, even if that is too little to train on."""

    splits: dict[str, Part]
    sets: dict[str, Part]
    whole: Part | None
    """Every usable image once, whatever its split. None for simulated scenes."""
    audit: dict[str, Any]
    """What `data --json` prints and each sweep logs."""


def load_dataset(options: DataOptions, cache: Path, progress: bool = False) -> Dataset:
    return trainable(survey(options, cache, progress))


def trainable(found: Survey) -> Dataset:
    """Raises if a split is missing or has no boxes, or leaks beyond mending."""
    source = found.audit["source"]
    if found.audit["leak"]:
        raise InputError(f"{source}: {found.audit['leak']}")
    if "train" not in found.splits:
        raise InputError(
            f"{source}: has no training split, only {' and '.join(found.splits)}. Give the whole "
            "dataset's folder, or set data.resplit=true to split these images 7:2:1."
        )
    train, val = found.splits["train"], found.splits["val"]
    for name, part in (("train", train), ("val", val)):
        if part.truth.crowd.all():
            raise InputError(
                f"{source}: the {len(part)} images in {name} have no boxes. Check their labels, "
                "or make another split with data.resplit and data.split_seed."
            )
    return Dataset(
        source=source,
        classes=train.truth.classes,
        train=train,
        val=val,
        test=found.splits.get("test"),
        sets=found.sets,
        digest=digest_of(train.digest, val.digest),
        notes=found.audit["notes"],
        audit=found.audit,
    )


def survey(options: DataOptions, cache: Path, progress: bool = False) -> Survey:
    extras = {
        name: _read_extra(name, extra, cache, progress) for name, extra in options.extra.items()
    }
    if options.path is None:
        for key in _FILE_KEYS:
            if getattr(options, key):
                raise InputError(f"data.{key} needs a dataset. Give --data PATH, or remove it.")
        counts = {split: getattr(options.simulated, split) for split in SPLITS}
        scenes = {split: simulate(split, count) for split, count in counts.items() if count}
        splits = {split: part for split, (part, _) in scenes.items()}
        val, inshore = scenes["val"]
        sets = {"inshore": val.view(inshore)} if len(inshore) else {}
        source, format_name, whole, made = "simulated", "simulated", None, False
        images, boxes = sum(counts.values()), sum(len(p.truth.boxes) for p in splits.values())
        problems: list[Problem] = []
        notes: list[str] = []
        pairs: list[dict[str, str]] = []
        leak = None
    else:
        corpus = read_corpus(options, cache, progress)
        selection = Selection(corpus, list(extras.values()), options, cache)
        whole = corpus.everything.take(selection.everything)
        members = selection.members
        splits = {s: corpus.everything.take(members[s]) for s in SPLITS if s in members}
        sets = {}
        source, format_name, made = corpus.source, corpus.format, selection.made
        images, boxes = len(corpus.everything), corpus.boxes_read
        counts = {split: int((corpus.given == split).sum()) for split in SPLITS}
        problems, notes = corpus.problems, corpus.notes
        pairs, leak = selection.pairs, selection.leak

    for name, file in options.slices.items():
        sets[name] = _slice(name, file, splits, whole, problems, notes)
    classes = next(iter(splits.values())).truth.classes
    for name, (other, indices) in extras.items():
        key = f"data.extra.{name}.classes"
        part = other.everything.take(indices)
        sets[name] = map_classes(part, classes, options.extra[name].classes, key)
        problems += other.problems
        notes += [f"Extra set {name}: {note}" for note in other.notes]
        notes.append(
            f"Extra set {name}: {len(part)} images, with {len(sets[name].truth.boxes)} of their "
            f"{len(part.truth.boxes)} boxes in this dataset's classes."
        )
    report = {
        "images": images,
        "boxes": boxes,
        "classes": list(classes),
        "splits": {name: describe(part) for name, part in splits.items()},
        "problems": [problem._asdict() for problem in problems],
        "problem_counts": dict(Counter(problem.kind for problem in problems)),
        "sets": {name: describe(part) for name, part in sets.items()},
        "splits_given": {split: count for split, count in counts.items() if count},
        "split_made": made,
        "pairs": pairs,
        "leak": leak,
        "notes": notes + absent_classes(splits),
        "source": source,
        "format": format_name,
    }
    return Survey(splits=splits, sets=sets, whole=whole, audit=report)


def _read_extra(name: str, extra: ExtraSet, cache: Path, progress: bool) -> tuple[Corpus, Indices]:
    key = f"data.extra.{name}"
    options = DataOptions(path=extra.path, format=extra.format, unlabelled=extra.unlabelled)
    corpus = read_corpus(options, cache, progress, key)
    indices = corpus.usable
    if extra.split != "all":
        indices = indices[corpus.given[indices] == extra.split]
    if not len(indices):
        raise InputError(f"{key}.split: {extra.path} has no {extra.split} split. Use `all`.")
    return corpus, corpus.once_each(indices)


def _slice(
    name: str,
    file: str,
    splits: dict[str, Part],
    whole: Part | None,
    problems: list[Problem],
    notes: list[str],
) -> Part:
    """The listed validation images or, if it lists none, the listed test images. Never both."""
    files = whole.files if whole else [file for part in splits.values() for file in part.files]
    listed = {files[index] for index in NameIndex(files).listed(file, problems)}
    for split in ("val", "test"):
        if split in splits and len(
            found := np.flatnonzero([f in listed for f in splits[split].files])
        ):
            if split == "test" or len(found) < len(listed):
                notes.append(
                    f"Slice {name} is the {len(found)} of its {len(listed)} images in {split}."
                )
            return splits[split].view(found)
    raise InputError(
        f"{file}: slice {name} names only training images, which cannot be scored fairly. List "
        "validation images, or use data.subset to restrict training."
    )
