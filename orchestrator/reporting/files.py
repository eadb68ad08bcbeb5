"""The report folder."""

import json
from pathlib import Path
from typing import Any

from nets.files import write_texts
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.resampling import image_uncertainty
from orchestrator.reporting import tables
from orchestrator.reporting.page import page
from orchestrator.reporting.results import results_table, write_results
from orchestrator.reporting.summary import summary_json
from orchestrator.study.record import Study, optional
from orchestrator.workspace import Workspace

PAGE = "report.html"


def write_report(study: Study, workspace: Workspace) -> Path:
    """Write every report file, for a study in any state, and return the folder.

    The page shows the JPEG and PNG pictures that are in the folder already.
    """
    folder = workspace.report(study.name)
    write_results(results_table(study), folder)
    findings = Findings(study)
    widths = image_widths(findings, workspace)
    texts = {
        PAGE: page(findings, workspace, widths),
        "table.md": tables.markdown(findings),
        "table.tex": tables.latex(findings),
        "summary.json": json.dumps(summary_file(study, widths), indent=2),
    }
    write_texts(texts, folder)
    return folder


def image_widths(findings: Findings, workspace: Workspace) -> dict[str, float]:
    with optional("The intervals over validation images", findings.study.notes):
        return image_uncertainty(findings, workspace)
    return {}


def summary_file(study: Study, widths: dict[str, float]) -> dict[str, Any]:
    return summary_json(study) | {"image_half_widths": widths}
