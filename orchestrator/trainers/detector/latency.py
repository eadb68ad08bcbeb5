"""Each variant's latency, measured when no trial is running and then remembered."""

import json
from collections.abc import Sequence

from nets.config import Precision
from nets.files import atomic
from nets.hardware import default_device
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.cost import latency
from nets.usercode import located
from orchestrator.release import training_checksum
from orchestrator.study.identity import digest
from orchestrator.study.record import Study, Variant, optional
from orchestrator.trainers.contract import Alone, Hardware
from orchestrator.workspace import Workspace

ROUNDS = 3


def add_latencies(
    variants: Sequence[tuple[Variant, ModelSpec]],
    study: Study,
    hardware: Hardware,
    workspace: Workspace,
    alone: Alone,
) -> None:
    precision, threads = hardware.precision, "" if hardware.gpu else ", one thread"
    method = f"folded model before NMS, batch 1, {precision}, {hardware.device}{threads}"
    study.latency_method = method

    def key(spec: ModelSpec) -> str:
        code = spec.code.digest if spec.code else ""
        return digest([spec.model_dump(mode="json"), code, training_checksum(), method])

    paths = [workspace.latencies / f"{key(spec)}.json" for _, spec in variants]
    missing = {p: spec for p, (_, spec) in zip(paths, variants, strict=True) if not p.exists()}
    failures = {}
    if missing:
        measured: list[dict[str, float] | str] = []
        # It fails if no device comes free, or its node dies.
        with optional("The measurement of latency", study.notes):
            measured = alone(lambda: _measure_in_turns(list(missing.values()), precision))
        for path, figures in zip(missing, measured, strict=False):
            if isinstance(figures, str):
                failures[path] = figures
            else:
                with atomic(path) as partial:
                    partial.write_text(json.dumps(figures))
    for path, (record, _) in zip(paths, variants, strict=True):
        if path.exists():
            record.cost.update(json.loads(path.read_bytes()))
        elif path in failures:
            study.notes.append(f"The latency of {record.name} was not measured: {failures[path]}")


def _measure_in_turns(
    specs: Sequence[ModelSpec], precision: Precision
) -> list[dict[str, float] | str]:
    """Each model's best round, so that a passing load, such as Ray's workers ending, slows none."""
    rounds = [[_measure(spec, precision) for spec in specs] for _ in range(ROUNDS)]
    return [max(turns, key=_speed) for turns in zip(*rounds, strict=True)]


def _speed(figures: dict[str, float] | str) -> float:
    return 0 if isinstance(figures, str) else figures["fps"]


def _measure(spec: ModelSpec, precision: Precision) -> dict[str, float] | str:
    """The figures, or why there are none."""
    try:
        return latency(build(spec), default_device(), precision)
    except Exception as error:  # Such as a device that others have filled. The verdict stands.
        return located(error).splitlines()[0]
