"""Official YOLOv7's model files and checkpoints. Nothing in either is ever run."""
