"""What the driver asks of a worker, and what the worker leaves behind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ValidationError

from nets.config import DetectorConfig
from nets.errors import InputError
from nets.files import atomic
from orchestrator.datasets.parts import Dataset, Part, digest_of
from orchestrator.release import training_checksum
from orchestrator.storage.backend import Storage

if TYPE_CHECKING:
    from nets.usercode import Code
    from orchestrator.trainers.detector.recipes import Addition

RESULT = "result.json"


@dataclass(frozen=True)
class Job:
    """Bring one trial up to epoch `until`. At its last epoch, also keep and score its weights."""

    identity: str
    config: DetectorConfig
    seed: int
    until: int
    weights: str | None
    """The starting weights, as a name in the storage."""
    code: "Code | None"
    """The user's own modules, as they were when the sweep began."""
    compiled: bool
    must_compile: bool
    """The user asked for it, so a missing compiler is an error."""
    measure_latency: bool = False
    start: int = 0
    """The epochs that it had done when last heard of."""
    pflop: float = 0
    """One epoch's arithmetic."""
    training: str = ""
    """What `Result.training` becomes if the trial has not begun."""
    addition: "Addition | None" = None
    """Images to train on besides the training split."""
    imagenet: dict[str, list[float]] | None = None
    """The fingerprint of the pretrained weights that the identity stands for."""
    scoring_rules: Mapping[str, str] = field(default_factory=dict)
    """By a set's digest, where its scoring is not the plain one."""

    def scored(self, dataset: Dataset) -> dict[str, tuple[Part, str]]:
        """Each set by the prefix of its metrics, with the key of its scores. Validation is first.

        The other sets are scored at validation's confidence, so their keys depend on it too.
        """
        parts = {f"set/{name}/": part for name, part in dataset.sets.items()}
        parts |= {"test/": dataset.test} if dataset.test else {}
        val, rules = dataset.val.digest, self.scoring_rules
        first = digest_of(val, rules[val]) if rules.get(val) else val
        return {"": (dataset.val, first)} | {
            prefix: (part, digest_of(part.digest, rules.get(part.digest, ""), first))
            for prefix, part in parts.items()
        }


@dataclass(frozen=True)
class Context:
    """What all of a study's jobs share."""

    dataset: Dataset
    cache: Path
    storage: Storage
    gpu: bool
    workers: int
    threads: int
    scratch: str = "tune"
    """A folder in the storage for Ray's own files, which is removed afterwards."""
    checksum: int = field(default_factory=training_checksum)
    """Of the training code that the driver has."""


Report = Callable[[dict[str, Any]], None]
"""Takes `epochs` done so far, and `rows`, the history that it has not been given yet."""
Work = Callable[[Job, Context, Report], None]


def train(job: Job, context: Context, report: Report) -> None:
    """The `Work` of a sweep. Only the processes that train import what training needs."""
    from orchestrator.trainers.detector.training import execute

    execute(job, context, report)


class Result(BaseModel):
    """A trial's `result.json`: the truth about it, from which MLflow and reports are filled."""

    format: Literal[1] = 1
    training: str = ""
    """Tells this training of the trial from an earlier one whose files were deleted."""
    history: list[dict[str, float]] = []
    """The epochs up to the latest checkpoint."""
    scores: dict[str, dict[str, float]] = {}
    """Metrics of the kept weights, by the keys that `Job.scored` gives."""
    diverged: str = ""
    """Why it stopped. The same arithmetic would diverge again, so this is final."""
    seconds: float = 0
    device: str = ""
    latency: dict[str, float] = {}
    notes: list[str] = []
    """What went wrong without changing the result."""

    def covers(self, job: Job, dataset: Dataset) -> bool:
        """Whether the job has nothing left to do."""
        if self.diverged:
            return True
        if job.measure_latency and not self.latency:
            return False
        if job.until < job.config.train.epochs:
            return len(self.history) >= job.until
        return all(key in self.scores for _, key in job.scored(dataset).values())

    def write(self, folder: Path) -> None:
        with atomic(folder / RESULT) as path:
            path.write_text(self.model_dump_json())

    @classmethod
    def read(cls, folder: Path) -> "Result":
        path = folder / RESULT
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise InputError(
                f"{path} is damaged or was written by a newer release. Upgrade, or delete its "
                "folder to train this trial again."
            ) from None


def scored_parts(dataset: Dataset) -> list[Part]:
    return [dataset.val, *dataset.sets.values(), *([dataset.test] if dataset.test else [])]
