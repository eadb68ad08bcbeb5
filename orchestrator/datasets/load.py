"""From options to a dataset that is read, audited, split and free of leaks."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.audit import absent_classes, describe, describe_folds
from orchestrator.datasets.corpus import Corpus, read_corpus
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.options import SPLITS, DataOptions, ExtraSet
from orchestrator.datasets.parts import Dataset, Indices, Part, digest_of, map_classes, pick
from orchestrator.datasets.problems import Problem
from orchestrator.datasets.selection import Selection
from orchestrator.datasets.simulated import simulate
from orchestrator.datasets.splits import Split, deal, fold_shares, folds_of
from orchestrator.datasets.strata import stratified_order

_FILE_KEYS = ("format", "names", "subset", "resplit", "split_seed", "groups")
Parts = dict[str, Part]


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Whatever a dataset has, even if that is too little to train on."""

    splits: Parts
    sets: Parts
    folds: list[tuple[Parts, Parts]]
    """With `data.folds`, each fold's splits and sets. Those above are then the first fold's."""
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
    if not found.folds:
        return _dataset(found.splits, found.sets, found.audit)
    folds = [
        _dataset(splits, sets, found.audit, f" of fold {number}")
        for number, (splits, sets) in enumerate(found.folds)
    ]
    return replace(folds[0], folds=tuple(folds))


