"""The keys of the `ultralytics` trainer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from nets.evaluation.names import METRICS
from orchestrator.trainers.programs.settings import ProgramSettings

FILES = ("model", "pretrained")
QUICK = {"epochs": 16, "imgsz": 160, "batch": 16}


class UltralyticsSettings(ProgramSettings):
    """`model`, and the arguments of its `train()`. The installation says which those are."""

    metrics: ClassVar[Any] = METRICS
    default_metric = "map50_95"
    costs = ("parameters", "gflops")
    paths = (*ProgramSettings.paths, *FILES)

    @classmethod
    def wants_data(cls, keys: Mapping[str, Any]) -> bool:
        return True

    @classmethod
    def is_path(cls, key: str, value: str) -> bool:
        """A name without a folder may be one of Ultralytics' own files."""
        is_name = key in FILES and (":/" in value or Path(value).name == value)
        return super().is_path(key, value) and not is_name

    @classmethod
    def quick(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return QUICK | super().quick(given)
