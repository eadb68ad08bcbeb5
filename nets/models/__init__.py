"""Detectors: their structure, starting weights, files and cost."""
