"""What the driver asks of a worker, and what the worker leaves behind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nets.config import DetectorConfig
from orchestrator.datasets.parts import Dataset, Part, digest_of
from orchestrator.release import training_checksum
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import Result

if TYPE_CHECKING:
    from nets.usercode import Code
    from orchestrator.trainers.detector.recipes import Addition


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


def covers(result: Result, job: Job, dataset: Dataset) -> bool:
    """Whether the job has nothing left to do."""
    if result.diverged:
        return True
    if job.measure_latency and not result.latency:
        return False
    if job.until < job.config.train.epochs:
        return len(result.history) >= job.until
    return all(key in result.scores for _, key in job.scored(dataset).values())


def scored_parts(dataset: Dataset) -> list[Part]:
    return [dataset.val, *dataset.sets.values(), *([dataset.test] if dataset.test else [])]
