"""From a model and images to detections, and from detections and labels to scores."""
