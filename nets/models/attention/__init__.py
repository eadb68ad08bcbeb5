"""Attention modules. Each takes the channel count first and keeps its input's shape."""
