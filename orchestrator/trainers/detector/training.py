"""Carries out a job, in a Tune actor or in each of Ray Train's workers."""

import gc
import time
import traceback
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import cv2
import torch
import torch.distributed as dist

from nets.errors import InputError
from nets.evaluation.figures import draw_figures
from nets.evaluation.metrics import Scores, score
from nets.evaluation.names import DEFAULT_CONFIDENCE
from nets.evaluation.predictor import Predictor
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
from orchestrator.engine.jobs import Context, Job, Report, covers
from orchestrator.engine.outcomes import Setback
from orchestrator.release import training_checksum
from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.trials import CHECKPOINT, PREVIOUS, TrialStore
from orchestrator.study.record import optional
from orchestrator.trainers.behaviour.fingerprints import alike
from orchestrator.trainers.behaviour.models import imagenet
from orchestrator.trainers.behaviour.versions import measure
from orchestrator.trainers.detector.seen import seen_in


def execute(job: Job, context: Context, report: Report) -> None:
    torch.set_num_threads(context.threads)
    cv2.setNumThreads(context.threads)
    device = torch.device("cpu")
    leader = not dist.is_initialized() or dist.get_rank() == 0
    store = TrialStore(context.storage, job.identity)
    try:
        if context.gpu:
            device = torch.device("cuda", torch.cuda.current_device())
        with ExitStack() as stack:
            stack.callback(_release, device)
            if leader:
                stack.enter_context(store.held())
            # The others must not look at the folder before the leader holds it.
            if dist.is_initialized():
                dist.barrier()
            folder = stack.enter_context(context.storage.folder(store.name()))
            _Run(job, context, device, folder, leader).run(report)
    except torch.OutOfMemoryError:
        train = job.config.train
        raise Setback(
            "memory",
            f"Out of GPU memory at train.micro_batch={min(train.micro_batch, train.batch)} and "
            f"train.image_size={train.image_size}. Lower train.micro_batch.",
        ) from None
    except torch.AcceleratorError:
        raise Setback("fatal", traceback.format_exc()) from None


def _release(device: torch.device) -> None:
    """The process goes on to another trial, perhaps beside others on the same GPU."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


class _Run:
    def __init__(
        self, job: Job, context: Context, device: torch.device, folder: Path, leader: bool
    ) -> None:
        self.job, self.context, self.device, self.leader = job, context, device, leader
        self.folder, self.files = folder, TrialFiles(folder)
        self.store = TrialStore(context.storage, job.identity)
        self.precision = chosen_precision(job.config.train.precision, device)
        self.result = Result.read(folder)
        self.clock = time.perf_counter()

    def run(self, report: Report) -> None:
        job, result = self.job, self.result
        if covers(result, job, self.context.dataset):
            return
        if training_checksum() != self.context.checksum:
            raise InputError(
                "A file in nets/ or gan/ was edited while the sweep ran. Run the command again."
            )
        if result.scores and not self.files.weights.exists():
            # They describe weights that were deleted, so train again.
            result.scores, result.training = {}, uuid.uuid4().hex
        elif not result.history:
            result.training = job.training
        if result.scores:
            model = load_model(self.files.weights, job.code).model
        else:
            try:
                model = self.train(report)
            except Diverged as error:
                result.diverged = str(error)
        if not self.leader:
            return
        final = job.until == job.config.train.epochs
        if not result.diverged:
            if job.measure_latency and not result.latency:
                result.latency = latency(model, self.device, self.precision)
            if final:
                self.keep(model)
        self.record()
        if final or result.diverged:
            self.store.drop_checkpoints()

    def samples(self, part: Part) -> Samples:
        context, size = self.context, self.job.config.train.image_size
        try:
            return open_samples(context.dataset, part, size, context.cache)
        except Exception as error:
            if not disk_full(error):
                raise
            # Unlike the storage, this disk is one node's, so the others can go on.
            raise InputError(f"The disk of {context.cache} is full. Free some space.") from None

    @contextmanager
    def starting_weights(self) -> Iterator[Path | None]:
        if not self.job.weights:
            yield None
            return
        folder, _, file = self.job.weights.rpartition("/")
        with self.context.storage.folder(folder) as local:
            yield local / file

    def train(self, report: Report) -> Detector:
        job, dataset, result = self.job, self.context.dataset, self.result
        if job.imagenet and not alike(job.imagenet, measure(partial(imagenet, job.config.model))):
            raise InputError(
                "model.pretrained_backbone: this node has other ImageNet weights than the machine "
                "that runs the sweep. Give both the same timm, and clear their Hugging Face caches."
            )
        with self.starting_weights() as weights:
            samples = self.samples(dataset.train)
            if job.addition:
                from orchestrator.trainers.detector.additions import with_addition

                alive = partial(report, {"drawing": True})
                samples = with_addition(samples, job.addition, job.seed, self.context, alive)
            make = partial(
                Trainer,
                job.config,
                job.seed,
                samples,
                self.device,
                starting_weights=weights,
                code=job.code,
            )
            trainer: Trainer | None
            try:
                trainer = make(compiled=job.compiled)
            except Exception as error:
                if job.must_compile or not job.compiled:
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
            if trainer.epoch < job.until:
                self.store.pause_if_asked()

        def rewind() -> History:
            # Fetched afresh, since only the leader's folder has the checkpoints of this job.
            with self.context.storage.folder(self.store.name()) as folder:
                return load_newest(trainer, [folder / CHECKPOINT, folder / PREVIOUS])

        progress(trainer.epoch)
        validation = self.samples(dataset.val)
        fit(
            trainer,
            validation,
            history,
            until=job.until,
            progress=progress,
            checkpoint=checkpoint,
            rewind=rewind,
        )
        return trainer.average

    def keep(self, model: Detector) -> None:
        """Score the weights on each set that lacks a score. The first time, also save them."""
        predictor, stored = Predictor(model, self.device, self.precision), self.result.scores
        confidence = None
        for part, key in self.job.scored(self.context.dataset).values():
            if key not in stored:
                samples = self.samples(part)
                detections = predictor.detect_for_scoring(samples)
                scores = score(samples.truth, detections, confidence)
                if not stored:
                    self.save(model, scores.metrics.get("confidence"))
                if confidence is None:
                    files = self.files
                    scores.matches.save(files.matches)
                    with optional("A trial's figures", self.result.notes):
                        draw_figures(samples, detections, scores, files.figures)
                    self.store.publish(self.folder, files.matches, *files.figures.glob("*"))
                stored[key] = _flat(scores)
            # Validation comes first, and its threshold holds for the other sets.
            confidence = stored[key].get("confidence", DEFAULT_CONFIDENCE)

    def save(self, model: Detector, confidence: float | None) -> None:
        with self.starting_weights() as start:
            seen = seen_in(self.context.dataset, read_header(start).seen if start else None)
        save_model(model, self.files.weights, confidence, seen)
        self.store.publish(self.folder, self.files.weights)

    def record(self) -> None:
        now = time.perf_counter()
        self.result.seconds += (now - self.clock) * self.context.workers
        self.clock = now
        self.result.write(self.folder)
        self.store.publish(self.folder, self.folder / RESULT)


def _flat(scores: Scores) -> dict[str, float]:
    return scores.metrics | {
        f"class/{name}/{metric}": value
        for name, metrics in scores.per_class.items()
        for metric, value in metrics.items()
    }
