"""The settings that the ConSinGAN trainer takes. Importing this does not import PyTorch."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import JsonValue
from pydantic.fields import FieldInfo

from gan.config import GanConfig
from nets.config import DetectorConfig
from orchestrator.study.settings import Settings, dotted_fields
from orchestrator.trainers.consingan.options import (
    GAN_KEYS,
    GAN_METRIC,
    INCEPTION,
    SIFID_KEYS,
    SyntheticOptions,
)

QUICK = {
    "synthetic.sources": 6,
    "synthetic.labeller.size": 160,
    "synthetic.labeller.width": 0.25,
    "synthetic.labeller.updates": 900,
    "gan.stages": 4,
    "gan.iterations": 250,
    "gan.taper": 1.0,
    "gan.size": 128,
    "gan.coarsest": 20,
    "gan.filters": 32,
    "gan.weight_std": 0.04,
    "gan.noise": 0.5,
}
_DETECTOR_KEYS = dotted_fields(DetectorConfig)


class GanSettings(Settings):
    synthetic: SyntheticOptions = SyntheticOptions()
    gan: GanConfig = GanConfig()

    metrics: ClassVar[tuple[str, ...]] = (GAN_METRIC,)
    default_metric = GAN_METRIC
    study_wide = (*Settings.study_wide, "synthetic.labeller.", *SIFID_KEYS)
    paths = (*Settings.paths, "synthetic.path", "synthetic.source_list", "synthetic.inception")

    @classmethod
    def known_keys(cls) -> Mapping[str, FieldInfo]:
        """A detector's keys are known too, so that one is reported as idle and not as mistyped."""
        return {**super().known_keys(), **_DETECTOR_KEYS}

    @classmethod
    def complete(cls, keys: Mapping[str, Any]) -> Mapping[str, Any]:
        return {key: value for key, value in keys.items() if key not in _DETECTOR_KEYS}

    @classmethod
    def is_path(cls, key: str, value: str) -> bool:
        return super().is_path(key, value) and (key, value) != ("synthetic.inception", INCEPTION)

    @classmethod
    def quick(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().quick(given) | QUICK

    def effective(self) -> dict[str, JsonValue]:
        return self.keys(*GAN_KEYS, *SIFID_KEYS)
