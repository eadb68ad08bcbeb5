"""The work that makes generated images: one GAN for each source image, then a draw from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Self

from gan.config import GanConfig
from nets.config import Precision
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.study.identity import digest
from orchestrator.study.record import Variant
from orchestrator.trainers.consingan.options import GAN_METRIC
from orchestrator.trainers.contract import Context, Part, Report, Task, Workers
from orchestrator.words import plural

if TYPE_CHECKING:
    from gan.labelling import Method

SAMPLES = "samples"
"""The key of the scores that need no Inception network."""
LABELLING = 1
"""Part of every drawn set's identity. Raise it with any change to what is accepted."""
ARCHIVE = "samples.zip"

SHEET = "samples.jpg"
"""A source and its unfiltered samples, among a GAN's figures."""


@dataclass(frozen=True, kw_only=True)
class SourceGan(Task):
    """The GAN of one source image, which `label` names."""

    source: int
    """An index into the training split."""
    config: GanConfig
    seed: int
    precision: Precision
    sifid_layer: str = ""
    """Empty when SIFID is unavailable."""

    def run(self, context: Context, report: Report) -> None:
        GanTrial.of([self], self.sifid_layer).run(context, report)

    def is_done(self, result: Result) -> bool:
        return bool(result.diverged) or {SAMPLES, self.sifid_layer or SAMPLES} <= set(result.scores)

    def result(self, context: Context) -> Result:
        result = super().result(context)
        if not TrialFiles.of(context.workspace, self.identity).weights.exists():
            result.scores = {}
        return result

    def metrics(self, result: Result) -> dict[str, float]:
        return result.scores.get(SAMPLES, {}) | result.scores.get(self.sifid_layer, {})


@dataclass(frozen=True, kw_only=True)
class GanTrial(Task):
    """A GAN for each source, shared out among the workers. Its scores are their means."""

    gans: tuple[SourceGan, ...]
    at_once: int | None = None
    """GANs that a worker trains side by side on a GPU."""

    @classmethod
    def of(cls, gans: Sequence[SourceGan], sifid_layer: str, at_once: int | None = None) -> Self:
        stages, counts = sum(gan.config.stages for gan in gans), range(1, len(gans) + 1)
        return cls(
            identity=digest([[gan.identity, sifid_layer] for gan in gans]),
            gans=tuple(replace(gan, sifid_layer=sifid_layer) for gan in gans),
            at_once=at_once,
            epochs=stages,
            until=stages,
            workers=Workers(counts, wanted=len(gans), connected=False),
            label=plural(len(gans), "ConSinGAN"),
        )

    def run(self, context: Context, report: Report) -> None:
        from orchestrator.trainers.consingan.generators import train_share

        train_share(self, context, report)

    def result(self, context: Context) -> Result:
        """It has no file of its own, so a GAN counts whichever trial trained it."""
        results = [gan.result(context) for gan in self.gans]
        whole = Result(seconds=sum(each.seconds for each in results), device=results[0].device)
        if all(map(SourceGan.is_done, self.gans, results)):
            scores = list(map(SourceGan.metrics, self.gans, results))
            names = [name for name in scores[0] if all(name in each for each in scores)]
            whole.scores = {SAMPLES: {name: fmean(s[name] for s in scores) for name in names}}
            unranked = "" if GAN_METRIC in names else "Its samples are too small for SIFID."
            whole.diverged = next(filter(None, (each.diverged for each in results)), unranked)
        return whole

    def metrics(self, result: Result) -> dict[str, float]:
        return {} if result.diverged else result.scores.get(SAMPLES, {})

    def parts(self) -> list[Part]:
        return [Part(_variant(gan), gan.seed, gan) for gan in self.gans]

    def memory_advice(self) -> str:
        return "Lower resources.trials_per_gpu or gan.size."


def _variant(gan: SourceGan) -> Variant:
    settings = {f"gan.{key}": value for key, value in gan.config.model_dump().items()}
    return Variant(
        name=f"{gan.label} {gan.identity[:6]}",
        levels={"source": gan.label},
        settings=settings | {"synthetic.sifid_layer": gan.sifid_layer or "unavailable"},
        initialisation="from scratch",
        cost={},
    )


@dataclass(frozen=True)
class Generators:
    """GANs, and the way in which their samples are labelled."""

    gans: tuple[SourceGan, ...]
    method: "Method"
    labeller: Task | None
    """It trains the detector that checks the labels."""
    classes: tuple[str, ...]
    at_once: int | None = None

    @property
    def digest(self) -> str:
        gans, labeller = [gan.identity for gan in self.gans], self.labeller
        return digest([gans, self.method, labeller and labeller.identity, self.classes, LABELLING])

    def draw(self, seed: int, images: int, per_source: int, sifid_layer: str = "") -> "Draw":
        return Draw(
            identity=digest([self.digest, seed, images, per_source]),
            label=f"generated images for seed {seed}",
            generators=self,
            seed=seed,
            images=images,
            per_source=per_source,
            sifid_layer=sifid_layer,
        )


@dataclass(frozen=True, kw_only=True)
class Draw(Task):
    """Up to `images` accepted samples, spread evenly, and up to `per_source` from one source."""

    generators: Generators
    seed: int
    images: int
    per_source: int
    sifid_layer: str

    @property
    def folder(self) -> str:
        """Its name in the storage."""
        return f"generated/{self.identity}"

    def run(self, context: Context, report: Report) -> None:
        from orchestrator.trainers.consingan.drawing import make

        make(self, context, report)

    def result(self, context: Context) -> Result:
        stored = context.storage.exists(f"{self.folder}/{ARCHIVE}")
        return Result(scores={SAMPLES: {}} if stored else {})

    def requires(self) -> list[Task]:
        own = self.generators
        return [GanTrial.of(own.gans, self.sifid_layer, own.at_once), *filter(None, [own.labeller])]
