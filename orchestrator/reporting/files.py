"""The report folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nets.files import atomic, write_texts
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.resampling import add_replicates
from orchestrator.reporting.exhibition import Exhibition
from orchestrator.reporting.formats import csv_text
from orchestrator.reporting.page import page
from orchestrator.reporting.paper.section import Paper
from orchestrator.reporting.summary import summary_json
from orchestrator.reporting.why import Why
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

PAGE = "report.html"
TRIAL_COLUMNS = {
    "stage": pa.string(),
    "epochs": pa.int64(),
    "seconds": pa.float64(),
    "device": pa.string(),
    "reused": pa.bool_(),
    "identity": pa.string(),
    "error": pa.string(),
}


def write_report(study: Study, workspace: Workspace) -> Path:
    """Write every report file, for a study in any state, and return the folder.

    The page shows the JPEG and PNG pictures that are in the folder already.
    """
    folder = workspace.report(study.report_name)
    write_results(results_table(study), folder)
    add_replicates(study, study.trials, workspace)
    findings = Findings(study)
    widths, why = image_half_widths(findings), Why(findings, workspace)
    exhibition = Exhibition(folder, study.notes)
    paper = Paper(study, {"": findings})
    paper.copy_code(folder, workspace)
    texts = {
        PAGE: page(findings, workspace, exhibition, paper, why),
        "summary.json": json.dumps(summary_file(study, widths, why), indent=2),
    }
    exhibition.save()
    paper.save(folder)
    write_texts(texts, folder)
    return folder


def write_results(results: pa.Table, folder: Path) -> None:
    with atomic(folder / "results.parquet") as path:
        pq.write_table(results, path)
    rows = zip(*(column.to_pylist() for column in results.columns), strict=True)
    with atomic(folder / "results.csv") as path:
        path.write_bytes(csv_text([results.column_names, *rows]).encode())


def image_half_widths(findings: Findings) -> dict[str, float]:
    widths = {each.variant: each.image_half_width for each in findings.comparisons}
    return {name: width for name, width in widths.items() if width is not None}


def summary_file(study: Study, widths: dict[str, float], why: Why) -> dict[str, Any]:
    return summary_json(study) | {"image_half_widths": widths} | why.as_json()


def results_table(study: Study) -> pa.Table:
    """One row per trial. A factor whose name another column has is called `factor/<name>`."""
    trials = study.counted
    by_name = {variant.name: variant for variant in study.variants}
    variants = [by_name[trial.variant] for trial in trials]
    always = [metric.name for metric in study.metrics if metric.shown == "always"]
    metrics = _keys([always, *(trial.metrics for trial in trials)])
    columns = {
        "variant": pa.array([trial.variant for trial in trials], pa.string()),
        "seed": pa.array([trial.seed for trial in trials], pa.int64()),
        **({"fold": pa.array([trial.fold for trial in trials], pa.int64())} if study.folds else {}),
        "status": pa.array([trial.status for trial in trials], pa.string()),
        "run_id": pa.array([trial.run_id for trial in trials], pa.string()),
    }
    for name in sorted(metrics, key=lambda name: ("/" in name) + name.startswith("class/")):
        scores = pa.array([trial.metrics.get(name) for trial in trials], pa.float64())
        columns[f"metric/{name}" if name in columns else name] = scores  # Such as `seed`.
    for name in _keys(variant.cost for variant in variants):
        columns[name] = pa.array([variant.cost.get(name) for variant in variants], pa.float64())
    if any(variant.images for variant in variants):
        columns["training_images"] = pa.array(
            [each.images or None for each in variants], pa.int64()
        )
    for name, kind in TRIAL_COLUMNS.items():
        if name in metrics:  # Another trainer's metric may be called `error` or `seconds`.
            continue
        values = [len(t.history) if name == "epochs" else getattr(t, name) for t in trials]
        columns[name] = pa.array(values, kind)
    for name in _keys(variant.levels for variant in variants):
        levels = _levels([variant.levels.get(name) for variant in variants])
        columns[f"factor/{name}" if name in columns else name] = levels
    return pa.table(columns, metadata={"format": "1"})


def _keys(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(key for group in groups for key in group))


def _levels(values: list[Any]) -> pa.Array:
    if {type(value) for value in values if value is not None} <= {int, float}:
        return pa.array(values)
    return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
