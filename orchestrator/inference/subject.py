"""The labelled images that `evaluate` scores."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from nets.errors import InputError, suggest
from orchestrator.datasets.corpus import read_corpus
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.load import survey
from orchestrator.datasets.options import ClassName, DataOptions
from orchestrator.datasets.parts import Part, map_classes
from orchestrator.datasets.problems import Problem
from orchestrator.yamlfile import parse_yaml

ClassMap = dict[ClassName, ClassName | None]


@dataclass(frozen=True)
class Subject:
    split: str
    part: Part
    notes: list[str]
    """Sentences about what was left out or decided."""


def parse_class_map(text: str) -> ClassMap:
    try:
        return TypeAdapter(ClassMap).validate_python(parse_yaml(text, "--classes"))
    except ValidationError:
        raise InputError(
            f"--classes {text}: write it as '{{dataset name: model name, other: null}}'."
        ) from None


def choose_split(options: DataOptions, split: str | None, cache: Path) -> Subject:
    """The named split or, by default, the one that a sweep would validate on."""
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
    return Subject(split, parts[split], notes)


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
