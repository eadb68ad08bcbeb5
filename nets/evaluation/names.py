"""The metrics' names, for code that must start without NumPy or PyTorch."""

METRICS = (
    "precision",
    "recall",
    "f1",
    "map50",
    "map50_95",
    "map75",
    "map_small",
    "map_medium",
    "map_large",
    "yolov7_map50",
    "yolov7_map50_95",
)
"""Those that can rank models. Each is a fraction, and higher is better."""

SCORING_CONFIDENCE = 0.001
"""Scoring takes every detection down to this score."""
DEFAULT_CONFIDENCE = 0.25
"""The threshold for showing detections, when a model has no best-F1 confidence."""
