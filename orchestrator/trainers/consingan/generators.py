"""One source's GAN as a unit of work, stored and tracked like a trial."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from gan.config import GanConfig
from gan.quality import SMALLEST_SIDE, diversity, sifid
from gan.scenes import Channels, Scene
from gan.training import Diverged, SingleImageGan
from nets.config import Precision
from nets.errors import InputError
from nets.files import atomic
from nets.hardware import DTYPES, device_name
from orchestrator.datasets.parts import digest_of
from orchestrator.engine.jobs import Context
from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.trials import TrialStore
from orchestrator.trainers.consingan import sheets
from orchestrator.trainers.consingan.inception import stored_stem
from orchestrator.trainers.consingan.sources import scene_of, source_digest

FORMAT = {"kind": "consingan", "format": "1"}
SCORED_SAMPLES = 24
SAMPLES = "samples"


@dataclass(frozen=True)
class GanTask:
    identity: str
    source: int
    """An index into the training split."""
    config: GanConfig
    seed: int
    precision: Precision
    sifid_layer: str = ""
    """Empty when SIFID is unavailable."""

    def scored_on(self, layer: str) -> "GanTask":
        return replace(self, sifid_layer=layer)

    def done(self, result: Result) -> bool:
        return bool(result.diverged) or {SAMPLES, self.sifid_layer or SAMPLES} <= set(result.scores)

    def metrics(self, result: Result) -> dict[str, float]:
        return result.scores.get(SAMPLES, {}) | result.scores.get(self.sifid_layer, {})


class Model:
    """A task's GAN, with as many stages as its folder holds."""

    def __init__(self, task: GanTask, context: Context, device: torch.device, folder: Path) -> None:
        self.source = scene_of(context.dataset.train, task.source)
        self.channels = Channels(self.source)
        encoded, dtype = self.channels.encode(self.source), DTYPES[task.precision]
        # Each source has its own seed, or all of them would start from the same noise.
        seed = digest_of(source_digest(context.dataset.train, task.source), task.seed)
        self.gan = SingleImageGan(encoded, task.config, int(seed, 16), device, dtype)
        path = TrialFiles(folder).weights
        try:
            with safe_open(path, "pt") as file:
                if (file.metadata() or {}).get("format") != FORMAT["format"]:
                    raise InputError(f"{path} was written by a newer release. Upgrade.")
                self.gan.restore({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            pass  # A file that is absent or cut short holds no stage.

    def small_source(self) -> Scene:
        """At the samples' size."""
        image = self.channels.images(self.gan.reals[-1])[0]
        scale = [image.shape[axis] / self.source.image.shape[axis] for axis in (1, 0, 1, 0)]
        return Scene(image, self.source.boxes * scale, self.source.labels)


def train_gan(task: GanTask, context: Context, device: torch.device) -> Iterator[None]:
    """Yields after each iteration. Raises `Busy` if another process has the task."""
    store = TrialStore(context.storage, task.identity)
    with store.held(), context.storage.folder(store.name()) as folder:
        files, result, clock = TrialFiles(folder), Result.read(folder), time.perf_counter()
        model = Model(task, context, device, folder)
        gan = model.gan
        if result.diverged or (task.done(result) and gan.trained == task.config.stages):
            return

        def publish(*paths: Path) -> None:
            nonlocal clock
            result.seconds += time.perf_counter() - clock
            clock = time.perf_counter()
            result.write(folder)
            store.publish(folder, *paths, folder / RESULT)

        result.history = [row for row in result.history if row["stage"] <= gan.trained]
        try:
            while gan.trained < task.config.stages:
                result.scores, result.device = {}, device_name(device)
                for row in gan.train_stage():
                    if row:
                        result.history.append({"epoch": row.pop("iteration"), **row})
                    yield
                # The losses first: rows without their stage are dropped above, never lost.
                publish()
                with atomic(files.weights) as path:
                    save_file(gan.state(), path, FORMAT | {"config": task.config.model_dump_json()})
                publish(files.weights)
        except Diverged as error:
            result.diverged = str(error)
            publish()
            return
        _score(task, model, context, result)
        classes = context.dataset.classes
        sheets.save(sheets.stages(gan, model.channels), files.figures / "stages.jpg")
        raw = sheets.raw_samples(gan, model.channels, model.small_source(), classes)
        sheets.save(raw, files.figures / "samples.jpg")
        publish(*files.figures.iterdir())


def _score(task: GanTask, model: Model, context: Context, result: Result) -> None:
    gan, rgb = model.gan, model.channels.rgb
    source = rgb(gan.reals[-1])
    samples = torch.cat([rgb(gan.sample(1, 0, index)) for index in range(SCORED_SAMPLES)])
    error = gan.reconstruction_error()[: model.channels.colours].square().mean().sqrt()
    result.scores[SAMPLES] = {
        "diversity": diversity(source, samples),
        "reconstruction_error": float(error),
    }
    if layer := task.sifid_layer:
        result.scores[layer] = {}
        if min(source.shape[2:]) >= SMALLEST_SIDE:
            stem = stored_stem(context.storage)
            result.scores[layer]["sifid"] = sifid(source, samples, stem, layer)
