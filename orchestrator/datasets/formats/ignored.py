"""An export's crowd and difficult regions, which YOLO labels cannot hold."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nets.errors import InputError
from nets.samples import Truth
from orchestrator.datasets.folders import base, parent, stamp
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Listing
from orchestrator.datasets.formats.labelfile import read_json

FILE = "ignored_regions.json"
FORMAT = 1


def write(folder: Path, splits: Mapping[str, tuple[Sequence[str], Truth]]) -> None:
    """`splits` holds the stems of each split's label files, and its boxes."""
    regions = defaultdict(list)
    for split, (stems, truth) in splits.items():
        for box in np.flatnonzero(truth.crowd):
            image = truth.image[box]
            regions[f"{split}/{stems[image]}.txt"].append(
                {
                    "class": int(truth.labels[box]),
                    "xyxy": (truth.boxes[box] / np.tile(truth.sizes[image], 2)).tolist(),
                    "difficult": truth.difficult is not None and bool(truth.difficult[box]),
                }
            )
    if regions:
        (folder / FILE).write_text(json.dumps({"format": FORMAT, "regions": regions}))


def restored(listing: Listing) -> Listing:
    """A YOLO listing, with the regions that an export left in its folder."""
    if not (listing.root / FILE).is_file():
        return listing
    document = read_json(file := str(listing.root / FILE))
    regions = defaultdict(list)
    try:
        if document["format"] > FORMAT:
            raise InputError(f"{file}: written by a newer release. Upgrade, or export again.")
        for name, own in document["regions"].items():
            for region in own:
                x1, y1, x2, y2 = map(float, region["xyxy"])
                label, difficult = int(region["class"]), bool(region["difficult"])
                regions[name].append(Box(None, label, (x1, y1, x2, y2), True, difficult))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{file}: is damaged. Export again, or remove it.") from None

    def parse(entry: Entry) -> Annotation:
        annotation, labels = listing.parse(entry), str(entry.annotation)
        own = regions.get(f"{base(parent(labels))}/{base(labels)}", [])
        return annotation._replace(boxes=[*annotation.boxes, *own])

    return replace(listing, parse=parse, variant=f"{listing.variant} {stamp(file)}")
