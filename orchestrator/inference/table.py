"""`evaluate`'s result, for a terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "map50": "mAP50",
    "map50_95": "mAP50:95",
}
_LINES = {
    "COCO protocol": {
        "map75": "mAP75",
        "map_small": "small",
        "map_medium": "medium",
        "map_large": "large",
    },
    "YOLOv7 protocol": {"yolov7_map50": "mAP50", "yolov7_map50_95": "mAP50:95"},
}


def print_result(result: dict[str, Any], console: Console) -> None:
    metrics = result["metrics"]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Class", overflow="fold")
    for heading in ("Boxes", *_COLUMNS.values()):
        table.add_column(heading, justify="right", no_wrap=True)
    rows = [("all", metrics | {"boxes": result["boxes"]})]
    if len(result["per_class"]) > 1:
        rows += result["per_class"].items()
    for name, values in rows:
        table.add_row(Text(name), str(values["boxes"]), *(f"{values[key]:.4f}" for key in _COLUMNS))

    within = f", slice {result['slice']}" if result["slice"] else ""
    heading = f"{result['data']}, split {result['split']}{within}. Images: {result['images']}."
    console.print(Text(heading), soft_wrap=True)
    console.print(table)
    for protocol, names in _LINES.items():
        values = [f"{name} {metrics[key]:.4f}" for key, name in names.items() if key in metrics]
        console.print(Text(f"{protocol}: {', '.join(values)}"))
    tuned = ""
    if "confidence" in metrics:
        tuned = f" Precision, recall and F1 are at confidence {metrics['confidence']:.3f}."
    console.print(Text(f"The table's mAP is COCO's.{tuned}"))
