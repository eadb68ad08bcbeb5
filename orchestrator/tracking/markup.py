"""Markdown as MLflow's descriptions show it, and the addresses of its pages."""

import re
from collections.abc import Iterable

from orchestrator.words import redact

_ACTIVE = re.compile(
    r"[\\`*<&|~@$]|(?<![^\W_])_|_(?![^\W_])"  # An underscore inside a word is plain.
    r"|\](?= ?[(\[:])|:(?=\S+:)"  # Links and emoji.
    r"|^[#>]|^[-+=](?![\w.])|(?<=^\d)\.(?= )"  # Headings, quotations and lists.
)


def text(words: str) -> str:
    """One line that shows as it is written, and so can load nothing from another host."""
    return _ACTIVE.sub(lambda found: f"&#{ord(found[0])};", " ".join(redact(words).split()))


def row(cells: Iterable[str]) -> str:
    return f"|{'|'.join(cell or ' ' for cell in cells)}|"


def run_page(experiment_id: str, run_id: str, artifact: str = "") -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}" + (artifact and f"/artifacts/{artifact}")


def view_page(experiment_id: str, view: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={view}"
    return f"#/experiments/{experiment_id}/runs?{query}"
