"""The trainer of YOLOv7's variants and the comparison detectors."""