def _dataset(splits: Parts, sets: Parts, audit: dict[str, Any], where: str = "") -> Dataset:
    source, train, val = audit["source"], splits["train"], splits["val"]
    for name, part in (("train", train), ("val", val)):
        if part.truth.crowd.all():
            other = "make another split with data.resplit and data.split_seed"
            raise InputError(
                f"{source}: the {len(part)} images in {name}{where} have no boxes. Check their "
                f"labels, or {'use fewer data.folds' if where else other}."
            )
    return Dataset(
        source=source,
        classes=train.truth.classes,
        train=train,
        val=val,
        test=splits.get("test"),
        sets=sets,
        digest=digest_of(train.digest, val.digest),
        notes=audit["notes"],
        audit=audit,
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
        splits, inshore, folds = _simulated(counts, options)
        listed = {"inshore": inshore} if inshore else {}
        source, format_name, whole, made, stratified = "simulated", "simulated", None, False, False
        images, boxes = sum(counts.values()), sum(len(p.truth.boxes) for p in splits.values())
        problems: list[Problem] = []
        notes = [f"{describe_folds([len(fold['val']) for fold in folds])}."] if folds else []
        pairs: list[dict[str, str]] = []
        leak = None
    else:
        corpus = read_corpus(options, cache, progress)
        selection = Selection(corpus, list(extras.values()), options, cache)
        whole = corpus.everything.take(selection.everything)
        members = selection.members
        splits = {s: corpus.everything.take(members[s]) for s in SPLITS if s in members}
        folds = [
            {split: members["train"].searchsorted(indices) for split, indices in fold.items()}
            for fold in selection.folds
        ]
        listed, source, format_name = {}, corpus.source, corpus.format
        made, stratified = selection.made, selection.stratified
        images, boxes = len(corpus.everything), corpus.boxes_read
        counts = {split: int((corpus.given == split).sum()) for split in SPLITS}
        problems, notes = corpus.problems, corpus.notes
        pairs, leak = selection.pairs, selection.leak

    # With folds, `train` has the images of them all so far, and each is validated on in its turn.
    scored = {"val": splits["train"] if folds else splits.get("val"), "test": splits.get("test")}
    files = whole.files if whole else [file for part in splits.values() for file in part.files]
    slices = {name: ("val", images) for name, images in listed.items()}
    for name, file in options.slices.items():
        slices[name] = _slice(name, file, scored, files, problems, notes)
    others = {}
    classes = next(iter(splits.values())).truth.classes
    for name, (other, indices) in extras.items():
        key = f"data.extra.{name}.classes"
        part = other.everything.take(indices)
        if len(part := _sample(part, options.max_held_out)) < len(indices):
            notes.append(f"Extra set {name}: a sample of its {len(indices):,} images is used.")
        others[name] = map_classes(part, classes, options.extra[name].classes, key)
        problems += other.problems
        notes += [f"Extra set {name}: {note}" for note in other.notes]
        notes.append(
            f"Extra set {name}: {len(part)} images, with {len(others[name].truth.boxes)} of their "
            f"{len(part.truth.boxes)} boxes in this dataset's classes."
        )
    ways = [splits | {s: splits["train"].view(fold[s]) for s in fold} for fold in folds]
    unlimited = ways or [splits]
    limited = [_limited(each, options) for each in unlimited]
    ways, full = limited if folds else [], unlimited[0]
    parts = [(each, _sliced(each, slices) | others) for each in limited]
    splits, sets = parts[0]
    notes = notes + _limit_notes(full, splits, _sliced(full, slices).keys() - sets.keys())
    for number, each in enumerate(ways or [splits]):
        notes = notes + absent_classes(each, f" of fold {number}" if folds else "")
    report = {
        "images": images,
        "boxes": boxes,
        "classes": list(classes),
        "splits": {name: describe(part) for name, part in splits.items()},
        "problems": [problem._asdict() for problem in problems],
        "problem_counts": dict(Counter(problem.kind for problem in problems)),
        "sets": {name: describe(part) for name, part in sets.items()},
        "splits_given": {split: count for split, count in counts.items() if count},
        "split_made": made or bool(folds),
        "split_stratified": stratified,
        "folds": [{split: describe(each[split]) for split in ("train", "val")} for each in ways],
        "pairs": pairs,
        "leak": leak,
        "notes": notes,
        "source": source,
        "format": format_name,
    }
    return Survey(splits=splits, sets=sets, folds=parts if folds else [], whole=whole, audit=report)


def _sample(part: Part, most: int | None) -> Part:
    if most is None or len(part) <= most:
        return part
    return part.take(np.sort(stratified_order(part.truth, 0)[:most]))


def _limited(splits: Parts, options: DataOptions) -> Parts:
    return {
        name: _sample(part, options.max_train if name == "train" else options.max_held_out)
        for name, part in splits.items()
    }


def _limit_notes(full: Parts, used: Parts, lost_slices: set[str]) -> list[str]:
    notes = [
        f"Uses {len(part):,} of the {len(full[name]):,} images in {name}. For all of them, set "
        f"data.max_{'train' if name == 'train' else 'held_out'}=null."
        for name, part in used.items()
        if len(part) < len(full[name])
    ]
    return notes + [f"Slice {name} has none of those images." for name in sorted(lost_slices)]


def _simulated(counts: dict[str, int], options: DataOptions) -> tuple[Parts, set[str], list[Split]]:
    """The splits, the inshore scenes that are validated on, and each fold's places in `train`."""
    made_of = {split: [split] for split in SPLITS if counts[split]}
    if folds := options.folds:
        made_of["train"] += made_of.pop("val")
    scenes = {split: simulate({s: counts[s] for s in made_of[split]}) for split in made_of}
    splits = {split: part for split, (part, _) in scenes.items()}
    scored, inshore = scenes["train" if folds else "val"]
    made = {}
    if folds:
        if folds > len(scored):
            raise InputError(f"data.folds: {len(scored)} scenes are too few for {folds} folds.")
        singles, names = ([index] for index in range(len(scored))), scored.truth.names
        classes = scored.truth if options.stratify else None
        made = deal(singles, names=names, shares=fold_shares(folds), seed=0, classes=classes)
    return splits, set(pick(scored.files, inshore)), folds_of(made) if folds else []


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
    scored: dict[str, Part | None],
    files: list[str],
    problems: list[Problem],
    notes: list[str],
) -> tuple[str, set[str]]:
    """The listed validation images or, if it lists none, the listed test images. Never both."""
    listed = {files[index] for index in NameIndex(files).listed(file, problems)}
    for split, part in scored.items():
        if part and (found := listed.intersection(part.files)):
            if split == "test" or len(found) < len(listed):
                notes.append(
                    f"Slice {name} is the {len(found)} of its {len(listed)} images in {split}."
                )
            return split, found
    raise InputError(
        f"{file}: slice {name} names only training images, which cannot be scored fairly. List "
        "validation images, or use data.subset to restrict training."
    )


def _sliced(splits: Parts, slices: dict[str, tuple[str, set[str]]]) -> Parts:
    """A fold that validates on none of a slice's images does not have that slice."""
    places = {
        name: (splits[split], np.flatnonzero([file in files for file in splits[split].files]))
        for name, (split, files) in slices.items()
    }
    return {name: part.view(images) for name, (part, images) in places.items() if len(images)}
