"""Markdown as MLflow shows it, and the addresses of its pages."""

import re
from collections.abc import Iterable, Mapping

from orchestrator.words import redact

_FOR_TRAINING = "workflowType=machine_learning"
"""Without it, MLflow's menus are those for language models."""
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


def links(pages: Mapping[str, str]) -> str:
    return " · ".join(f"[{label}]({page})" for label, page in pages.items())


def run_page(experiment_id: str, run_id: str, artifact: str = "") -> str:
    tab = artifact and f"/artifacts/{artifact}"
    return f"#/experiments/{experiment_id}/runs/{run_id}{tab}?{_FOR_TRAINING}"


def view_page(experiment_id: str, view: str) -> str:
    return f"#/experiments/{experiment_id}/runs?{_FOR_TRAINING}&viewStateShareKey={view}"
