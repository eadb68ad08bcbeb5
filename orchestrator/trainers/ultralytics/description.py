"""An Ultralytics variant in words."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from orchestrator.study.record import Variant
from orchestrator.trainers.programs.description import ProgramDescription
from orchestrator.trainers.ultralytics.settings import FILES

PHRASES = {
    "model": "the model {}",
    "epochs": "{} epochs",
    "batch": "batch {}",
    "imgsz": "{}-pixel images",
    "optimizer": "{}",
    "lr0": "a learning rate of {:g}",
}


class UltralyticsDescription(ProgramDescription):
    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self.settings |= variant.resolved
        self.version = self.settings.pop("version", "")

    def subject(self) -> str:
        size = f" on {self.settings['imgsz']}-pixel images" if "imgsz" in self.settings else ""
        return f"{PurePath(self.settings['model']).name} in Ultralytics{size}"

    def training(self) -> Iterator[str]:
        yield f"The baseline is {self.subject()}."
        schedule = {"epochs": "for", "batch": "at", "optimizer": "using", "lr0": "with"}
        told = (
            f" {word} {self.choice(k, self.settings[k])}"
            for k, word in schedule.items()
            if k in self.settings
        )
        yield f"It was trained {self.start}{''.join(told)}."
        defaults = f"the defaults of Ultralytics {self.version}".rstrip()
        if others := self.given(*FILES, *PHRASES):
            yield f"Apart from {others}, its other settings were {defaults}."
        else:
            yield f"Its other settings were {defaults}."
        yield "The weights of the last epoch were scored."

    def choice(self, key: str, value: Any) -> str:
        if key == "pretrained":
            return f"training {self.start}"
        if key in PHRASES:
            return PHRASES[key].format(PurePath(value).name if key == "model" else value)
        return super().choice(key, value)
