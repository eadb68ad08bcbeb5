"""Pascal VOC XML, with or without `ImageSets`."""

import math
import re
from xml.etree.ElementTree import Element

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, parent, stem
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Listing, class_file, sample
from orchestrator.datasets.formats.geometry import Corners, centred, hull, rotated_hull
from orchestrator.datasets.formats.labelfile import line_of, read_xml, root_tag
from orchestrator.datasets.formats.per_image import nearest_labels, orphans, without_masks
from orchestrator.datasets.formats.split_lists import given_splits
from orchestrator.datasets.formats.values import (
    SAME_BOX_PIXELS,
    by_outline,
    has_angle,
    is_set,
    number,
    numbers,
    stated_size,
)
from orchestrator.datasets.problems import place

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OUTLINES = ("robndbox", "rotated_bndbox", "polygon", "bndbox", "points", "segm")
_COORDINATE = re.compile(r"[xy](\d+|_\w+)?")


def find(tree: Tree) -> Listing | None:
    if not (files := tree.ending(".xml")):
        return None
    entries = nearest_labels(tree, [(file, stem(file)) for file in files], tree.images)
    paired = [entry.annotation for entry in entries if entry.annotation]
    # A file with no root at all may be a damaged one of ours, which `parse` reports.
    if not any(root_tag(file) in ("annotation", None) for file in sample(paired, 8)):
        return None
    entries = without_masks(entries)
    problems = [p for p in orphans(files, entries) if root_tag(p.file) in ("annotation", None)]
    folders = sorted({parent(file) for file in tree.ending(".txt")})
    lists = [f for f in folders if f.lower().endswith(("/imagesets", "/imagesets/main"))]
    return Listing(
        root=tree.root,
        entries=given_splits(tree, entries, [str(tree.root), *lists], problems),
        parse=parse,
        classes=class_file([str(tree.root), parent(files[0])]),
        problems=problems,
    )


def parse(entry: Entry) -> Annotation:
    file = str(entry.annotation)
    root = read_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file}: the root element is <{root.tag}>, and VOC has <annotation>.")
    boxes = []
    for item in [*root.findall("object"), *root.findall("objects/object")]:
        if is_set(item.findtext("deleted")):  # The LabelMe website keeps erased polygons.
            continue
        where = place(file, line_of(item))
        name = (item.findtext("name") or item.findtext("possibleresult/name", "")).strip()
        corners = _corners(item, where)
        if not (name and corners):
            raise InputError(
                f"{where}: an object needs <name>, and <bndbox> ({', '.join(CORNERS)}), "
                "<robndbox> or <polygon>."
            )
        difficult = is_set(item.findtext("difficult"))
        boxes.append(Box(line_of(item), name, corners, difficult=difficult))
    width, height = (root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
    return Annotation(boxes, size=stated_size(width, height, f"{file}: <size>"))


def _values(element: Element | None, tags: tuple[str, ...], where: str) -> list[float]:
    """The numbers in these children, or none unless it has them all."""
    texts = [] if element is None else [element.findtext(tag) for tag in tags]
    return numbers(texts, where) if all(texts) else []


def _corners(item: Element, where: str) -> Corners | None:
    turned = _robndbox(item, where)
    if not (values := _values(item.find("bndbox"), CORNERS, where)):
        return rotated_hull(*turned) if turned else _outline(item, where)
    x1, y1, x2, y2 = values
    upright = x1, y1, x2, y2
    if turned:
        # Beside a <robndbox>, a <bndbox> is either the box around it or the box before turning.
        around = rotated_hull(*turned)
        unturned = math.dist(upright, turned[0]) < min(SAME_BOX_PIXELS, math.dist(upright, around))
        return around if unturned else upright
    fields = {child.tag: child.text for child in (*item, *item.iterfind("bndbox/*"))}
    for attribute in item.iterfind("attributes/attribute"):  # CVAT writes its rotation here.
        fields[attribute.findtext("name", "").strip().lower()] = attribute.findtext("value")
    if "rotation" not in fields and (has_angle(fields) or item.find("robndbox/*") is not None):
        return by_outline(upright, _outline(item, where), where)
    return rotated_hull(upright, number(fields.get("rotation") or 0, where))


def _robndbox(item: Element, where: str) -> tuple[Corners, float] | None:
    """roLabelImg's box before turning, and the degrees by which it is turned."""
    if not (values := _values(item.find("robndbox"), ("cx", "cy", "w", "h", "angle"), where)):
        return None
    if abs(angle := values.pop()) > 2 * math.pi + 0.01:
        raise InputError(f"{where}: <angle> is {angle:g}, and <robndbox> takes radians.")
    return centred(*values), math.degrees(angle)


def _outline(item: Element, where: str) -> Corners | None:
    outlines = (_points(shape, where) for tag in _OUTLINES for shape in item.findall(tag))
    return next((hull(points) for points in outlines if points), None)


def _points(shape: Element, where: str) -> list[float]:
    """x, y, x, y, ... from tags such as <x1>, <x_left_top>, <pt><x> or <point>x,y</point>."""
    texts: dict[str, list[str | None]] = {"x": [], "y": []}
    for element in shape.iterfind(".//*"):
        if _COORDINATE.fullmatch(element.tag):
            texts[element.tag[0]].append(element.text)
        elif element.tag == "point" and (element.text or "").count(",") == 1:
            for axis, text in zip("xy", str(element.text).split(","), strict=True):
                texts[axis].append(text)
    if len(texts["x"]) != len(texts["y"]):
        raise InputError(f"{where}: <{shape.tag}> has unequal numbers of x and y. Complete it.")
    return numbers((text for point in zip(*texts.values(), strict=True) for text in point), where)
