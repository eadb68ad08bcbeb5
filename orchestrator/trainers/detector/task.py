"""One detector's trial, as the driver asks for it and reads its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from nets.config import DetectorConfig
from nets.evaluation.names import METRICS
from nets.usercode import Code
from orchestrator.datasets.parts import Dataset, Part, digest_of
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.study.identity import digest
from orchestrator.study.record import OVER_VIEWS
from orchestrator.trainers.consingan.tasks import Draw, Generators
from orchestrator.trainers.contract import Context, Report, Task

THRESHOLD_IMAGES = 500
PASTING = 1
"""Part of the identity of pasted images. Raise it with any change to what `pasting.py` makes."""


@dataclass(frozen=True)
class Addition:
    """With neither `generators` nor `given`, the images are those of the training split."""

    images: int
    generators: Generators | None = None
    given: Part | None = None
    pasted: bool = False
    """They have objects pasted in, and are no plain repeats."""

    @property
    def digest(self) -> str:
        origin = self.generators or self.given
        real = f"pasted {PASTING}" if self.pasted else "repeats"
        return digest([self.images, origin.digest if origin else real])

    def draw(self, seed: int, sifid_layer: str = "") -> Draw | None:
        if not self.generators:
            return None
        return self.generators.draw(seed, self.images, self.images, sifid_layer)


def scored_sets(dataset: Dataset) -> dict[str, Part]:
    """By the prefix of their metrics. Validation is first."""
    sets = {f"set/{name}/": part for name, part in dataset.sets.items()}
    return {"": dataset.val} | sets | ({"test/": dataset.test} if dataset.test else {})


def score_keys(dataset: Dataset, rules: Mapping[str, str]) -> dict[str, str]:
    """Where a result keeps each set's scores. `rules` are by prefix, where scoring is not plain.

    The other sets are scored at validation's confidence, so their keys depend on it too.
    """
    first = digest_of(dataset.val.digest, rules[""]) if rules.get("") else dataset.val.digest
    return {
        prefix: digest_of(part.digest, rules.get(prefix, ""), first) if prefix else first
        for prefix, part in scored_sets(dataset).items()
    }


def labeller_data(dataset: Dataset) -> Dataset:
    """Training images stand in for validation, so that not even its threshold has seen any."""
    labelled = np.unique(dataset.train.truth.image[~dataset.train.truth.crowd])
    val = dataset.train.view(labelled[:: -(-len(labelled) // THRESHOLD_IMAGES)])
    digests = digest_of(dataset.train.digest, val.digest)
    return replace(dataset, val=val, test=None, sets={}, digest=digests)


@dataclass(frozen=True, kw_only=True)
class DetectorTask(Task):
    """At its last epoch, the weights are also kept and scored."""

    config: DetectorConfig
    seed: int
    score_keys: Mapping[str, str]
    metric: str = ""
    weights: Path | None = None
    """The starting weights, on the driver."""
    stored_weights: str = ""
    """Their name in the storage."""
    code: Code | None = None
    """The user's own modules and box loss, as they were when the sweep began."""
    imagenet: dict[str, list[float]] | None = field(default=None, repr=False)
    """The fingerprint of the pretrained weights that the identity stands for."""
    addition: Addition | None = None
    """Images to train on besides the training split."""
    sifid_layer: str = ""
    """For the GANs that make them."""
    compiled: bool = False
    must_compile: bool = False
    """The user asked for it, so a missing compiler is an error."""
    measure_latency: bool = False
    labeller: bool = False
    """It checks the labels of generated images, and sees only the training split."""

    def dataset(self, context: Context) -> Dataset:
        return labeller_data(context.dataset) if self.labeller else context.dataset

    def view_key(self, view: str) -> str:
        """Where a result keeps that view's scores. They are empty if it had no weights to score."""
        return digest_of(self.score_keys[""], view)

    @property
    def detections_key(self) -> str:
        """A result has this key once its detections are kept, or there are no weights to ask."""
        return digest_of(self.score_keys[""], "detections")

    @property
    def extra_keys(self) -> list[str]:
        """Of what it is asked for besides its scores. None of it is worth training again."""
        views = [self.view_key(view) for view in self.views]
        return [*views, self.detections_key] if self.compared else views

    def run(self, context: Context, report: Report) -> None:
        from orchestrator.trainers.detector.training import train

        train(self, replace(context, dataset=self.dataset(context)), report)

    def is_done(self, result: Result) -> bool:
        if result.diverged:
            return True
        if self.measure_latency and not result.latency:
            return False
        if self.until < self.epochs:
            return len(result.history) >= self.until
        return all(key in result.scores for key in (*self.score_keys.values(), *self.extra_keys))

    def result(self, context: Context) -> Result:
        result, files = super().result(context), TrialFiles.of(context.workspace, self.identity)
        if self.code and result.scores and not files.code.exists():
            self.code.save(files.code)
        if self.labeller and not files.weights.exists():
            result.scores = {}  # It is wanted for its weights.
        return result

    def metrics(self, result: Result) -> dict[str, float]:
        if not (metrics := dict(result.scores.get(self.score_keys[""], {}))):
            return {}
        # A stored trial may have been validated at other epochs. The best of more epochs is higher,
        # so only those that this study asks for count, and only if the trial has them all.
        every = self.config.train.validate_every
        asked = [*result.history[every - 1 : -1 : every], metrics]
        if all(self.metric in row for row in asked):
            metrics[f"best_epoch/{self.metric}"] = max(row[self.metric] for row in asked)
        views = [metrics, *(result.scores.get(self.view_key(view), {}) for view in self.views)]
        for name in METRICS if self.views else ():
            if all(name in each for each in views):
                metrics[OVER_VIEWS + name] = fmean(each[name] for each in views)
        for prefix, key in self.score_keys.items():
            scores = result.scores.get(key, {}).items()
            metrics |= {prefix + name: v for name, v in scores if not name.startswith("class/")}
        return metrics

    def requires(self) -> list[Draw]:
        draw = self.addition and self.addition.draw(self.seed, self.sifid_layer)
        return [draw] if draw else []

    def prepare(self, context: Context) -> None:
        from orchestrator.datasets.store import open_samples

        if self.weights and not context.storage.exists(self.stored_weights):
            context.storage.put(self.weights, self.stored_weights)
        # Built here, with every core and a progress bar. Other nodes build their own on first use.
        dataset, size = self.dataset(context), self.config.train.image_size
        for part in (dataset.train, *scored_sets(dataset).values()):
            open_samples(dataset, part, size, context.workspace.datasets, progress=True)

    def memory_advice(self) -> str:
        train = self.config.train
        return (
            f"It had train.micro_batch={min(train.micro_batch, train.batch)} and "
            f"train.image_size={train.image_size}. Lower train.micro_batch."
        )
