"""CVAT's XML, for images and for video."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, base, parent, split_named, stem
from orchestrator.datasets.formats.base import Annotation, Box, Listing
from orchestrator.datasets.formats.geometry import Corners, Size, ellipse_hull, hull, rotated_hull
from orchestrator.datasets.formats.labelfile import MAX_BYTES, line_of, read_xml, root_tag
from orchestrator.datasets.formats.per_dataset import Record, around, exported, label_files
from orchestrator.datasets.formats.values import is_set, number, numbers, stated_size
from orchestrator.datasets.problems import place

SIDES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}
BOXLESS = ("points", "polyline", "skeleton", "cuboid")
SAVE_IMAGES = "Export from CVAT with `Save images`, and give the folder that holds both."


def find(tree: Tree) -> Listing | None:
    tree, files = around(tree), label_files(tree, ".xml")
    records: list[Record] = []
    classes: list[str] = []
    for file in files:
        if root_tag(file) != "annotations":
            continue
        root = read_xml(file, MAX_BYTES)
        classes += [
            label.findtext("name", "").strip()
            for label in root.iterfind("meta/*/labels/label")
            if label.findtext("type") not in ("tag", *BOXLESS)
        ]
        subset = root.findtext("meta/*/subset", "")
        for image in root.iterfind("image"):
            size = stated_size(image.get("width"), image.get("height"), _place(file, image))
            shapes = [(shape, shape.get("label", "")) for shape in image]
            split = split_named(image.get("subset") or subset)
            annotation = _annotation(file, shapes, size)
            records.append(Record(file, line_of(image), image.get("name", ""), annotation, split))
        if root.find("track") is not None:
            records += _frames(tree, file, root)
    used = {str(box.label) for record in records for box in record.annotation.boxes}
    return exported(tree, records, [*classes, *sorted(used)], SAVE_IMAGES)


def _frames(tree: Tree, file: str, root: Element) -> Iterator[Record]:
    """CVAT writes a track's box for every frame, so nothing is interpolated here."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise InputError(f"{file}: holds several videos. Export it as `CVAT for images`.")
    shapes = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            if shape.get("outside") != "1":
                frame = number(shape.get("frame"), _place(file, shape))
                shapes[int(frame)].append((shape, track.get("label", "")))
    width, height = (root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    size = stated_size(width, height, f"{file}: <original_size>")
    split = split_named(root.findtext("meta//subset", ""))
    images = _numbered_images(tree, file, root)
    for frame in sorted({*images, *shapes}):
        name = images.get(frame, f"{parent(file)}/frame {frame}")
        yield Record(file, None, name, _annotation(file, shapes[frame], size), split)


def _numbered_images(tree: Tree, file: str, root: Element) -> dict[int, str]:
    below = [image for image in tree.images if image.startswith(f"{parent(file)}/")]
    images: dict[int, str] = {}
    for image in below or tree.images:
        digits = re.search(r"\d+$", stem(image))
        if digits and (other := images.setdefault(int(digits[0]), image)) != image:
            raise InputError(
                f"{file}: both {other} and {image} may be frame {int(digits[0])}. Keep each "
                "video's XML and frames in a folder of their own."
            )
    limits = [root.findtext("meta//start_frame") or 0, root.findtext("meta//stop_frame") or 1e18]
    start, stop = numbers(limits, f"{file}: <meta>")
    # Other tools count frames from 1, which would put every box on the wrong frame.
    if images and (max(images) > stop or (min(images) == start + 1 and len(images) > 1)):
        raise InputError(
            f"{file}: its frames are numbered from {start:g}, and the images run from "
            f"{base(images[min(images)])} to {base(images[max(images)])}. {SAVE_IMAGES}"
        )
    return images


def _annotation(file: str, shapes: Iterable[tuple[Element, str]], size: Size | None) -> Annotation:
    boxes: dict[object, Box] = {}
    boxless = []
    for shape, label in shapes:
        if shape.tag in BOXLESS:
            boxless.append(shape.tag)
        elif shape.tag == "polygon" or shape.tag in SIDES:
            if not (label := label.strip()):
                raise InputError(f"{_place(file, shape)}: <{shape.tag}> needs a `label`.")
            flags = {
                flag.get("name", "").lower().replace("_", "")
                for flag in shape.iterfind("attribute")
                if is_set(flag.text)
            }
            # Polygons and masks of one label and group are the visible parts of one object.
            group = shape.get("group_id", "0") if shape.tag in ("polygon", "mask") else "0"
            key = len(boxes) if group == "0" else (label, group)
            corners = _corners(shape, _place(file, shape))
            if key in boxes:
                corners = hull([*corners, *boxes[key].corners])
            boxes[key] = Box(
                line_of(shape), label, corners, "iscrowd" in flags, "difficult" in flags
            )
    return Annotation(list(boxes.values()), size=size, boxless=tuple(boxless))


def _corners(shape: Element, where: str) -> Corners:
    if shape.tag == "polygon":
        points = numbers(re.findall(r"[^\s,;]+", shape.get("points", "")), where)
        if not points or len(points) % 2:
            raise InputError(f'{where}: <polygon> needs points="x,y;x,y;...".')
        return hull(points)
    names = SIDES[shape.tag]
    if not set(names) <= set(shape.attrib):
        raise InputError(f"{where}: <{shape.tag}> needs {', '.join(names)}.")
    a, b, c, d, degrees = numbers([*map(shape.get, names), shape.get("rotation", 0)], where)
    if shape.tag == "ellipse":
        return ellipse_hull(a, b, c, d, degrees)
    return rotated_hull((a, b, c, d), degrees) if shape.tag == "box" else (a, b, a + c, b + d)


def _place(file: str, element: Element) -> str:
    return place(file, line_of(element))
