"""The `data.*` keys."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nets.config import Section

SPLITS = ("train", "val", "test")
MAX_FOLDS = 50
FRACTION_KEYS = ("data.fraction", "data.fraction_seed", "data.equal_updates")
"""The only `data.*` keys that may differ between the variants of a study."""
QUICK_DATA = {"data.max_train": 2000, "data.max_held_out": 400}
"""With these, a quick run takes about as long on a dataset of any size."""


def _listed(value: object) -> object:
    if isinstance(value, list):
        return tuple(value)  # After a validator, strict mode no longer takes a list for a tuple.
    return (value,) if isinstance(value, str) else value


def _spelt(value: object) -> object:
    """YAML reads a class called 0 as a number."""
    return str(value) if type(value) is int else value


ClassName = Annotated[str, BeforeValidator(_spelt, json_schema_input_type=str | int)]
Files = Annotated[tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
DrawnOn = Literal["auto", "upright", "stored"]
Unlabelled = Literal["ask", "background", "skip"]


class ExtraSet(Section):
    """Another dataset on which every trial is scored."""

    path: str
    """The dataset, in any format that `data.path` takes."""
    format: str | None = None
    """As `data.format`, for this set."""
    split: Literal["all", "train", "val", "test"] = "all"
    """Which of its own splits to use."""
    classes: dict[ClassName, ClassName | None] = Field(default={})
    """Its class names to the study's, or to null. Equal names match anyway; the rest is ignored."""
    unlabelled: Unlabelled = "ask"
    """As `data.unlabelled`, for this set."""


class SimulatedOptions(Section):
    train: int = Field(default=384, ge=2, le=100_000)
    """Simulated training scenes."""
    val: int = Field(default=96, ge=1, le=100_000)
    """Simulated validation scenes."""
    test: int = Field(default=96, ge=0, le=100_000)
    """Simulated test scenes."""


class DataOptions(Section):
    path: str | None = None
    """A dataset's folder, `data.yaml` or label file. Without it, simulated SAR scenes."""
    format: str | None = None
    """One format to read, such as `voc`, or your own reader as `package.module:name`."""
    names: tuple[ClassName, ...] = ()
    """Class names in index order, for YOLO labels that come without any."""
    unlabelled: Unlabelled = "ask"
    """Images with no label file: `ask` takes them as background unless they are most of a split."""
    drawn_on: DrawnOn = "auto"
    """Whether boxes were drawn with EXIF orientation applied, or on the pixels as stored."""
    duplicates: Literal["near", "exact", "keep"] = "near"
    """Drop training images that copy or overlap held-out ones, only equal files, or none."""
    subset: Files = ()
    """List files naming the images to use. A given split that they never name stays whole."""
    max_train: int | None = Field(default=None, ge=2)
    """Train on at most this many images: a fixed sample in which each class has its share."""
    max_held_out: int | None = Field(default=None, ge=1)
    """Likewise for the validation split, the test split and each extra set."""
    resplit: bool = False
    """Ignore the dataset's own splits and make a 7:2:1 split."""
    split_seed: int = Field(default=0, ge=0)
    """Seed of the split that is made when the dataset gives none, and of the folds."""
    stratify: bool = True
    """Give each class its share of a made split and of each fold. Release 0.4.0 did not."""
    groups: str | None = None
    """Regular expression on image paths. Images with equal captures stay in one made split."""
    folds: int | None = Field(default=None, ge=2, le=MAX_FOLDS)
    """Cross-validate on this many folds of the training and validation images."""
    fraction: float = Field(default=1.0, gt=0, le=1)
    """Share of the training images to use. Smaller shares are subsets of larger ones."""
    fraction_seed: int | None = Field(default=None, ge=0, lt=2**32)
    """Seed that chooses a fraction's images for every trial. By default, each trial's own."""
    equal_updates: bool = False
    """Repeat a fraction's images, so that it trains for as many updates as all of them would."""
    slices: dict[str, str] = Field(default={})
    """Named list files of held-out images, each scored separately."""
    extra: dict[str, ExtraSet] = Field(default={})
    """Named evaluation sets from other datasets, each `{path, split, classes}`."""
    simulated: SimulatedOptions = SimulatedOptions()

    @field_validator("groups")
    @classmethod
    def _valid_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return pattern

    @model_validator(mode="after")
    def _usable_set_names(self) -> Self:
        taken = {"all", *SPLITS}
        for name in (*self.slices, *self.extra):
            # The names become parts of column and MLflow metric names.
            if name in taken or not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(
                    f"'{name}' cannot name a slice or extra set. Use letters, digits, _ and -, "
                    f"and none of: {', '.join(sorted(taken))}"
                )
            taken.add(name)
        return self
