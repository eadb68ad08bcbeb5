"""Each variant's latency, measured when no trial is running and then remembered."""

import json
from collections.abc import Callable, Sequence

from nets.config import Precision
from nets.files import atomic
from nets.hardware import default_device
from nets.models.base import ModelSpec
from nets.models.build import build, source_digest
from nets.models.cost import latency
from orchestrator.engine.cluster import Cluster
from orchestrator.spaces.identity import digest
from orchestrator.spaces.variants import Configuration
from orchestrator.workspace import Workspace


def method(cluster: Cluster) -> str:
    threads = "" if cluster.gpus else ", one thread"
    return f"folded model before NMS, batch 1, {cluster.precision}, {cluster.device}{threads}"


def add_latencies(
    configurations: Sequence[Configuration],
    cluster: Cluster,
    workspace: Workspace,
    quieten: Callable[[], object],
) -> None:
    """`quieten` is called before anything is timed, to finish the driver's background work."""

    def key(spec: ModelSpec) -> str:
        return digest([spec.model_dump(mode="json"), source_digest(spec.config), method(cluster)])

    paths = [workspace.latencies / f"{key(each.spec)}.json" for each in configurations]
    missing = {
        p: each.spec for p, each in zip(paths, configurations, strict=True) if not p.exists()
    }
    if missing:
        quieten()
        precision = cluster.precision
        try:
            measured = cluster.alone(lambda: [_measure(s, precision) for s in missing.values()])
        except Exception:  # No device came free, or its node died. The report does without.
            measured = []
        for path, figures in zip(missing, measured, strict=False):
            if figures:
                with atomic(path) as partial:
                    partial.write_text(json.dumps(figures))
    for path, configuration in zip(paths, configurations, strict=True):
        if path.exists():
            configuration.record.cost.update(json.loads(path.read_bytes()))


def _measure(spec: ModelSpec, precision: Precision) -> dict[str, float]:
    try:
        return latency(build(spec), default_device(), precision)
    except Exception:  # Such as a device that others have filled. The report does without.
        return {}
