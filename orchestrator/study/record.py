"""What a sweep knows about itself: the input of tracking, analysis and reports."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from pydantic import BaseModel, JsonValue, ValidationError, model_validator

from nets.diagram.blocks import Blocks
from nets.errors import InputError, suggest
from nets.files import atomic
from orchestrator.study.migration import from_format_1
from orchestrator.workspace import Workspace

Status = Literal["pending", "running", "finished", "pruned", "failed"]
Stage = Literal["compare", "search", "spare"]
Direction = Literal["higher", "lower"]
OVER_VIEWS = "views/"
"""Before a metric's name: its mean over the standard view and `Study.views`."""

Shown = Literal["always", "if scored", "if ranking"]
DETAILS = ("test/", "class/", "set/", "best_epoch/", OVER_VIEWS)
"""Prefixes of a metric's values on other data or at another epoch."""
RERUN = "rerun"
"""In a report's folder: the copy of the study's files."""
MOST_SHOWN = 6
"""Of the user's own metrics, in a table. The results have them all."""


class Metric(BaseModel, frozen=True):
    """A score that a trainer reports, and how to read it."""

    name: str
    label: str
    better: Direction = "higher"
    shown: Shown = "if scored"
    """When reports show it: `always` keeps its column in results.csv even while that is empty,
    and `if ranking` shows it only as the study's own metric."""
    percent: bool | None = None
    """It is a fraction from 0 to 1, shown in points. By default, its name tells."""
    validation: bool = False
    """It is measured on the validation split."""
    keep: float | None = None
    """Makes it a guard: the champion keeps at least this share of the baseline's mean, and is not
    clearly worse on it. Where lower is better, 0.8 allows a rise of 20%."""
    note: str = ""
    """A sentence under the tables that show it."""


class Variant(BaseModel):
    name: str
    levels: dict[str, JsonValue]
    """Each factor's level, and each searched key's value."""
    trainer: str = ""
    """Its trainer's kind. Empty in earlier formats, which had only the study's."""
    settings: dict[str, JsonValue]
    """Every resolved key, dotted."""
    resolved: dict[str, JsonValue] = {}
    """What its trainer chose where the settings left it open."""
    initialisation: str
    """In words: from scratch, or from which weights and what was not loaded."""
    cost: dict[str, float]
    """`parameters`, `parameters_folded`, `gflops`; once measured, `latency_ms` and `fps`."""
    blocks: Blocks = ()
    """Its model, for drawing."""
    images: int = 0
    """How many different images it trains on, with `data.fraction`. With folds, on average."""


class Trial(BaseModel):
    identity: str
    variant: str
    seed: int
    fold: int | None = None
    """From 0, with `data.folds`."""
    stage: Stage = "compare"
    """`search` trials chose the finalists, so they are kept out of the verdicts. So are `spare`
    ones, which were trained for a seed that was then not needed, or that time did not allow."""
    status: Status = "pending"
    error: str = ""
    diverged: bool = False
    """It failed because its loss stopped being finite, which would happen again."""
    metrics: dict[str, float] = {}
    """Of the kept weights. Bare names are on the validation split: `precision`, `recall`, `f1`,
    `map50`, `map50_95`, ... Others are `class/<name>/<metric>`, `set/<name>/<metric>` for slices
    and extra sets, `test/<metric>`, `views/<metric>` and `best_epoch/<metric>`. Undefined ones are
    absent."""
    withheld: dict[str, float] = {}
    """Once the champion is chosen: the test scores that are shown only when they are asked for."""
    replicates: dict[str, list[float]] = {}
    """How far the score that decides moves when the validation images are reweighted. Every
    trial has the same weights. See `analysis.resampling`."""
    history: list[dict[str, float]] = []
    """Per epoch: `epoch` (from 1), `lr`, `loss`, `loss/<term>`, `seconds`, and the bare metric
    names where that epoch was validated."""
    seconds: float = 0
    """Training and scoring time, multiplied by the number of workers."""
    parallel_seconds: float = 0
    """The part of that which workers beyond the first spent. The rest is the time on the clock."""
    device: str = ""
    reused: bool = False
    """It was already trained when this run of the sweep began."""
    run_id: str = ""
    training: str = ""
    """Changes when the trial is trained anew, after its files were deleted."""

    @property
    def which(self) -> str:
        """What sets it apart from its variant's other trials."""
        return f"seed {self.seed}" + ("" if self.fold is None else f", fold {self.fold}")


