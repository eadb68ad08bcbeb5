"""Opens the study records of release 0.3.0, which did not say what their trainer declares.

The metrics here are that release's, and stay as they are when a trainer's change.
"""

from typing import Any

_DETECTOR: list[dict[str, Any]] = [
    {"name": name, "label": label, "shown": shown, "validation": True}
    for shown, labels in {
        "always": {
            "precision": "P",
            "recall": "R",
            "f1": "F1",
            "map50": "mAP50",
            "map50_95": "mAP50:95",
        },
        "if scored": {"yolov7_map50": "YOLOv7 mAP50", "yolov7_map50_95": "YOLOv7 mAP50:95"},
        "if ranking": {"map75": "mAP75"}
        | {f"map_{size}": f"mAP {size}" for size in ("small", "medium", "large")},
    }.items()
    for name, label in labels.items()
]
_GAN: list[dict[str, Any]] = [
    {"name": "sifid", "label": "SIFID", "better": "lower"},
    {"name": "diversity", "label": "Diversity", "keep": 0.8},
    {"name": "reconstruction_error", "label": "Reconstruction", "better": "lower"},
]
_NOTES = {
    "yolov7_map50": "mAP follows the COCO protocol; YOLOv7 mAP follows the official code's.",
    "sifid": "A lower SIFID is closer to the source's textures.",
    "diversity": "Diversity is 0 for a generator that repeats one image.",
}


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Only the metric told GANs from detectors, and SIFID was stored as if higher were better."""
    if record.get("metric") == "sifid":
        added, metrics = {"trainer": "consingan", "registers": False, "better": "lower"}, _GAN
        added |= _entered_late(record)
    else:
        added, metrics = {"trainer": "detector", "registers": True}, _DETECTOR
    noted = [metric | {"note": _NOTES.get(metric["name"], "")} for metric in metrics]
    return record | added | {"format": 2, "metrics": noted}


def _entered_late(record: dict[str, Any]) -> dict[str, Any]:
    """What an unfinished sweep of GANs had not yet recorded: its baseline, and its search."""
    variants, baseline, search = record["variants"], record["baseline"], record.get("search")
    if baseline and all(variant["name"] != baseline for variant in variants):
        blank = {"levels": {}, "settings": {}, "initialisation": "from scratch", "cost": {}}
        variants = [{"name": baseline} | blank, *variants]
    if not search and any(trial["stage"] == "search" for trial in record["trials"]):
        search = {"objectives": ["sifid", "diversity"]}
    return {"variants": variants, "search": search}
