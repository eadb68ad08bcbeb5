"""What a trainer tells the rest of the product. Everything else is written once, against this.

A `Trainer` turns a variant's settings into a `Configuration`, which makes a `Task` for each seed.
The task is sent to a worker, which runs it and leaves a `Result` in the storage.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from nets.config import Precision
from orchestrator.datasets.parts import Dataset
from orchestrator.datasets.subsets import Subset
from orchestrator.release import training_checksum
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.storage.trials import TrialStore
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Metric, Study, Variant
from orchestrator.workspace import Workspace

Report = Callable[[dict[str, Any]], None]
"""How a running task shows that it is alive. It may add the `epochs` done with the new `rows` of
its history, or the identity of a `part` that has advanced. Connected workers must all call it
equally often, and it returns when they all have. It raises `Stopped` if the task should end."""
NOT_FINITE = "not_finite/"
"""In a row of a history, this before a metric's name says that it was NaN or infinite."""


class Stopped(Exception):
    """The sweep has no more use for the task. Only one that does not pause is ever stopped."""


class TrialError(Exception):
    """The user's program failed. The message is its output, and then a line that says how."""

    def __init__(self, message: str, *, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


@dataclass(frozen=True)
class Context:
    """What all of a study's tasks share, and where this one runs."""

    dataset: Dataset
    """In a task's methods, only what that task gets: its dataset's fold and fraction."""
    workspace: Workspace
    """On another node than the driver's, only its caches are there."""
    storage: Storage
    gpu: bool = False
    threads: int = 1
    workers: int = 1
    rank: int = 0
    """Which of the task's workers this is."""
    checksum: int = field(default_factory=training_checksum)
    """Of the training code that the driver has."""
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    """By name, in a study of several."""

    def on(self, subset: Subset) -> "Context":
        whole = self.datasets[subset.dataset] if subset.dataset else self.dataset
        return replace(self, dataset=subset.of(whole), datasets={})


@dataclass(frozen=True)
class Workers:
    """How many devices a task can use."""

    counts: Sequence[int] = (1,)
    """Those that it can run with."""
    wanted: int = 1
    """It waits for this many, if the cluster has them."""
    most: int = 1
    """It takes up to this many when they would otherwise be idle."""
    connected: bool = True
    """Whether they form a PyTorch process group. Unconnected ones each do a share of the work."""


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Bring one trial up to epoch `until`. It is pickled, and must be quick to import."""

    identity: str
    """A digest of all that decides the result. The same identity is never trained twice."""
    epochs: int = 1
    until: int = 1
    epoch_cost: float = 0
    """In any unit that a study's tasks share, for estimating the time left."""
    workers: Workers = Workers()
    label: str = ""
    """What to call it when it is no trial of the study, but is required by one."""
    training: str = ""
    """What `Result.training` becomes if the trial has not begun."""
    subset: Subset = field(default_factory=Subset)
    """The runner sets it, for the tasks that this one requires too."""
    views: Sequence[str] = ()
    """Those of `Configuration.views` to score it on. `metrics` then has `views/<metric>`."""
    compared: bool = False
    """Its trial is compared with others. If an earlier release stored it without its validation
    detections, it now gains them where it can, without training."""

    @abstractmethod
    def run(self, context: Context, report: Report) -> None:
        """Called in each worker. It continues from whatever the storage holds."""

    def is_done(self, result: Result) -> bool:
        return bool(result.scores)

    def result(self, context: Context) -> Result:
        """What is stored of it. The driver calls this, which also fills the workspace's copy."""
        folder = TrialFiles.of(context.workspace, self.identity).folder
        if self.is_done(result := Result.read(folder)):
            return result
        return TrialStore(context.storage, self.identity).fetch(folder)

    def metrics(self, result: Result) -> dict[str, float]:
        """As in `Trial.metrics`. Those that start with `test/` are withheld until the end."""
        return {}

    def requires(self) -> Sequence["Task"]:
        """Tasks that must be done before this one runs."""
        return ()

    def parts(self) -> Sequence["Part"]:
        return ()

    def prepare(self, context: Context) -> None:  # noqa: B027 - most tasks need nothing
        """Called on the driver before the task is queued."""

    def memory_advice(self) -> str:
        """What to change when it does not fit on a GPU of its own."""
        return ""


@dataclass(frozen=True)
class Part:
    """A trial that another one trains on its way, such as one source image's GAN."""

    variant: Variant
    seed: int
    task: Task


@dataclass(frozen=True)
class Needs:
    """What one worker takes, by which the devices are shared out."""

    memory: int
    gflops: float = math.inf
    """The work of one step. Trials with little of it can share a GPU."""
    shares: int = 1
    """How many unconnected workers one trial can keep busy."""


@dataclass(frozen=True, kw_only=True)
class Configuration(ABC):
    """A variant that is known to be trainable."""

    record: Variant
    key: str
    """Equal for two variants that are the same trial. Unlike `digest`, it is quick to get."""
    epochs: int = 1
    """With 1, a search judges it only at its end. One that does not pause may give 0: unknown."""
    pauses: bool = True
    """Whether a task ends at its `until`, for a later one to continue. Otherwise each task trains
    to the end, and a search stops it if it loses."""
    warmup_epochs: float = 0
    views: Sequence[str] = ()
    """Names of other views of the validation images that its trials can be scored on. A study
    takes those that all its variants have, and judges by the mean over them, which is steadier."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """Of all that decides its trials but their seed."""

    @abstractmethod
    def needs(self) -> Needs: ...

    @abstractmethod
    def task(self, seed: int, until: int, costs: Sequence[str] = ()) -> Task:
        """`costs` are those that a search minimises. The task measures any that it must."""


@dataclass(frozen=True)
class Hardware:
    device: str
    gpu: bool
    precision: Precision


Alone = Callable[[Callable[[], Any]], Any]
"""Calls a function on a device that nothing else is using."""


class Trainer(ABC):
    """Its settings are a class of their own: see `KINDS`.

    A run of a study has one for each fold and fraction, with that as its `dataset`. Those describe
    the variants and give notes. The first fold's is asked for the rest, about all of them.
    """

    metrics: Sequence[Metric] = ()
    parts: Mapping[str, Any] = MappingProxyType({})
    """Fields of the `Study` that records its tasks' parts. `name` is added to the main study's."""
    refused: Mapping[str, str] = MappingProxyType({})
    """The `data.*` options that it cannot honour, each with the reason."""
    package: Any = None
    """A static method that writes a trial as an MLflow model. Without it, nothing is registered."""

    def __init__(
        self, plan: Plan, dataset: Dataset, hardware: Hardware, workspace: Workspace
    ) -> None:
        self.plan, self.dataset, self.hardware, self.workspace = plan, dataset, hardware, workspace

    @abstractmethod
    def describe(self, name: str, levels: Levels) -> Configuration:
        """Raises `InputError` for a variant that cannot be trained."""

    @abstractmethod
    def summary(self, grid: Sequence[Any]) -> str:
        """A line on what one trial is. `grid` has this trainer's configurations, baseline first."""

    @abstractmethod
    def search_key(self, checked: Sequence[Any], stored: Callable[[list[Any]], bool]) -> list[Any]:
        """All that a search's stored scores depend on besides its own rules.

        `checked` are the baseline and the extremes. `stored` says whether a key has a search.
        """

    def notes(self, grid: Sequence[Any]) -> Iterable[str]:
        """Sentences that a reader of the results must see."""
        return ()

    def files(self, configurations: Sequence[Any]) -> Iterable[str]:
        """Some of the files, besides the dataset's, that every node must be able to read."""
        return ()

    def libraries(self, configurations: Sequence[Any]) -> Mapping[str, str]:
        """The versions of those that train and score, by name."""
        return {}

    def snapshots(self, configurations: Sequence[Any]) -> Mapping[str, bytes]:
        """The user's modules and all that they read, by their paths from the current folder."""
        return {}

    def sources(self, levels: Levels) -> Mapping[str, Path]:
        """The user's files that a cluster's head needs for this variant, where its keys do not say
        which they are. Each is under the path that it must have there, from the study's folder."""
        return {}

    def start(self, configurations: Sequence[Any], context: Context) -> Iterable[str]:
        """Called once before the first task is made, but not in a dry run. Returns what to say."""
        return ()

    def finish(  # noqa: B027 - most trainers have nothing to add
        self, study: Study, trained: Sequence[Any], context: Context, folder: Path, alone: Alone
    ) -> None:
        """Add costs and notes to the study after its last trial, and files to `folder`."""
