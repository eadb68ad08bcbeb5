"""Training and scoring the GANs of source images, in a worker."""

import time
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from gan.quality import SMALLEST_SIDE, diversity, sifid
from gan.scenes import Channels, Scene
from gan.training import Diverged, SingleImageGan, side_by_side
from nets.errors import InputError
from nets.files import atomic
from nets.hardware import DTYPES, device_name
from orchestrator.datasets.parts import digest_of
from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.locks import Busy
from orchestrator.storage.trials import TrialStore
from orchestrator.trainers.consingan import sheets
from orchestrator.trainers.consingan.inception import stored_stem
from orchestrator.trainers.consingan.sources import scene_of, source_digest
from orchestrator.trainers.consingan.tasks import SAMPLES, SHEET, GanTrial, SourceGan
from orchestrator.trainers.contract import Context, Report
from orchestrator.trainers.devices import torch_device

FORMAT = {"kind": "consingan", "format": "1"}
SCORED_SAMPLES = 24
PER_GPU = 4
ALIVE_SECONDS = 60


class Model:
    """A task's GAN, with as many stages as its folder holds."""

    def __init__(
        self, task: SourceGan, context: Context, device: torch.device, folder: Path
    ) -> None:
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


def train_share(trial: GanTrial, context: Context, report: Report) -> None:
    """Train this worker's share of the GANs, and wait for any that another process is training."""

    reported = time.monotonic()

    def cost(gan: SourceGan) -> float:
        size = context.dataset.train.truth.sizes[gan.source]
        return float(min(gan.config.size, size.max()) ** 2 * size.min() / size.max())

    def steps(gan: SourceGan) -> Iterator[None]:
        nonlocal reported
        news = {}  # A GAN that was stored is no progress, which would excuse a worker's deaths.
        try:
            for stage_ended in train_gan(gan, context, device):
                news = {"part": gan.identity}
                if stage_ended or time.monotonic() > reported + ALIVE_SECONDS:
                    report(news if stage_ended else {})
                    reported = time.monotonic()
                yield
            report(news)
        except Busy:
            held.append(gan)
            report({})

    # Dealing the largest out first evens the workers' loads.
    left = sorted(trial.gans, key=cost, reverse=True)[context.rank :: context.workers]
    with torch_device(context) as device:
        while left:
            held: list[SourceGan] = []
            side_by_side(map(steps, left), (trial.at_once or PER_GPU) if context.gpu else 1, device)
            left = held


def train_gan(task: SourceGan, context: Context, device: torch.device) -> Iterator[bool]:
    """Yields after each iteration, and True after a stage. May raise `Busy`."""
    store = TrialStore(context.storage, task.identity)
    with store.held(), context.storage.folder(store.name()) as folder:
        files, result, clock = TrialFiles(folder), Result.read(folder), time.perf_counter()
        model = Model(task, context, device, folder)
        gan = model.gan
        if result.diverged or (task.is_done(result) and gan.trained == task.config.stages):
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
                    yield False
                # The losses first: rows without their stage are dropped above, never lost.
                publish()
                with atomic(files.weights) as path:
                    save_file(gan.state(), path, FORMAT | {"config": task.config.model_dump_json()})
                publish(files.weights)
                if gan.trained < task.config.stages:
                    yield True
        except Diverged as error:
            result.diverged = str(error)
            publish()
            return
        _score(task, model, context, result)
        classes = context.dataset.classes
        sheets.save(sheets.stages(gan, model.channels), files.figures / "stages.jpg")
        raw = sheets.raw_samples(gan, model.channels, model.small_source(), classes)
        sheets.save(raw, files.figures / SHEET)
        publish(*files.figures.iterdir())


def _score(task: SourceGan, model: Model, context: Context, result: Result) -> None:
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
