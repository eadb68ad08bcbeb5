"""A ConSinGAN's variant in words."""

from collections.abc import Iterator
from typing import Any

from orchestrator.trainers.description import Description, value_text

PHRASES = {
    "gan.stages": "{} stages",
    "gan.iterations": "{} iterations a stage",
    "gan.lr": "a learning rate of {}",
    "gan.lr_scale": "a learning-rate scale of {} for earlier stages",
    "gan.concurrent": "{} stages trained together",
    "gan.filters": "{} filters",
    "gan.reconstruction": "a reconstruction weight of {}",
}


class GanDescription(Description):
    def subject(self) -> str:
        given = self.settings
        return f"ConSinGAN with {given['gan.stages']} stages and {given['gan.filters']} filters"

    def training(self) -> Iterator[str]:
        given = self.settings
        tapered = ", and more at the smaller sizes" if given.get("gan.taper") else ""
        count = given["synthetic.sources"]
        sources = f"each of up to {count:,} training images" if count > 1 else "a training image"
        yield (
            f"The baseline is {self.subject()}. One was trained on "
            f"{sources}, at no more than {given['gan.size']} "
            f"pixels, with Adam at a learning rate of {given['gan.lr']:g} for "
            f"{given['gan.iterations']:,} iterations a stage{tapered}."
        )
        yield "Each score is the mean over those images."

    def choice(self, key: str, value: Any) -> str:
        if key in PHRASES:
            return PHRASES[key].format(value_text(value))
        return super().choice(key, value)
