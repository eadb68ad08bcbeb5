"""The version of the training arithmetic."""

NUMERICS = 1
"""Part of every trial's identity. Raise it when a change moves the pinned losses in the tests, so
that old and new results are never mixed in one comparison."""
