"""One variant of a detector study, and the tasks that train it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nets.models.base import ModelSpec
from nets.usercode import Code
from orchestrator.study.identity import trial_identity
from orchestrator.trainers.behaviour.fingerprints import Fingerprint
from orchestrator.trainers.contract import Configuration, Needs, Workers
from orchestrator.trainers.detector.settings import DetectorSettings
from orchestrator.trainers.detector.task import Addition, DetectorTask

COMPILE_PFLOP = 50
"""Training arithmetic above which compiling saves more time than it takes."""
PFLOP_PER_WORKER = 10
"""Training arithmetic that repays starting one more worker."""


@dataclass(frozen=True)
class Identity:
    digest: str
    former: str
    """Its digest in release 0.3.0."""
    imagenet: Fingerprint | None
    """Of the pretrained weights that the digest stands for."""
    score_keys: dict[str, str]


@dataclass
class StudyWide:
    metric: str
    gpu: bool
    sifid_layer: str = ""
    """Set once Inception's weights are known to be in the storage."""


@dataclass(frozen=True, kw_only=True)
class DetectorConfiguration(Configuration):
    settings: DetectorSettings
    spec: ModelSpec
    """With `code`, if the model itself runs any of it."""
    code: Code | None
    """A snapshot of the user's modules and box loss."""
    identity: Callable[[], Identity]
    """The first call runs the code's probes and may download weights, which a dry run avoids."""
    weights: Path | None
    weights_digest: str
    addition: Addition | None
    images: int
    """In one epoch."""
    memory: int
    """The bytes that one worker needs."""
    study: StudyWide

    @property
    def digest(self) -> str:
        return self.identity().digest

    @property
    def gflops(self) -> float:
        """Of the forward pass on one training image, which may be a crop."""
        return self.record.cost["gflops"] * self.settings.train.input_share

    @property
    def pflop(self) -> float:
        """One trial's arithmetic. A backward pass costs two forward ones."""
        return 3 * self.gflops * self.images * self.epochs / 1e6

    def needs(self) -> Needs:
        train = self.settings.train
        return Needs(self.memory, min(train.micro_batch, train.batch) * self.gflops)

    def task(self, seed: int, until: int, costs: Sequence[str] = ()) -> DetectorTask:
        train, resources, identity = self.settings.train, self.settings.resources, self.identity()
        # With any other count, the workers could not share out a batch's micro-batches.
        parts = train.batch // train.micro_batch or 1
        counts = [count for count in range(1, parts + 1) if parts % count == 0]
        wanted = 1 if resources.workers == "auto" else resources.workers
        if (compiled := resources.compile) == "auto":
            repays = self.study.gpu and self.pflop > COMPILE_PFLOP * wanted
            compiled = repays and not (train.deterministic or self.spec.code)
        stored = f"weights/{self.weights_digest}/start{self.weights.suffix}" if self.weights else ""
        return DetectorTask(
            identity=trial_identity(identity.digest, seed),
            epochs=self.epochs,
            until=until,
            epoch_cost=self.pflop / self.epochs,
            workers=Workers(
                counts, wanted, int(self.pflop * until / self.epochs / PFLOP_PER_WORKER)
            ),
            config=self.settings.detector(),
            seed=seed,
            score_keys=identity.score_keys,
            metric=self.study.metric,
            weights=self.weights,
            stored_weights=stored,
            code=self.code,
            imagenet=identity.imagenet,
            addition=self.addition,
            sifid_layer=self.study.sifid_layer,
            compiled=bool(compiled),
            must_compile=resources.compile is True,
            measure_latency="latency_ms" in costs,
        )
