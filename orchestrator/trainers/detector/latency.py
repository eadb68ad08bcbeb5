"""Timing a detector."""

from nets.config import Precision
from nets.hardware import default_device
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.cost import latency
from orchestrator.release import training_checksum
from orchestrator.study.record import Variant
from orchestrator.trainers.latency import Timed


def timed(record: Variant, spec: ModelSpec, precision: Precision) -> Timed:
    key = [spec.model_dump(mode="json"), spec.code.digest if spec.code else "", training_checksum()]
    return Timed(record, key, lambda: latency(build(spec), default_device(), precision))
