"""The training losses of the YOLO heads: assignment, box losses and class losses."""
