"""What formats with many images in one label file share."""

from collections.abc import Iterable
from typing import NamedTuple

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, nearest, parent, split_named, stem
from orchestrator.datasets.formats.base import Annotation, Entry, Listing, named_for_images
from orchestrator.datasets.formats.split_lists import given_splits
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
    files = tree.ending(*extensions)
    return [file for file in files if len(files) <= FEW_FILES or stem(file) not in tree.stems]


def listed(
    tree: Tree, records: Iterable[Record], classes: Iterable[str] = (), strict: bool = False
) -> Listing:
    """The images that the records name. With `strict`, each must name one of its own."""
    index = NameIndex(tree.images)
    annotations: dict[Entry, Annotation] = {}
    problems, errors = [], []
    for file, line, name, annotation, split in records:
        split = split or split_named(stem(file))
        found = _images_called(name, tree, index, file, split or tree.split_of(file))
        if len(found) > 1:
            errors.append(
                f"{place(file, line)}: {name!r} fits both {found[0]} and {found[1]}. Move one of "
                "them away, or write the name with its folder."
            )
        elif found:
            by_folder = tree.split_of(file) or tree.split_of(found[0])
            entry = Entry(found[0], file, split or by_folder, file if split else None)
            if entry in annotations:  # The file may spell the image's name in two ways.
                if strict:
                    errors.append(f"{file}: lists {name!r} twice. Merge the two.")
                annotation = annotation._replace(boxes=annotations[entry].boxes + annotation.boxes)
            annotations[entry] = annotation
        elif strict:
            errors.append(
                f"{file}: no image under {tree.root} is called {name!r}. Give the folder that "
                "holds labels and images, or correct the name."
            )
        else:
            message = f"no image is called {name!r}"
            problems.append(Problem("label without image", file, line, message))
    raise_all(errors)
    by_file = {entry[:2]: annotation for entry, annotation in annotations.items()}
    return Listing(
        root=tree.root,
        entries=list(annotations),
        parse=lambda entry: by_file[entry[:2]],
        classes=tuple(dict.fromkeys(classes)),
        problems=problems,
    )


def divided(listing: Listing, tree: Tree, list_folders: list[str]) -> Listing:
    """If neither the label files nor the folders give a split, list files may."""
    if not any(entry.split for entry in listing.entries):
        listing.entries = given_splits(tree, listing.entries, list_folders, listing.problems)
    return listing


def exported(tree: Tree, records: list[Record], classes: list[str], advice: str) -> Listing | None:
    """For a tool's export, which is certainly labels: finding none of its images is an error."""
    if not records:
        return None
    if not (listing := listed(tree, records, classes)).entries:
        problem = listing.problems[0]
        raise InputError(f"{problem.file}: under {tree.root}, {problem.message}. {advice}")
    return divided(listing, tree, [str(tree.root)])


def _images_called(
    name: str, tree: Tree, index: NameIndex, file: str, split: str | None
) -> list[str]:
    """The images that a label file may mean. Of namesakes, those of its split and nearest to it."""
    found = [tree.images[position] for position in index.find(name)]
    found = [path for path in found if parent(path) == parent(file)] or found
    found = [path for path in found if tree.split_of(path) == split] or found
    if len(found) > 1:
        found = nearest([path for path in found if named_for_images(parent(path))] or found, file)
    return found
