"""Whether boxes were drawn on the upright image or on its pixels as stored.

Current labelling tools apply EXIF orientation and older ones do not. No format records which, so
it is told from the images whose sides the orientation swaps.
"""

from typing import Literal, NamedTuple

from nets.images import TURNS
from orchestrator.datasets.formats.base import Annotation
from orchestrator.datasets.formats.geometry import Corners, Size

Frame = Literal["upright", "stored"]
CLEARLY_OUTSIDE = 1.1
"""A box that reaches this many times an image's side was not drawn on that image."""


class Evidence(NamedTuple):
    by_size: Frame | None
    """The only frame that has the shape which the label file states."""
    by_boxes: Frame | None
    """The only frame that the boxes fit."""


def same_shape(one: Size, other: Size) -> bool:
    return abs(one[0] / other[0] * other[1] / one[1] - 1) < 0.01


def frame_size(frame: Frame, upright: Size, orientation: int) -> Size:
    return upright[::-1] if frame == "stored" and TURNS[orientation][0] else upright


def evidence(annotation: Annotation, upright: Size, orientation: int) -> Evidence:
    frames: dict[Frame, Size] = {"upright": upright}
    frames["stored"] = frame_size("stored", upright, orientation)
    shaped: list[Frame] = []
    if stated := annotation.size:
        shaped = [frame for frame, size in frames.items() if size == stated]
        shaped = shaped or [frame for frame, size in frames.items() if same_shape(size, stated)]
        if shaped:  # The boxes may be for a resized copy.
            frames = {f: stated if f in shaped else stated[::-1] for f in frames}
    by_boxes = None
    if not annotation.relative:
        right, bottom = (max(box.corners[i] for box in annotation.boxes) for i in (2, 3))
        reach = {f: max((right - 1) / w, (bottom - 1) / h) for f, (w, h) in frames.items()}
        if min(reach.values()) <= 1 and max(reach.values()) > CLEARLY_OUTSIDE:
            by_boxes = min(reach, key=lambda frame: reach[frame])
    return Evidence(shaped[0] if len(shaped) == 1 else None, by_boxes)


def decide(found: dict[int, Evidence]) -> dict[int, Frame | None]:
    """Each image's frame. One with no evidence follows the others, if they agree."""
    # Some exporters, Label Studio's among them, state the stored size for upright boxes.
    fits = {each.by_boxes for each in found.values() if each.by_size == "stored"}
    sizes_mislead = "upright" in fits and "stored" not in fits
    own: dict[int, Frame | None] = {}
    for image, (by_size, by_boxes) in found.items():
        if by_size == "stored" and (sizes_mislead or by_boxes == "upright"):
            by_size = "upright"
        own[image] = by_size or by_boxes
    seen = set(own.values()) - {None}
    usual = seen.pop() if len(seen) == 1 else None
    return {image: frame or usual for image, frame in own.items()}


def turn(corners: Corners, orientation: int, upright: Size) -> Corners:
    """From the stored pixels to the upright image."""
    swap, mirror_x, mirror_y = TURNS[orientation]
    x1, y1, x2, y2 = corners
    if swap:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if mirror_x:
        x1, x2 = upright[0] - x2, upright[0] - x1
    if mirror_y:
        y1, y2 = upright[1] - y2, upright[1] - y1
    return x1, y1, x2, y2
