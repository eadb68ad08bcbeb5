"""YOLOv7's training loss: candidates, assignment and box losses."""
