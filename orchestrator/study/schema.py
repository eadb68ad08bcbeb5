"""The structure of a search-space file."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from nets.config import Section

MAX_SEEDS = 1000
MAX_TRIALS = 20_000
MAX_DATASETS = 32
NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$"
"""What a folder, an MLflow experiment and a registered model can all be called."""
NAME_RULE = "use up to 80 ASCII letters, digits, - and _, starting with a letter or digit"

Keys = Annotated[dict[str, JsonValue], BeforeValidator(lambda keys: {} if keys is None else keys)]
Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS)]
Cost = Literal["parameters", "gflops", "latency_ms"]


def _named_levels(levels: object) -> object:
    if not (isinstance(levels, dict) and levels):
        raise ValueError(
            "give each level a name and its keys, as in {base: {}, slow: {train.lr: 0.001}}"
        )
    return levels


def _some(values: list[JsonValue]) -> list[JsonValue]:
    if not values:
        raise ValueError("list at least one value")
    return values


def _data_keys(entry: object) -> object:
    """A path, or `data.*` keys with or without that prefix."""
    keys = {"path": entry} if isinstance(entry, str) else entry
    if not isinstance(keys, dict):
        raise ValueError("give a path, or a map such as {path: frames, unlabelled: skip}")
    return {k if f"{k}.".startswith("data.") else f"data.{k}": v for k, v in keys.items()}


DataKeys = Annotated[
    dict[str, JsonValue], BeforeValidator(_data_keys, json_schema_input_type=str | dict)
]
Factor = Annotated[dict[str, Keys], BeforeValidator(_named_levels)]


class Dimension(Section):
    """Either `choices`, or `low` and `high`."""

    choices: tuple[JsonValue, ...] = ()
    """The values to choose from."""
    low: int | float | None = None
    """Lower bound. A `$variable` is a whole number if both of its bounds are."""
    high: int | float | None = None
    """Upper bound."""
    log: bool = False
    """Sample the logarithm uniformly."""
    step: Annotated[int | float, Field(gt=0)] | None = None
    """Spacing of the values from `low`."""
    when: dict[str, Annotated[list[JsonValue], AfterValidator(_some)]] = {}
    """Sample this only when each named factor or earlier dimension has one of these values."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.choices:
            if self.log or (self.low, self.high, self.step) != (None, None, None):
                raise ValueError("give either choices, or low and high")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give either choices, or low and high with low below high")
        elif self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs low above 0, and takes no step")
        return self


class SearchSection(Section):
    space: dict[str, Dimension] = {}
    """Keys, and variables that factor levels use as `$name`. Factors are searched too."""
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """Budget in configurations."""
    hours: Annotated[float, Field(gt=0)] | None = None
    """Budget in wall-clock hours, over all runs. No configuration starts after it is spent."""
    sampler: Literal["tpe", "random"] = "tpe"
    """Optuna's sampler."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seed of the sampler."""
    minimize: tuple[Cost, ...] = ()
    """Costs to trade against the metric: `parameters`, `gflops`, `latency_ms`."""
    limits: dict[Literal["parameters", "gflops"], float] = {}
    """Configurations above these `parameters` or `gflops` are never trained."""
    halving: Annotated[int, Field(ge=2)] | Literal[False] = 3
    """Keep one trial in this many at each rung, or `false` to train all to the end."""
    grace_epochs: Annotated[int, Field(ge=1)] | None = None
    """The first rung. By default, a ninth of the epochs or just past warm-up if that is later."""
    finalists: int = Field(default=3, ge=1, le=20)
    """Configurations retrained on fresh seeds against the baseline."""

    @model_validator(mode="after")
    def _has_budget(self) -> Self:
        if self.trials is None and self.hours is None:
            raise ValueError("give a budget: trials, hours or both")
        return self


class Resources(Section):
    """Where trials run. None of this is part of a trial's identity."""

    workers: Annotated[int, Field(ge=1)] | Literal["auto"] = 1
    """Devices for one trial: a divisor of a batch's micro-batches, or `auto` to fill idle GPUs."""
    threads: int | None = Field(default=None, ge=1)
    """CPU cores for one worker. By default, the cores are shared among the running trials."""
    trials_per_gpu: int | None = Field(default=None, ge=1, le=32)
    """Trials that share one GPU. By default, up to 4 when they are small."""
    compile: Literal["auto"] | bool = "auto"
    """Use `torch.compile`. `auto` does on a GPU, when the trial is long enough to repay it."""
    patience: float = Field(default=120, gt=0)
    """Minutes after which a silent trial is restarted, and a sweep with no node left stops."""


class Quick(Section, extra="allow"):
    """Adjustments for `--quick` and the demo. Any other key is a setting."""

    seeds: Seeds | None = None
    """Runs per variant. By default, the file's `seeds`, up to 3."""
    max_seeds: Seeds | None = None
    """As `max_seeds`, which does not apply to a quick run."""
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """In place of `search.trials`."""


class TrainerSection(Section, extra="allow"):
    kind: str | None = None
    """By default, the first trainer that has the `metric`."""

    @property
    def options(self) -> dict[str, JsonValue]:
        """The trainer's own, such as `run`. Its settings have them as `trainer.run`."""
        return self.model_extra or {}


class SearchSpace(Section):
    name: str = Field(json_schema_extra={"pattern": NAME})
    """ASCII letters, digits, `-` and `_`. By default, the file's name."""
    question: str = ""
    """What the study asks. The report opens with its answer."""
    trainer: TrainerSection = TrainerSection()
    """What each trial trains."""
    metric: str | None = None
    """The validation metric that ranks variants. By default, the trainer's own."""
    direction: Literal["max", "min"] | None = None
    """Which way a metric of your own is better. By default, `max`."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """Smaller differences do not matter. In the metric's unit: 0.005 is half a point of mAP. By
    default it is 1 point of a score, or 2% of the baseline's mean in another metric."""
    seeds: Seeds = 3
    """Runs per variant."""
    max_seeds: Seeds | None = None
    """Add seeds one at a time, up to this many, to the variants that are not settled yet."""
    paper_weights: str | None = None
    """The weights that the reproduced paper starts from. A run from scratch then says so."""
    quick: Quick = Quick()
    """Seeds, trials and keys for `--quick` and the demo."""
    datasets: dict[str, DataKeys] = {}
    """Runs the study on each: a map from name to path, or to `data.*` keys with a `path`."""
    settings: Keys = {}
    """Keys shared by every trial."""
    factors: dict[str, Factor] = {}
    """Crossed factors, each a map from level name to keys. First levels are the baseline."""
    search: SearchSection | None = None
    """An Optuna search over keys and factors."""

    @field_validator("datasets")
    @classmethod
    def _usable_dataset_names(cls, datasets: dict[str, DataKeys]) -> dict[str, DataKeys]:
        for name in (name for name in datasets if not re.fullmatch(NAME, name)):
            raise ValueError(f"'{name}' cannot name a dataset: {NAME_RULE}")
        if len(datasets) > MAX_DATASETS:
            raise ValueError(f"there are {len(datasets)}, and the limit is {MAX_DATASETS}")
        return datasets

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if not re.fullmatch(NAME, name):
            raise ValueError(f"'{name}' cannot name a study. Set name, and {NAME_RULE}")
        return name
