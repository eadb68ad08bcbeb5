"""Each variant's latency, measured when no trial is running and then remembered."""

import json
from collections.abc import Callable, Sequence

from nets.config import Precision
from nets.files import atomic
from nets.hardware import default_device
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.cost import latency
from nets.usercode import located
from orchestrator.execution.cluster import Cluster
from orchestrator.release import training_checksum
from orchestrator.study.identity import digest
from orchestrator.study.record import Study, optional
from orchestrator.trainers.detector.variants import Configuration
from orchestrator.workspace import Workspace


def method(cluster: Cluster) -> str:
    threads = "" if cluster.gpus else ", one thread"
    return f"folded model before NMS, batch 1, {cluster.precision}, {cluster.device}{threads}"


def add_latencies(
    configurations: Sequence[Configuration],
    study: Study,
    cluster: Cluster,
    workspace: Workspace,
    quieten: Callable[[], object],
) -> None:
    """`quieten` is called before anything is timed, to finish the driver's background work."""

    def key(spec: ModelSpec) -> str:
        code = spec.code.digest if spec.code else ""
        return digest([spec.model_dump(mode="json"), code, training_checksum(), method(cluster)])

    paths = [workspace.latencies / f"{key(each.spec)}.json" for each in configurations]
    missing = {
        p: each.spec for p, each in zip(paths, configurations, strict=True) if not p.exists()
    }
    failures = {}
    if missing:
        quieten()
        precision = cluster.precision
        measured: list[dict[str, float] | str] = []
        # It fails if no device comes free, or its node dies.
        with optional("The measurement of latency", study.notes):
            measured = cluster.alone(lambda: [_measure(s, precision) for s in missing.values()])
        for path, figures in zip(missing, measured, strict=False):
            if isinstance(figures, str):
                failures[path] = figures
            else:
                with atomic(path) as partial:
                    partial.write_text(json.dumps(figures))
    for path, record in zip(paths, (each.record for each in configurations), strict=True):
        if path.exists():
            record.cost.update(json.loads(path.read_bytes()))
        elif path in failures:
            study.notes.append(f"The latency of {record.name} was not measured: {failures[path]}")


def _measure(spec: ModelSpec, precision: Precision) -> dict[str, float] | str:
    """The figures, or why there are none."""
    try:
        return latency(build(spec), default_device(), precision)
    except Exception as error:  # Such as a device that others have filled. The verdict stands.
        return located(error).splitlines()[0]
