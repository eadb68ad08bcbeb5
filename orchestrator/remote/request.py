"""The first line of a submission. The archive of its files follows."""

from typing import Any, Literal

from pydantic import BaseModel


class Request(BaseModel):
    """It travels on standard input and is never stored, since it may hold credentials."""

    format: Literal[1] = 1
    arguments: list[str]
    """For `orchestrator.sweep`, run in the unpacked archive."""
    command: str
    """As the user typed it, for the report."""
    variables: dict[str, str]
    version: str
    checksums: dict[str, int]
    cluster: dict[str, Any]
    """`ClusterFile.in_effect` of the sender's file."""
