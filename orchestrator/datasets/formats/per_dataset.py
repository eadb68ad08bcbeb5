"""What formats with many images in one label file share."""

from collections.abc import Iterable
from typing import NamedTuple

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, nearest, parent, split_named, stem
from orchestrator.datasets.formats.base import (
    Annotation,
    Entry,
    Listing,
    given_splits,
    named_for_images,
)
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.problems import Problem, place, raise_all

FEW_FILES = 100


class Record(NamedTuple):
    """What a label file says about one image."""

    file: str
    line: int | None
    name: str
    """The image, as the file calls it."""
    annotation: Annotation
    split: str | None = None


def around(tree: Tree) -> Tree:
    """The tree that holds the images, if the user named a label file and not a folder."""
    if not tree.root.is_file():
        return tree
    folder = tree.root.parent
    return Tree(folder.parent if folder.name.lower().startswith(("ann", "label")) else folder)


def label_files(tree: Tree, *extensions: str) -> list[str]:
    """The files to try. Those of a format with a file per image are too many to open."""
    if tree.root.is_file():
        return [str(tree.root)] if tree.root.suffix.lower() in extensions else []
    files = [file for extension in extensions for file in tree.ending(extension)]
    stems = set(map(stem, tree.images)) if len(files) > FEW_FILES else set()
    return [file for file in files if stem(file) not in stems]


def listed(
    tree: Tree, records: Iterable[Record], classes: Iterable[str] = (), background: bool = False
) -> Listing:
    """The images that the records name. With `background`, the others beside them too."""
    index = NameIndex(tree.images)
    annotations: dict[Entry, Annotation] = {}
    problems, errors = [], []
    for file, line, name, annotation, split in records:
        split = split or split_named(stem(file))
        found = images_called(name, tree, index, file, split or tree.split_of(file))
        if not found:
            problems.append(
                Problem("label without image", file, line, f"no image is called {name!r}")
            )
        elif len(found) > 1:
            errors.append(
                f"{place(file, line)}: {name!r} fits both {found[0]} and {found[1]}. Move one of "
                "them away, or write the name with its folder."
            )
        else:
            by_folder = tree.split_of(file) or tree.split_of(found[0])
            entry = Entry(found[0], file, split or by_folder, file if split else None)
            if entry in annotations:  # The file spells the image's name in two ways.
                annotation = annotation._replace(boxes=annotations[entry].boxes + annotation.boxes)
            annotations[entry] = annotation
    raise_all(errors)
    entries = list(annotations)
    if background:
        named = {entry.image for entry in entries}
        folders = set(map(parent, named))
        others = [i for i in tree.images if i not in named and parent(i) in folders]
        entries += [Entry(image, None, tree.split_of(image)) for image in others]
    if entries and not any(entry.split for entry in entries):
        entries = given_splits(tree, entries, [str(tree.root)], problems)
    by_file = {entry[:2]: annotation for entry, annotation in annotations.items()}
    return Listing(
        root=tree.root,
        entries=entries,
        parse=lambda entry: by_file[entry[:2]],
        classes=tuple(dict.fromkeys(classes)),
        problems=problems,
    )


def with_images(listing: Listing, advice: str) -> Listing:
    """For a file that is certainly labels: finding none of its images is an error."""
    if not listing.entries and listing.problems:
        problem = listing.problems[0]
        raise InputError(f"{problem.file}: under {listing.root}, {problem.message}. {advice}")
    return listing


def images_called(
    name: str, tree: Tree, index: NameIndex, file: str, split: str | None
) -> list[str]:
    """The images that a label file may mean. Of namesakes, those of its split and nearest to it."""
    found = [tree.images[position] for position in index.find(name)]
    found = [path for path in found if parent(path) == parent(file)] or found
    found = [path for path in found if tree.split_of(path) == split] or found
    if len(found) > 1:
        found = nearest([path for path in found if named_for_images(parent(path))] or found, file)
    return found
