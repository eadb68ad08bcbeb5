"""The report folder."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from nets.files import atomic
from orchestrator.analysis import tables
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.page import page
from orchestrator.analysis.resampling import image_uncertainty
from orchestrator.analysis.results import results_table, write_csv
from orchestrator.analysis.summary import summary_json
from orchestrator.records import Study
from orchestrator.workspace import Workspace


def write_report(study: Study, workspace: Workspace) -> Path:
    """Write every report file, for a study in any state, and return the folder."""
    folder = workspace.report(study.name)
    table = results_table(study)
    with atomic(folder / "results.parquet") as path:
        pq.write_table(table, path)
    with atomic(folder / "results.csv") as path:
        write_csv(table, path)
    findings = Findings(study)
    image_widths = image_uncertainty(findings, workspace)
    summary = summary_json(study) | {"image_half_widths": image_widths}
    texts = {
        "report.html": page(findings, workspace, image_widths),
        "table.md": tables.markdown(findings),
        "table.tex": tables.latex(findings),
        "summary.json": json.dumps(summary, indent=2),
    }
    for name, text in texts.items():
        with atomic(folder / name) as path:
            path.write_text(text, encoding="utf-8")
    return folder
