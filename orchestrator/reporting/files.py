"""The report folder."""

import json
from pathlib import Path

from nets.files import write_texts
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.resampling import image_uncertainty
from orchestrator.reporting import tables
from orchestrator.reporting.page import page
from orchestrator.reporting.results import results_table, write_results
from orchestrator.reporting.summary import summary_json
from orchestrator.study.record import Study, optional
from orchestrator.workspace import Workspace


def write_report(study: Study, workspace: Workspace) -> Path:
    """Write every report file, for a study in any state, and return the folder."""
    folder = workspace.report(study.name)
    write_results(results_table(study), folder)
    findings = Findings(study)
    image_widths = {}
    with optional("The intervals over validation images", study.notes):
        image_widths = image_uncertainty(findings, workspace)
    texts = {
        "report.html": page(findings, workspace, image_widths),
        "table.md": tables.markdown(findings),
        "table.tex": tables.latex(findings),
        "summary.json": json.dumps(
            summary_json(study) | {"image_half_widths": image_widths}, indent=2
        ),
    }
    write_texts(texts, folder)
    return folder
