"""The keys that say how many generated images a trial trains on, and how they are made."""

from typing import Literal

from pydantic import Field

from nets.config import Section

INCEPTION = "inception_v3.tv_in1k"
GAN_METRIC = "sifid"
"""A study with this metric trains GANs and no detector."""
GAN_KEYS = ("gan.", "synthetic.source")
"""Prefixes of the keys that decide which GANs are trained."""
SIFID_KEYS = ("synthetic.inception", "synthetic.sifid_layer")
MAX_IMAGES = 100_000
RECORD = "generated.json"
"""In a folder of generated images, the file that says where each came from."""


class LabellerOptions(Section):
    size: int = Field(default=256, ge=32, le=1024, multiple_of=32)
    """Image size of the YOLOv7-tiny that checks the labels. It sees real training images only."""
    width: float = Field(default=0.5, gt=0, le=4)
    """Its multiplier on channel counts."""
    updates: int = Field(default=4000, ge=1, le=1_000_000)
    """Its batches of 16 images, rounded up to whole epochs."""


class SyntheticOptions(Section):
    images: int | None = Field(default=None, ge=0, le=MAX_IMAGES)
    """Images added to the training split. By default all of `synthetic.path`, or none."""
    kind: Literal["generated", "pasted", "repeated", "none"] = "generated"
    """What is added. Real images, `repeated` or with real objects `pasted` in, are the controls."""
    path: str | None = None
    """A folder that `synthesize` wrote, with your corrections, in place of new samples."""
    sources: int = Field(default=300, ge=1, le=10_000)
    """Training images that each get a GAN. All that have boxes, if there are fewer."""
    source_list: str | None = None
    """A list file of the images to choose sources from. Held-out ones are never chosen."""
    labels: Literal["agreed", "mask", "detector"] = "agreed"
    """Boxes from the generated mask, from a detector, or only where the two agree."""
    labeller: LabellerOptions = LabellerOptions()
    inception: str | None = INCEPTION
    """Weights for SIFID: this timm name, a `.safetensors` copy of them, or `null` to skip it."""
    sifid_layer: Literal["Conv2d_2b_3x3", "Conv2d_4a_3x3"] = "Conv2d_2b_3x3"
    """Inception's features for SIFID: SinGAN's script uses the first, and its paper the second."""

    @property
    def wanted(self) -> bool:
        return self.kind != "none" and bool(self.path if self.images is None else self.images)

    def effective(self) -> tuple[str, ...]:
        """Prefixes of the keys that change the added images."""
        if not self.wanted:
            return ()
        if self.kind != "generated":
            return "synthetic.images", "synthetic.kind"
        if self.path:
            return "synthetic.images", "synthetic.path"
        checked = () if self.labels == "mask" else ("synthetic.labeller.",)
        return "synthetic.images", "synthetic.labels", *checked, *GAN_KEYS
