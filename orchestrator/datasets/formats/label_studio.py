"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote

from nets.errors import InputError
from nets.images import IMAGE_SUFFIXES
from orchestrator.datasets.folders import Tree, base, suffix
from orchestrator.datasets.formats.base import Annotation, Box, Listing
from orchestrator.datasets.formats.geometry import Corners, cos_sin, ellipse_hull, hull
from orchestrator.datasets.formats.labelfile import head, read_json
from orchestrator.datasets.formats.per_dataset import Record, around, exported, label_files
from orchestrator.datasets.formats.values import class_name, number, numbers, stated_size
from orchestrator.datasets.problems import Problem

SIGNS = re.compile(r'"(annotations|completions|annotation_id|original_width|rectanglelabels)"')
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
Region = dict[str, Any]
Attempt = dict[str, Any]
"""One annotator's work on an image, with its `regions`."""


def find(tree: Tree) -> Listing | None:
    tree, files = around(tree), label_files(tree, ".json")
    records: list[Record] = []
    problems: list[Problem] = []
    for file in files:
        if not ((start := head(file)).lstrip()[:1] == "[" and SIGNS.search(start)):
            continue
        tasks = read_json(file)
        if not any(isinstance(task, dict) and "id" in task and _image(task) for task in tasks):
            continue
        try:
            records += _records(tree, file, tasks, problems)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(
                f"{file}: not as Label Studio writes it ({error!r}). Export it again as JSON."
            ) from None
    if listing := exported(tree, records, [], "Put the images in the export's folder."):
        listing.problems += problems
    return listing


def _records(tree: Tree, file: str, tasks: list[Any], problems: list[Problem]) -> Iterator[Record]:
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    for position, task in enumerate(tasks):
        if (name := _image(task)) is None:
            raise InputError(f"{file}: task {task.get('id', position)} names no image. Remove it.")
        attempts[name] += _attempts(task)
    names = {base(image) for image in tree.images}
    uploaded = {_as_uploaded(name): name for name in sorted(names)}
    for name, own in attempts.items():
        if base(name) not in names:
            name = uploaded.get(UPLOAD_PREFIX.sub("", base(name)), name)
        if not own:
            problems.append(
                Problem("unlabelled task", file, None, f"{name}: skipped or not begun; not used")
            )
            continue
        if len(own) > 1:
            message = f"{name}: {len(own)} annotations; used the ground truth, or else the latest"
            problems.append(Problem("several annotations", file, None, message))
        best = max(reversed(own), key=_rank)
        yield Record(file, None, name, _annotation(best["regions"], f"{file}, {name}"))


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _image(task: dict[str, Any]) -> str | None:
    """The path in an upload's, a local file's or a bucket's address."""
    data = task["data"] if isinstance(task.get("data"), dict) else task
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str):
            path, _, query = value.partition("?")
            for name in (*parse_qs(query).get("d", []), unquote(path)):
                if suffix(name) in IMAGE_SUFFIXES:
                    return name.replace("\\", "/")
    return None


def _rank(attempt: Attempt) -> tuple[bool, str]:
    """Whether it is marked as the ground truth, and when it was last changed."""
    changed = attempt.get("updated_at") or attempt.get("created_at") or ""
    return bool(attempt.get("ground_truth")), str(changed)


def _attempts(task: dict[str, Any]) -> list[Attempt]:
    if isinstance(task.get("data"), dict):
        return [
            work | {"regions": [item | item.get("value", {}) for item in work.get("result") or []]}
            for work in task.get("annotations") or task.get("completions") or []
            if not (work.get("was_cancelled") or work.get("skipped"))
        ]
    lists = [value for value in task.values() if isinstance(value, list)]
    regions = [region for value in lists for region in value if isinstance(region, dict)]
    return [task | {"regions": regions}] if regions or task.get("annotation_id") else []


def _annotation(regions: list[Region], where: str) -> Annotation:
    sized = next((region for region in regions if region.get("original_width")), None)
    sides = [sized["original_width"], sized["original_height"]] if sized else [1, 1]
    width, height = numbers(sides, where)
    size = stated_size(width, height, where) if sized else None
    boxes, boxless, unnamed = [], [], set()
    for region in regions:
        labels = [name for key in region if key.endswith("labels") for name in region[key]]
        if not sized and region.get("rotation"):
            raise InputError(
                f"{where}: a rotated region needs `original_width` and `original_height`."
            )
        if (corners := _corners(region, width, height, where)) is None:
            boxless += ["keypoint or brush stroke"] * bool(labels)
        elif labels:
            boxes += [Box(None, class_name(name, f"{where}: a label"), corners) for name in labels]
        else:
            unnamed.add(corners)  # A shape and its label may be two results.
    boxless += ["region with no label"] * len(unnamed - {box.corners for box in boxes})
    return Annotation(boxes, not sized, size, tuple(boxless))


def _corners(region: Region, width: float, height: float, where: str) -> Corners | None:
    def scaled(values: list[object]) -> list[float]:
        return [v * (width, height)[i % 2] / 100 for i, v in enumerate(numbers(values, where))]

    degrees = number(region.get("rotation") or 0, where)
    if region.get("points"):
        return hull(scaled([value for x, y in region["points"] for value in (x, y)]))
    if "radiusX" in region:
        x, y, x_radius, y_radius = scaled([region[key] for key in ("x", "y", "radiusX", "radiusY")])
        return ellipse_hull(x, y, x_radius, y_radius, degrees)
    if "height" not in region:
        return None
    # A rectangle turns clockwise about its first corner, and not about its centre.
    x, y, w, h = scaled([region[key] for key in ("x", "y", "width", "height")])
    cos, sin = cos_sin(degrees)
    offsets = [(0, 0), (w, 0), (w, h), (0, h)]
    return hull([v for a, b in offsets for v in (x + a * cos - b * sin, y + a * sin + b * cos)])
