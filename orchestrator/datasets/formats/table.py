"""CSV with a box on each row: under a header, or as RetinaNet's `path,x1,y1,x2,y2,class`."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from nets.errors import InputError
from nets.images import IMAGE_SUFFIXES
from orchestrator.datasets.folders import Tree, parent, read_text, split_named, stem, suffix
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Listing
from orchestrator.datasets.formats.geometry import LARGEST_FRACTION, Corners, centred, hull
from orchestrator.datasets.formats.labelfile import MAX_BYTES, head
from orchestrator.datasets.formats.per_dataset import Record, around, divided, label_files, listed
from orchestrator.datasets.formats.values import is_number, is_set, number, numbers, stated_size
from orchestrator.datasets.problems import place

HEADERS = {
    "image": "filename imagename imagepath filepath imgname imgpath imagefile "
    "file image path img imageid frame",
    "class": "classname labelname categoryname class label category name type "
    "celltype objecttype objectclass classlabel species cls classid categoryid labelid "
    "classes labels target",
    "x1": "xmin x1 left xtl bboxleft",
    "y1": "ymin y1 top ytl bboxtop",
    "x2": "xmax x2 right xbr",
    "y2": "ymax y2 bottom ybr",
    **{name: name for name in ("x0", "y0", "x3", "y3", "x4", "y4")},
    "x": "x bboxx",
    "y": "y bboxy",
    "cx": "xcenter centerx xcentre centrex cx xc",
    "cy": "ycenter centery ycentre centrey cy yc",
    "w": "w bboxw bboxwidth boxwidth",
    "h": "h bboxh bboxheight boxheight",
    "bbox": "bbox",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split subset set",
    "crowd": "iscrowd isgroupof",
    "difficult": "difficult",
    "angle": "angle rotation theta",
    "score": "score confidence conf",
}
"""Each column's names, the surest first, in lower case and with only their letters and digits."""
GEOMETRIES = (
    ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"),
    ("x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "w", "h"),
    ("cx", "cy", "w", "h"),
    ("x", "y", "w", "h"),
    ("bbox",),
)
NO_HEADER = ("image", "x1", "y1", "x2", "y2", "class", "width", "height")
TITLE_ROWS = 10
ONLY_CLASS = "object"
NO_VALUE = ("", "[]", "nan", "na")
Cells = dict[str, str]


class Layout(NamedTuple):
    delimiter: str
    skipped: int
    """The rows above the first box."""
    columns: dict[str, int]
    geometry: tuple[str, ...]
    length: int
    maybe_class: tuple[str, ...] = ()
    """Columns of words, in a table that has no column named for the class."""


def find(tree: Tree) -> Listing | None:
    tree, files = around(tree), label_files(tree, ".csv", ".tsv")
    files = [file for file in files if "submission" not in stem(file)]  # Kaggle's example answer.
    records = [r for file in files if (layout := _layout(file)) for r in _records(file, layout)]
    names = {str(box.label) for record in records for box in record.annotation.boxes}
    order = sorted(names, key=lambda name: (len(name) if name.isdecimal() else 0, name))
    if not records or not (listing := listed(tree, records, order)).entries:
        return None
    # A table need not have a row for a background image that lies beside the others.
    named = {entry.image for entry in listing.entries}
    folders = set(map(parent, named))
    others = [image for image in tree.images if image not in named and parent(image) in folders]
    listing.entries += [Entry(image, None, tree.split_of(image)) for image in others]
    return divided(listing, tree, [str(tree.root)])


def _layout(file: str) -> Layout | None:
    """None for a table of anything else."""
    start = head(file)
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
            for position, row in enumerate(islice(rows, TITLE_ROWS)):
                columns = _columns(row)
                geometry = next((g for g in GEOMETRIES if set(g) <= columns.keys()), None)
                if geometry and "image" in columns:
                    unknown = () if "class" in columns else _words(row, next(rows, []), columns)
                    return Layout(delimiter, position + 1, columns, geometry, len(row), unknown)
                row = [cell.strip() for cell in row]
                is_image = len(row) >= 6 and suffix(row[0]) in IMAGE_SUFFIXES
                filled = sum(map(bool, row))
                if is_image and all(map(is_number, row[1:5])) and filled in (6, 8):
                    columns = {name: index for index, name in enumerate(NO_HEADER[: len(row)])}
                    return Layout(delimiter, 0, columns, NO_HEADER[1:5], len(row))
    return None


def _words(header: list[str], row: list[str], columns: dict[str, int]) -> tuple[str, ...]:
    return tuple(
        name.strip()
        for index, (name, cell) in enumerate(zip(header, row, strict=False))
        if index not in columns.values() and name.strip() and not is_number(cell.strip())
    )


def _columns(header: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    columns = {}
    for column, names in HEADERS.items():
        if name := next((name for name in names.split() if name in plain), None):
            columns[column] = plain.index(name)
    # With nothing else to end the box, `width` and `height` are its own and not the image's.
    if not columns.keys() & {"x0", "x2", "w", "bbox"} and {"width", "height"} <= set(plain):
        for side in ("width", "height"):
            columns[side[0]] = plain.index(side)
            if columns[side] == columns[side[0]]:
                del columns[side]
    if "image" not in columns and "name" in plain:
        columns = _columns(["image" if cell == "name" else cell for cell in plain])
    return columns


def _rows(file: str, layout: Layout) -> Iterator[tuple[int, Cells]]:
    text = io.StringIO(read_text(file, MAX_BYTES), newline=None)
    reader = csv.reader(text, delimiter=layout.delimiter, skipinitialspace=True)
    header = None
    try:
        for position, row in enumerate(reader, 1):
            row = [cell.strip() for cell in row]
            header = row if position == layout.skipped else header
            comment = row and row[0][:1] == "#" and not any(row[1:])
            if position <= layout.skipped or row == header or not any(row) or comment:
                continue
            if any(row[layout.length :]):
                raise InputError(
                    f"{place(file, reader.line_num)}: {len(row)} cells, where {layout.length} are "
                    f"expected. Put quotes around a cell that holds {layout.delimiter!r}."
                )
            row += [""] * (layout.length - len(row))
            yield reader.line_num, {name: row[index] for name, index in layout.columns.items()}
    except csv.Error as error:
        raise InputError(f"{place(file, reader.line_num)}: not valid CSV ({error}).") from None


def _records(file: str, layout: Layout) -> list[Record]:
    firsts: dict[tuple[str, str | None], tuple[int, Cells]] = {}
    boxes = defaultdict(list)
    for line, cells in _rows(file, layout):
        where = place(file, line)
        if cells.get("score") and number(cells["score"], where) != 1:
            return []  # A detector's output.
        # Spreadsheets separate cells with semicolons wherever the comma marks decimals.
        for cell in (cells.get(name, "") for name in (*layout.geometry, "width", "height")):
            if layout.delimiter != ";" and "," in cell and re.fullmatch(r"[1-9],\d{3}", cell):
                raise InputError(
                    f"{where}: the comma in {cell!r} may mark thousands or decimals. Write numbers "
                    "without thousands separators, and with a decimal point."
                )
        if not cells["image"]:
            raise InputError(f"{where}: names no image. Give each row its image's name.")
        key = (cells["image"], split_named(cells.get("split", "")))
        firsts.setdefault(key, (line, cells))
        # A row with only an image marks it as background.
        if any(cells[name].lower() not in NO_VALUE for name in layout.geometry):
            if layout.maybe_class:
                raise InputError(
                    f"{file}: no column is called `class`. If {layout.maybe_class[0]!r} holds the "
                    "classes, rename it. For one class, add a `class` column with its name."
                )
            if not (label := cells.get("class", ONLY_CLASS)):
                raise InputError(f"{where}: the box has no class. Name it, or remove the row.")
            crowd, difficult = is_set(cells.get("crowd")), is_set(cells.get("difficult"))
            corners = _corners(cells, layout.geometry, where)
            boxes[key].append(Box(line, label, corners, crowd, difficult))
    every_box = [box for own in boxes.values() for box in own]
    relative = all(max(box.corners) <= LARGEST_FRACTION for box in every_box)
    if boxes and relative and layout.geometry[0] in ("x", "bbox"):
        raise InputError(
            f"{file}: with fractions, x and y may be a box's centre or its corner. Give the "
            "columns as x_center, y_center, w and h, or as left, top, w and h."
        )
    if not layout.skipped and _out_of_order(every_box):
        raise InputError(
            f"{file}: has no header, and its rows are not `path,x1,y1,x2,y2,class`. Add a first "
            "row that names the columns, such as `path,class,x,y,w,h`."
        )
    records = []
    for (name, split), (line, cells) in firsts.items():
        size = stated_size(cells.get("width"), cells.get("height"), place(file, line))
        annotation = Annotation(boxes[name, split], relative, size)
        records.append(Record(file, line, name, annotation, split))
    return records


def _out_of_order(boxes: list[Box]) -> bool:
    """Whether x2 and y2 seem to be sides, or x1 seems to be the class and the class to be y2."""
    backwards = sum(x2 < x1 or y2 < y1 for x1, y1, x2, y2 in (box.corners for box in boxes))
    numbered = {box.label for box in boxes if is_number(str(box.label))}
    return backwards > len(boxes) / 10 or len(numbered) > 2 * len({box.corners[0] for box in boxes})


def _corners(cells: Cells, geometry: tuple[str, ...], where: str) -> Corners:
    if cells.get("angle") and number(cells["angle"], where) != 0:
        raise InputError(
            f"{where}: CSV does not say how an angle of {cells['angle']} turns a box. Use DOTA's "
            "four corners, or a reader of your own."
        )
    if geometry == ("bbox",):
        values = numbers(re.findall(r"[^\s,;\[\]()]+", cells["bbox"]), where)
        if len(values) != 4:
            raise InputError(f"{where}: `bbox` must be [x, y, width, height].")
    else:
        values = numbers([cells[name] for name in geometry], where)
    if len(values) == 8:
        return hull(values)
    x, y, a, b = values
    if "x0" in geometry or "x2" in geometry:
        return x, y, a, b
    return centred(x, y, a, b) if "cx" in geometry else (x, y, x + a, y + b)
