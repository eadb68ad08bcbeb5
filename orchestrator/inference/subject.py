"""The labelled images that `evaluate` scores."""

import filecmp
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from nets.errors import InputError, suggest
from nets.models.seen import Seen
from orchestrator.datasets.corpus import read_corpus
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.load import survey
from orchestrator.datasets.options import ClassName, DataOptions
from orchestrator.datasets.parts import Part, map_classes
from orchestrator.datasets.problems import Problem
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.study.record import Study
from orchestrator.trainers.detector.seen import UNSTRATIFIED_FORMAT, in_split
from orchestrator.workspace import Workspace
from orchestrator.yamlfile import parse_yaml

ClassMap = dict[ClassName, ClassName | None]
SPLIT_KEYS = {"resplit", "groups", "split_seed", "stratify", "subset"}


@dataclass
class Subject:
    split: str
    part: Part
    notes: list[str]
    """Sentences about what was left out or decided."""
    made: bool = False
    """Whether the split was made just now, from the options."""

    def keep_listed(self, file: Path) -> None:
        """Keep the images that a list file names."""
        unknown: list[Problem] = []
        try:
            listed = NameIndex(self.part.files).listed(str(file), unknown)
        except InputError as error:
            raise InputError(f"--slice, within --split {self.split}: {error}") from None
        self.part = self.part.view(np.array(listed))
        if unknown:
            self.notes.append(
                f"Lines of {file} that name no image in {self.split}: {len(unknown)}."
            )

    def keep_unseen(self, seen: Seen) -> None:
        """Leave out the model's training images, unless the split asks for them."""
        trained = in_split(seen, "train", self.part)
        if not trained.any():
            return
        count = f"{trained.sum()} of the {len(trained)} images in {self.split}"
        if self.split in ("train", "all"):
            note = f"The model was trained on {count}, so this overstates how it does on new ones."
        elif trained.all():
            raise InputError(
                f"The model was trained on {count}. Choose other images, or score these all the "
                "same with --split all."
            )
        else:
            note = f"Left out {count}, which the model was trained on."
            self.part = self.part.view(np.flatnonzero(~trained))
        self.notes.append(note)

    def use_classes(self, classes: tuple[str, ...], mapping: ClassMap) -> None:
        """Change to a model's class indices."""
        before = len(self.part.truth.boxes)
        self.part = map_classes(self.part, classes, mapping, "--classes")
        if self.part.truth.crowd.all():
            raise InputError(
                f"--split {self.split}: its images hold no boxes of the model's classes "
                f"({', '.join(classes)}). Choose other images, or map names with --classes."
            )
        if dropped := before - len(self.part.truth.boxes):
            note = f"Boxes left out for having no class in the model: {dropped}. See --classes."
            self.notes.append(note)

    def check_by_record(
        self, options: DataOptions, weights: Path, workspace: Workspace, *, asked: bool
    ) -> None:
        """For a model that does not list its training images, as those of release 0.3.0 do not.

        The workspace still knows which images the model was scored on, and so held out.
        """
        if not options.path or self.split not in ("val", "test"):
            return
        trials = workspace.trials.glob(f"*/{TrialFiles(Path()).weights.name}")
        folder = next((each.parent for each in trials if filecmp.cmp(each, weights, False)), None)
        if folder and self.part.digest in Result.read(folder).scores:
            return
        study = folder and _study_of(folder.name, workspace)
        doubt = "This model does not list its training images, and some may be among these."
        same_data = study and study.dataset == options.path
        if study and (self.made or same_data):
            doubt += f" It was scored on others, in the study of: {study.command}"
            # Naming a made split does not say which images it should hold.
            guessed = self.made and same_data and not options.model_fields_set & SPLIT_KEYS
            if guessed or not asked:
                raise InputError(
                    f"{doubt}\nGive that study's data settings with --set, such as data.groups or "
                    "data.split_seed. With --split too, the images are scored even if they differ."
                )
        if same_data or self.made:
            self.notes.append(doubt)


def parse_class_map(text: str) -> ClassMap:
    try:
        return TypeAdapter(ClassMap).validate_python(parse_yaml(text, "--classes"))
    except ValidationError:
        raise InputError(
            f"--classes {text}: write it as '{{dataset name: model name, other: null}}'."
        ) from None


def as_trained(options: DataOptions, weights_format: int | None) -> DataOptions:
    """With the kind of made split that a model of this format knew, unless another is asked for."""
    earlier = weights_format == UNSTRATIFIED_FORMAT and "stratify" not in options.model_fields_set
    return options.model_copy(update={"stratify": False}) if earlier else options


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
            subject = Subject("val", own["val"], notes)
            try:
                subject.keep_listed(file)
            except InputError:
                subject = Subject("test", own.get("test", own["val"]), notes)
                subject.keep_listed(file)
            subject.split = name
            return subject
    if split == "all" and options.path and not options.subset:
        # Nothing needs splitting, so even a single labelled image can be scored.
        corpus = read_corpus(options, cache, progress=True)
        whole = corpus.everything.take(corpus.once_each(corpus.usable))
        return Subject(split, whole, list(corpus.notes))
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
    shaped = options.model_fields_set & {*SPLIT_KEYS, "max_held_out"}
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


def _study_of(identity: str, workspace: Workspace) -> Study | None:
    paths = workspace.studies.glob("[!.]*.json")
    holding = (path.stem for path in paths if identity.encode() in path.read_bytes())
    return next((Study.load(workspace, name) for name in holding), None)
