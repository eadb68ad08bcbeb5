"""The report folder."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from nets.files import atomic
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
    texts = {"summary.json": json.dumps(summary_json(study), indent=2)}
    for name, text in texts.items():
        with atomic(folder / name) as path:
            path.write_text(text, encoding="utf-8")
    return folder
