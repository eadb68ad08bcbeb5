"""The structure of a search-space file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from nets.config import Section
from nets.errors import InputError, suggest
from nets.evaluation.names import METRICS
from orchestrator.spaces.settings import Layer, validated
from orchestrator.yamlfile import read_yaml

MAX_SEEDS = 1000
MAX_TRIALS = 20_000
NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$"
"""What a folder, an MLflow experiment and a registered model can all be called."""

Keys = Annotated[dict[str, JsonValue], BeforeValidator(lambda keys: {} if keys is None else keys)]
Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS)]
Cost = Literal["parameters", "gflops", "latency_ms"]


class Dimension(Section):
    """Either `choices`, or `low` and `high`. Two whole-number bounds give whole numbers."""

    choices: tuple[JsonValue, ...] = ()
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    """Sample the logarithm uniformly."""
    step: Annotated[int | float, Field(gt=0)] | None = None
    when: dict[str, list[JsonValue]] = {}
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
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seed of the sampler."""
    minimize: tuple[Cost, ...] = ()
    """Costs to trade against the metric."""
    limits: dict[Literal["parameters", "gflops"], float] = {}
    """Configurations above these are never trained."""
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


class Quick(Section, extra="allow"):
    """Adjustments for `--quick` and the demo. Any other key is a setting."""

    seeds: Seeds | None = None
    max_seeds: Seeds | None = None
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None


class SearchSpace(Section):
    name: str = Field(pattern=NAME)
    """Letters, digits, `-` and `_`. By default, the file's name."""
    question: str = ""
    """What the study asks. The report opens with its answer."""
    metric: str = "map50_95"
    """The validation metric that ranks variants."""
    margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Differences below this fraction do not matter: 0.005 is half a point."""
    seeds: Seeds = 3
    """Runs per variant."""
    max_seeds: Seeds | None = None
    """Add seeds in rounds, up to this many, to the variants that are still undecided."""
    paper_weights: str | None = None
    """The weights that the reproduced paper starts from. A run from scratch then says so."""
    quick: Quick = Quick()
    settings: Keys = {}
    """Keys shared by every trial."""
    factors: dict[str, Annotated[dict[str, Keys], Field(min_length=1)]] = {}
    """Crossed factors, each a map from level name to keys. First levels are the baseline."""
    search: SearchSection | None = None

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        if metric not in METRICS:
            raise ValueError(f"'{metric}' is not a metric. {suggest(metric, METRICS)}".rstrip("."))
        return metric


def read_space(path: Path) -> SearchSpace:
    content: Any = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected keys such as name, settings and factors.")
    given = {key: value for key, value in content.items() if value is not None}
    return validated(SearchSpace, {"name": path.stem, **given}, [Layer(str(path), {})])
