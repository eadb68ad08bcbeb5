"""Pascal VOC XML, with or without `ImageSets`."""

from collections import defaultdict

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, parent, stem
from orchestrator.datasets.formats.base import (
    Annotation,
    Box,
    Entry,
    Listing,
    class_file,
    given_splits,
    numbers,
    orphans,
    without_masks,
)
from orchestrator.datasets.formats.xmlfile import line_of, read_xml
from orchestrator.datasets.problems import place

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(tree: Tree) -> Listing | None:
    files = tree.ending(".xml")
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        by_stem[stem(file)][parent(file)] = file
    nearest: dict[str, str] = {}

    def annotation(image: str) -> str | None:
        """The XML of the same stem, from the folder that is most like the image's."""
        own, found = parent(image), by_stem.get(stem(image), {})
        if nearest.get(own) not in found:
            split = tree.split_of(image)
            fitting = [f for f in found if not split or tree.split_of(found[f]) in (split, None)]
            if not fitting:
                return None
            steps = set(own.split("/"))
            nearest[own] = min(fitting, key=lambda folder: len(steps ^ set(folder.split("/"))))
        return found[nearest[own]]

    if not files:
        return None
    notes: list[str] = []
    entries = without_masks([Entry(i, annotation(i), None) for i in tree.images], notes)
    if not any(entry.annotation for entry in entries):
        return None
    problems = orphans(files, entries)
    folders = sorted({parent(file) for file in tree.ending(".txt")})
    lists = [f for f in folders if f.lower().endswith(("/imagesets", "/imagesets/main"))]
    if len({folder.lower().rpartition("/imagesets")[0] for folder in lists}) > 1:
        raise InputError(
            f"{tree.root}: has several `ImageSets` folders. Give one dataset's folder."
        )
    return Listing(
        root=tree.root,
        entries=given_splits(tree, entries, [str(tree.root), *lists], problems),
        parse=parse,
        classes=class_file([str(tree.root), parent(files[0])]),
        problems=problems,
        notes=notes,
    )


def parse(entry: Entry) -> Annotation:
    file = str(entry.annotation)
    root = read_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file}: the root element is <{root.tag}>, and VOC has <annotation>.")
    boxes = []
    for item in root.findall("object"):
        where = place(file, line_of(item))
        name = item.findtext("name", "").strip()
        bounds = item.find("bndbox")
        texts = [] if bounds is None else [bounds.findtext(corner) for corner in CORNERS]
        if not (name and texts and all(texts)):
            raise InputError(
                f"{where}: an object needs <name> and <bndbox> ({', '.join(CORNERS)})."
            )
        x1, y1, x2, y2 = numbers(texts, where)
        difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
        boxes.append(Box(line_of(item), name, (x1, y1, x2, y2), difficult=difficult))
    sides = [root.findtext(f"size/{side}", "").strip() or 0 for side in ("width", "height")]
    width, height = numbers(sides, f"{file}: <size>")
    return Annotation(boxes, size=(width, height))