class Search(BaseModel):
    objectives: list[str]
    """The study's metric first, then other metrics, and costs to minimise."""
    importance: dict[str, float] = {}
    epochs_spent: int = 0
    cut_short: bool = False
    """It stopped within its budget, to leave the finalists their share of `Study.hours`."""


class Split(BaseModel):
    images: int
    boxes: int
    dropped: int = 0
    """Further images that were left out, as copies of held-out ones."""


class Rerun(BaseModel):
    """How to run a study again from the copy of its files."""

    command: str
    folder: str = ""
    """Where to give it, inside the copy."""
    files: list[str] = []
    lacks: dict[str, str] = {}
    """The paths that it needs and the copy does not hold, each with the reason."""

    @property
    def lines(self) -> str:
        """What to type in the report's folder."""
        return f"cd {shlex.quote(f'{RERUN}/{self.folder}'.rstrip('/'))}\n{self.command}"


class View(BaseModel):
    """What a reader changed after a study had run. A view is never stored as the study."""

    report: str
    """The name of its report's folder."""
    planned: dict[str, JsonValue] = {}
    """The study's own `baseline`, `metric` or `margin`, where the view has another."""
    tested: list[str] = []
    """The variants whose test scores were asked for."""


class Study(BaseModel):
    format: Literal[4] = 4
    name: str
    question: str
    notes: list[str] = []
    """Sentences that a reader must see, such as that the data are simulated."""
    command: str
    trainer: str = ""
    """The baseline's kind, for information. Empty for results that were read from a file."""
    registers: bool = False
    """Its trials are models that can be registered."""
    metrics: list[Metric] = []
    """What the trainer declares, in the order of the report's columns."""
    any_metric: bool = False
    """Trials may give metrics that no trainer declares, which then join `metrics`."""
    metric: str
    """The one that ranks the variants."""
    better: Direction = "higher"
    """Which values of `metric`. By default, as `metrics` declares."""
    views: list[str] = []
    """Views of the validation images, besides the standard one, that every variant is scored on."""
    margin: float | None = None
    """Differences smaller than this do not matter. For a score such as mAP it is a fraction."""
    seeds: int = 1
    max_seeds: int | None = None
    """Set when seeds are added one at a time, from `seeds` up to this."""
    hours: float | None = None
    """The time that this run was given."""
    out_of_time: bool = False
    """It ended for want of time, with the seeds that every variant in play had by then."""
    baseline: str = ""
    """Empty if the variants are not rivals, so that the study is only a table of its trials."""
    factors: dict[str, list[str]] = {}
    """Each crossed factor's levels, the baseline's first."""
    variants: list[Variant] = []
    trials: list[Trial] = []
    search: Search | None = None
    folds: int = 0
    """With `data.folds`, how many trials each variant has for each seed."""
    fraction_factor: str = ""
    """The factor that varies `data.fraction`."""
    datasets: dict[str, str] = {}
    """In a study of several datasets: each one's own study, which has the variants and trials."""
    part_of: str = ""
    """In each of those: the name of the whole."""
    dataset_count: int = 1
    """In each of those: how many there are. Their intervals hold together."""
    dataset: str
    """Its path, or `simulated`. Empty if the trainer brings its own data."""
    dataset_digest: str
    validation_digest: str
    hardware: str = ""
    at_once: int = 0
    """Trials that this hardware trains together. 0 if that is not known."""
    workers: int = 1
    """For each of them."""
    test_images: int = 0
    validation_images: int = 0
    validation_sets: list[str] = []
    """The key of each fold's stored validation labels: see `analysis.evidence`."""
    splits: dict[str, Split] = {}
    """`train`, `val` and any `test`. With folds, the first fold's."""
    class_count: int = 0
    latency_method: str = ""
    code_version: str
    libraries: dict[str, str] = {}
    """The versions of those that train and score, by name."""
    rerun: Rerun | None = None
    view: View | None = None
    parent_run_id: str = ""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, record: Any) -> Any:
        if not isinstance(record, dict) or record.get("format") not in (1, 2, 3):
            return record
        # Formats 3 and 4 only add fields.
        return (from_format_1(record) if record["format"] == 1 else record) | {"format": 4}

    @model_validator(mode="after")
    def _take_direction(self) -> Self:
        if "better" not in self.model_fields_set:
            self.better = self.declared(self.metric).better
        return self

    def declared(self, name: str) -> Metric:
        """The trainer's declaration of a metric, or a plain one if it made none."""
        plain = Metric(name=name, label=name, better=self.better)
        return next((metric for metric in self.metrics if metric.name == name), plain)

    @property
    def report_name(self) -> str:
        """That of its report's folder."""
        return self.view.report if self.view else self.name

    @property
    def in_hindsight(self) -> bool:
        """Its baseline, metric or margin was chosen after the trials had run."""
        return bool(self.view and self.view.planned)

    @property
    def counted(self) -> list[Trial]:
        """The trials that reports show: all but the `spare` ones."""
        return [trial for trial in self.trials if trial.stage != "spare"]

    @property
    def deciding_views(self) -> list[str]:
        """`views`, unless a compared trial could not be scored on them."""
        scored = (t.metrics for t in self.trials if (t.stage, t.status) == ("compare", "finished"))
        whole = all(OVER_VIEWS + self.metric in each for each in scored if self.metric in each)
        return self.views if whole else []

    @property
    def deciding(self) -> str:
        """The key in `Trial.metrics` that verdicts, adaptive seeds and the champion go by."""
        return OVER_VIEWS + self.metric if self.deciding_views else self.metric

    def declare(self, names: Iterable[str]) -> None:
        """Add the new ones among a trial's metrics, in their own units."""
        known = {metric.name for metric in self.metrics}
        for name in names:
            if name not in known and not name.startswith(DETAILS):
                fits = sum(metric.percent is False for metric in self.metrics) < MOST_SHOWN
                shown: Shown = "if scored" if fits else "if ranking"
                self.metrics.append(Metric(name=name, label=name, percent=False, shown=shown))

    def trainer_of(self, variant: str) -> str:
        own = (each.trainer for each in self.variants if each.name == variant)
        return next(own, "") or self.trainer

    def whole_seeds(self, scored: list[Trial]) -> list[Trial]:
        """Of one variant's scored trials, those whose seed has all its folds among them."""
        folds = Counter(trial.seed for trial in scored)
        return [trial for trial in scored if folds[trial.seed] >= self.folds]

    def save(self, workspace: Workspace) -> None:
        with atomic(workspace.study_file(self.name)) as path:
            path.write_text(self.model_dump_json(), encoding="utf-8")

    def stop(self, workspace: Workspace) -> None:
        """Save it with no trial running."""
        for trial in self.trials:
            trial.status = "pending" if trial.status == "running" else trial.status
        self.save(workspace)

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> "Study":
        path = workspace.study_file(name)
        if not path.is_file():
            names = [file.stem for file in path.parent.glob("[!.]*.json")]
            fix = suggest(name, names) if names else "Run a sweep first, or pass --workspace."
            raise InputError(f"{workspace.root} holds no study named '{name}'. {fix}")
        try:
            return cls.model_validate_json(path.read_bytes())
        except (ValidationError, KeyError, TypeError):  # The last two from the migration.
            raise InputError(
                f"{path} is damaged or was written by a newer release. "
                "Upgrade, or run the sweep again to rewrite it."
            ) from None


@contextmanager
def optional(what: str, notes: list[str]) -> Iterator[None]:
    """For making something that no result rests on: a failure becomes a note, and no more."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        notes.append(f"{what} could not be made: {cause}")
