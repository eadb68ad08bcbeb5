"""The labelled images that `evaluate` scores."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from nets.errors import InputError, suggest
from nets.models.weights import Seen
from orchestrator.datasets.corpus import read_corpus
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.load import survey
from orchestrator.datasets.options import ClassName, DataOptions
from orchestrator.datasets.parts import Part, map_classes
from orchestrator.datasets.problems import Problem
from orchestrator.trainers.detector.seen import in_split
from orchestrator.yamlfile import parse_yaml

ClassMap = dict[ClassName, ClassName | None]
SPLIT_KEYS = {"resplit", "groups", "split_seed", "subset"}


@dataclass(frozen=True)
class Subject:
    split: str
    part: Part
    notes: list[str]
    """Sentences about what was left out or decided."""
    made: bool = False
    """Whether the split was made just now, from the options."""


def parse_class_map(text: str) -> ClassMap:
    try:
        return TypeAdapter(ClassMap).validate_python(parse_yaml(text, "--classes"))
    except ValidationError:
        raise InputError(
            f"--classes {text}: write it as '{{dataset name: model name, other: null}}'."
        ) from None


def choose_split(
    options: DataOptions, split: str | None, cache: Path, seen: Seen | None = None
) -> Subject:
    """The named split, by default `val`: the model's own, if it was made from these images."""
    if seen and (own := _own_splits(options, seen, cache)):
        notes = ["Scoring the split that the model was trained with."]
        if (name := split or "val") in own:
            if (missing := len(set(seen.splits[name])) - len(own[name])) > 0:
                notes.append(f"This dataset lacks {missing} of that split's images.")
            return Subject(name, own[name], notes)
        if name in options.slices:
            file = Path(options.slices[name])
            with suppress(InputError):
                return replace(sliced(Subject("val", own["val"], notes), file), split=name)
            held_out = own.get("test", own["val"])
            return replace(sliced(Subject("test", held_out, notes), file), split=name)
    if split == "all" and options.path and not options.subset:
        # Nothing needs splitting, so even a single labelled image can be scored.
        corpus = read_corpus(options, cache, progress=True)
        return Subject(split, corpus.everything.take(corpus.once_each(corpus.usable)), corpus.notes)
    found = survey(options, cache, progress=True)
    parts = {**found.splits, **found.sets, **({"all": found.whole} if found.whole else {})}
    notes = list(found.audit["notes"])
    if split is None:
        split = "val" if "val" in parts else next(iter(parts))
        if found.audit["split_made"]:
            notes.append(f"Scoring the made {split} split. For every image, add --split all.")
    if split not in parts:
        raise InputError(
            f"--split {split}: {found.audit['source']} has no such split. {suggest(split, parts)}"
        )
    return Subject(split, parts[split], notes, made=found.audit["split_made"])


def _own_splits(options: DataOptions, seen: Seen, cache: Path) -> dict[str, Part]:
    """Empty if the user asks for a split, or the dataset's own holds, or this is other data."""
    shaped = options.model_fields_set & SPLIT_KEYS
    if shaped or not options.path:
        return {}
    corpus = read_corpus(options, cache, progress=True)
    if "val" in corpus.given and not seen.split_made:
        return {}
    whole = corpus.everything.take(corpus.once_each(corpus.usable))
    members = {name: np.flatnonzero(in_split(seen, name, whole)) for name in seen.splits}
    if 2 * len(members["val"]) < len(seen.splits["val"]):
        return {}
    return {name: whole.take(indices) for name, indices in members.items() if len(indices)}


def unseen(subject: Subject, seen: Seen) -> Subject:
    """The subject less the model's training images, unless its split asks for them."""
    trained = in_split(seen, "train", subject.part)
    if not trained.any():
        return subject
    count = f"{trained.sum()} of the {len(trained)} images in {subject.split}"
    if subject.split in ("train", "all"):
        note = f"The model was trained on {count}, so this overstates how it does on new ones."
        return replace(subject, notes=[*subject.notes, note])
    if trained.all():
        raise InputError(
            f"The model was trained on {count}. Choose other images, or score these all the "
            "same with --split all."
        )
    notes = [*subject.notes, f"Left out {count}, which the model was trained on."]
    return replace(subject, part=subject.part.view(np.flatnonzero(~trained)), notes=notes)


def sliced(subject: Subject, file: Path) -> Subject:
    """The subject's images that a list file names."""
    unknown: list[Problem] = []
    try:
        listed = NameIndex(subject.part.files).listed(str(file), unknown)
    except InputError as error:
        raise InputError(f"--slice, within --split {subject.split}: {error}") from None
    notes = [f"Lines of {file} that name no image in {subject.split}: {len(unknown)}."]
    part = subject.part.view(np.array(listed))
    return replace(subject, part=part, notes=subject.notes + (notes if unknown else []))


def in_classes(subject: Subject, classes: tuple[str, ...], mapping: ClassMap) -> Subject:
    """The subject in a model's class indices."""
    part = map_classes(subject.part, classes, mapping, "--classes")
    if part.truth.crowd.all():
        raise InputError(
            f"--split {subject.split}: its images hold no boxes of the model's classes "
            f"({', '.join(classes)}). Choose other images, or map names with --classes."
        )
    dropped = len(subject.part.truth.boxes) - len(part.truth.boxes)
    notes = [f"Boxes left out for having no class in the model: {dropped}. See --classes."]
    return replace(subject, part=part, notes=subject.notes + (notes if dropped else []))
