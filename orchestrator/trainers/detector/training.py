"""Training and scoring one detector, in each of its workers."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from nets.errors import InputError
from nets.evaluation.detections import Detections
from nets.evaluation.figures import draw_figures
from nets.evaluation.metrics import score
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.evaluation.predictor import Predictor
from nets.evaluation.views import VIEWS
from nets.files import disk_full
from nets.hardware import chosen_precision, device_name
from nets.models.base import Detector
from nets.models.cost import latency
from nets.models.weights import load_model, read_header, save_model
from nets.samples import Samples
from nets.training.checkpoint import History, load_newest, save_checkpoint
from nets.training.loop import Diverged, fit
from nets.training.trainer import Trainer
from nets.usercode import located
from orchestrator.datasets.parts import Part
from orchestrator.datasets.store import open_samples
from orchestrator.storage.detections import save_detections
from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.trials import CHECKPOINT, PREVIOUS, TrialStore
from orchestrator.study.record import optional
from orchestrator.trainers.behaviour.fingerprints import alike
from orchestrator.trainers.behaviour.models import imagenet
from orchestrator.trainers.behaviour.versions import measure
from orchestrator.trainers.contract import Context, Report
from orchestrator.trainers.detector.additions import with_addition
from orchestrator.trainers.detector.seen import seen_in
from orchestrator.trainers.detector.task import DetectorTask, scored_sets
from orchestrator.trainers.devices import torch_device


def train(task: DetectorTask, context: Context, report: Report) -> None:
    store = TrialStore(context.storage, task.identity)
    with torch_device(context) as device, store.held() if context.rank == 0 else nullcontext():
        report({})  # The other workers must not look at the folder before the first holds it.
        with context.storage.folder(store.name()) as folder:
            _Run(task, context, device, folder).run(report)


class _Run:
    def __init__(
        self, task: DetectorTask, context: Context, device: torch.device, folder: Path
    ) -> None:
        self.task, self.context, self.device = task, context, device
        self.folder, self.files = folder, TrialFiles(folder)
        self.store = TrialStore(context.storage, task.identity)
        self.precision = chosen_precision(task.config.train.precision, device)
        self.result = Result.read(folder)
        self.clock = time.perf_counter()
        self.validated: Detections | None = None
        """The last epoch's detections on the validation images, if this task trained it."""

    def run(self, report: Report) -> None:
        task, result = self.task, self.result
        if task.is_done(result):
            return
        if result.scores and not self.files.weights.exists():
            if replace(task, views=(), compared=False).is_done(result):
                self.go_without_extras(report)
                return
            # They describe weights that were deleted, so train again.
            result.scores, result.training = {}, uuid.uuid4().hex
        elif not result.history:
            result.training = task.training
        if result.scores:
            model = load_model(self.files.weights, task.code).model
        else:
            try:
                model = self.train(report)
            except Diverged as error:
                result.diverged = str(error)
        final, leads = task.until == task.epochs, self.context.rank == 0
        if leads and not result.diverged and task.measure_latency and not result.latency:
            result.latency = latency(model, self.device, self.precision)
        if final and not result.diverged:
            predictor = Predictor(model, self.device, self.precision)
            if leads:
                self.keep(model, predictor)
            for view in task.views:
                report({})  # Together, the views may take longer than a trial may be silent.
                if leads:
                    self.score_view(predictor, view)
        if leads:
            self.record()
            if final or result.diverged:
                self.store.drop_checkpoints()

    def samples(self, part: Part) -> Samples:
        cache, size = self.context.workspace.datasets, self.task.config.train.image_size
        try:
            return open_samples(self.context.dataset, part, size, cache)
        except Exception as error:
            if not disk_full(error):
                raise
            # Unlike the storage, this disk is one node's, so the others can go on.
            raise InputError(f"The disk of {cache} is full. Free some space.") from None

    @contextmanager
    def starting_weights(self) -> Iterator[Path | None]:
        if not self.task.weights:
            yield None
            return
        folder, _, file = self.task.stored_weights.rpartition("/")
        with self.context.storage.folder(folder) as local:
            yield local / file

    def train(self, report: Report) -> Detector:
        task, dataset, result = self.task, self.context.dataset, self.result
        if task.imagenet and not alike(
            task.imagenet, measure(partial(imagenet, task.config.model))
        ):
            raise InputError(
                "model.pretrained_backbone: this node has other ImageNet weights than the machine "
                "that runs the sweep. Give both the same timm, and clear their Hugging Face caches."
            )
        with self.starting_weights() as weights:
            samples = self.samples(dataset.train)
            if task.addition:
                samples = with_addition(samples, task.addition, task.seed, self.context)
            make = partial(
                Trainer,
                task.config,
                task.seed,
                samples,
                self.device,
                starting_weights=weights,
                code=task.code,
            )
            trainer: Trainer | None
            try:
                trainer = make(compiled=task.compiled)
            except Exception as error:
                if task.must_compile or not task.compiled:
                    raise
                trainer = None  # Compiling needs a C compiler and a recent GPU. Training does not.
                cause = located(error).splitlines()[0]
                result.notes = [f"torch.compile failed, so training was slower without it: {cause}"]
            trainer = trainer or make()
        path, previous = self.folder / CHECKPOINT, self.folder / PREVIOUS
        result.history = history = load_newest(trainer, [path, previous])
        result.device, sent = device_name(self.device), 0

        def progress(epochs: float) -> None:
            nonlocal sent
            rows, sent = history[sent:], len(history)
            report({"epochs": epochs, "rows": rows})

        def checkpoint() -> None:
            save_checkpoint(trainer, history, path, previous)
            self.store.publish(self.folder, path)
            self.record()

        def rewind() -> History:
            # Fetched afresh, since only the leader's folder has the checkpoints of this task.
            with self.context.storage.folder(self.store.name()) as folder:
                return load_newest(trainer, [folder / CHECKPOINT, folder / PREVIOUS])

        validation = self.samples(dataset.val)
        progress(trainer.epoch)
        self.validated = fit(
            trainer,
            validation,
            history,
            until=task.until,
            progress=progress,
            checkpoint=checkpoint,
            rewind=rewind,
        )
        return trainer.average

    def keep(self, model: Detector, predictor: Predictor) -> None:
        """Score the weights on each set that lacks a score. The first time, also save them."""
        stored, confidence = self.result.scores, None
        for prefix, part in scored_sets(self.context.dataset).items():
            if (key := self.task.score_keys[prefix]) not in stored:
                samples, detections = self.samples(part), self.detect(predictor, part)
                scores = score(samples.truth, detections, confidence)
                if not stored:
                    self.save(model, scores.metrics.get("confidence"))
                if confidence is None:
                    files = self.files
                    scores.matches.save(files.matches)
                    with optional("A trial's figures", self.result.notes):
                        draw_figures(samples, detections, scores, files.figures)
                    self.store.publish(self.folder, files.matches, *files.figures.glob("*"))
                    self.keep_detections(detections)
                stored[key] = scores.flat()
            # Validation comes first, and its threshold holds for the other sets.
            confidence = stored[key].get("confidence", DEFAULT_CONFIDENCE)
        if self.task.detections_key not in stored:
            self.keep_detections(self.detect(predictor, self.context.dataset.val))

    def detect(self, predictor: Predictor, part: Part) -> Detections:
        if part is self.context.dataset.val and self.validated is not None:
            return self.validated
        return predictor.detect_for_scoring(self.samples(part))

    def keep_detections(self, detections: Detections) -> None:
        save_detections(self.files.detections, detections, self.context.dataset.val.digest)
        self.store.publish(self.folder, self.files.detections)
        self.result.scores[self.task.detections_key] = {}

    def score_view(self, predictor: Predictor, view: str) -> None:
        if not self.result.scores.get(key := self.task.view_key(view)):
            samples = self.samples(self.context.dataset.val)
            scores = score(samples.truth, predictor.detect_for_scoring(samples, VIEWS[view]))
            scores.matches.save(path := self.files.view(view))
            self.store.publish(self.folder, path)
            self.result.scores[key] = scores.metrics

    def go_without_extras(self, report: Report) -> None:
        """The weights were deleted, and views and detections are not worth training them again."""
        report({})  # Every worker has read the result before it changes.
        if self.context.rank == 0:
            for key in self.task.extra_keys:
                self.result.scores.setdefault(key, {})
            self.record()

    def save(self, model: Detector, confidence: float | None) -> None:
        with self.starting_weights() as start:
            seen = seen_in(self.context.dataset, read_header(start).seen if start else None)
        save_model(model, self.files.weights, confidence, seen)
        self.store.publish(self.folder, self.files.weights)

    def record(self) -> None:
        now = time.perf_counter()
        self.result.seconds += (now - self.clock) * self.context.workers
        self.result.parallel_seconds += (now - self.clock) * (self.context.workers - 1)
        self.clock = now
        self.result.write(self.folder)
        self.store.publish(self.folder, self.folder / RESULT)
