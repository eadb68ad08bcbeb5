"""Each variant's latency, measured when no trial is running and then remembered."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nets.files import atomic
from nets.usercode import located
from orchestrator.study.identity import digest
from orchestrator.study.record import Study, Variant, optional
from orchestrator.trainers.contract import Alone, Hardware
from orchestrator.workspace import Workspace

ROUNDS = 3

Measure = Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Timed:
    record: Variant
    key: Sequence[object]
    """All that decides its latency, besides the hardware."""
    measure: Measure
    """Gives `latency_ms` and `fps`. It may be sent to another node."""


def add_latencies(
    variants: Sequence[Timed],
    study: Study,
    hardware: Hardware,
    workspace: Workspace,
    alone: Alone,
) -> None:
    precision, threads = hardware.precision, "" if hardware.gpu else ", one thread"
    method = f"folded model before NMS, batch 1, {precision}, {hardware.device}{threads}"
    study.latency_method = method
    paths = [workspace.latencies / f"{digest([*each.key, method])}.json" for each in variants]
    missing = {p: each.measure for p, each in zip(paths, variants, strict=True) if not p.exists()}
    failures = {}
    if missing:
        measured: list[dict[str, float] | str] = []
        # It fails if no device comes free, or its node dies.
        with optional("The measurement of latency", study.notes):
            measured = alone(lambda: _measure_in_turns(list(missing.values())))
        for path, figures in zip(missing, measured, strict=False):
            if isinstance(figures, str):
                failures[path] = figures
            else:
                with atomic(path) as partial:
                    partial.write_text(json.dumps(figures))
    for path, record in zip(paths, (each.record for each in variants), strict=True):
        if path.exists():
            record.cost.update(json.loads(path.read_bytes()))
        elif path in failures:
            study.notes.append(f"The latency of {record.name} was not measured: {failures[path]}")


def _measure_in_turns(measures: Sequence[Measure]) -> list[dict[str, float] | str]:
    """Each model's best round, so that a passing load, such as Ray's workers ending, slows none."""
    rounds = [[_tried(measure) for measure in measures] for _ in range(ROUNDS)]
    return [max(turns, key=_speed) for turns in zip(*rounds, strict=True)]


def _speed(figures: dict[str, float] | str) -> float:
    return 0 if isinstance(figures, str) else figures["fps"]


def _tried(measure: Measure) -> dict[str, float] | str:
    """The figures, or why there are none."""
    try:
        return measure()
    except Exception as error:  # Such as a device that others have filled. The verdict stands.
        return located(error).splitlines()[0]
