"""The driver's side of GAN training: starting workers, replacing lost ones, and telling MLflow."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace

from rich.console import Console

from nets.errors import InputError
from orchestrator.datasets.parts import Dataset
from orchestrator.datasets.store import open_samples
from orchestrator.engine.jobs import Context, Job, covers
from orchestrator.engine.outcomes import Setback
from orchestrator.execution.cluster import Cluster
from orchestrator.runner.preparation import code_version
from orchestrator.runner.watchdog import only_run_of
from orchestrator.storage.backend import Storage
from orchestrator.storage.files import TrialFiles
from orchestrator.storage.trials import TrialStore
from orchestrator.study.record import Study, Trial, Variant
from orchestrator.study.resources import Resources
from orchestrator.synthesis.workers import PER_GPU, Task, on_workers, work_through
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.consingan.generators import GanTask
from orchestrator.trainers.consingan.metrics import METRICS
from orchestrator.trainers.consingan.options import GAN_METRIC
from orchestrator.trainers.detector.recipes import Draw, labeller_data
from orchestrator.words import duration, plural
from orchestrator.workspace import Workspace

RETRIES = 3
"""Starts in a row that may fail without finishing a stage."""
WORKER_BYTES = 3 << 29
POLLING_SHARE = 0.02
TELLING_SECONDS = 120


@contextmanager
def open_workshop(
    name: str,
    command: str,
    cluster: Cluster,
    workspace: Workspace,
    storage: Storage,
    dataset: Dataset,
    resources: Resources,
    console: Console,
) -> Iterator["Workshop"]:
    """Its GANs are the runs of the MLflow experiment `name`."""
    question = "One ConSinGAN for each source image. A metric's step is the iteration."
    study = gan_study(name, question, command, cluster, dataset)
    context = Context(dataset, workspace.datasets, storage, bool(cluster.gpus), 1, 1)
    with tracked(study, workspace) as tracker:
        yield Workshop(cluster, workspace, context, resources, study, tracker, console)


@contextmanager
def tracked(study: Study, workspace: Workspace) -> Iterator[Tracker]:
    stored = workspace.study_file(study.name).exists() and Study.load(workspace, study.name)
    if stored and stored.metric != GAN_METRIC:
        raise InputError(f"'{study.name}' is a study of detectors. Choose another --name.")
    with only_run_of(study.name, workspace), Tracker(workspace, study) as tracker:
        try:
            study.save(workspace)
            yield tracker
        finally:
            study.stop(workspace)


def gan_study(name: str, question: str, command: str, cluster: Cluster, dataset: Dataset) -> Study:
    return Study(
        name=name,
        question=question,
        command=command,
        trainer="consingan",
        metrics=METRICS,
        metric=GAN_METRIC,
        margin=None,
        seeds=1,
        baseline="",
        factors={},
        variants=[],
        trials=[],
        dataset=dataset.source,
        dataset_digest=dataset.digest,
        validation_digest=dataset.val.digest,
        hardware=cluster.describe(),
        code_version=code_version(),
    )


class Workshop:
    """`study` gains a trial for each source's GAN, which `tracker` sends to MLflow."""

    def __init__(
        self,
        cluster: Cluster,
        workspace: Workspace,
        context: Context,
        resources: Resources,
        study: Study,
        tracker: Tracker,
        console: Console,
    ) -> None:
        self.cluster, self.workspace, self.resources = cluster, workspace, resources
        self.study, self.tracker, self.console = study, tracker, console
        self.context = context
        self.trials: dict[str, Trial] = {}
        """By identity."""

    def _pending(self, task: Task, *, running: bool = False) -> bool:
        """Also brings a GAN's trial up to date."""
        storage = self.context.storage
        if isinstance(task, Draw):
            return not task.stored(storage)
        files = TrialFiles.of(self.workspace, task.identity)
        store = TrialStore(storage, task.identity)
        result = store.fetch(files.folder)
        whole = bool(result.diverged) or storage.exists(store.name(files.weights.name))
        if isinstance(task, Job):
            return not (whole and covers(result, task, labeller_data(self.context.dataset)))
        trial, done = self._trial(task), whole and task.done(result)
        trial.history, trial.seconds, trial.device = result.history, result.seconds, result.device
        trial.metrics, trial.error = task.metrics(result), result.diverged
        trial.diverged, trial.reused = bool(result.diverged), trial.reused and done
        trial.status = "running" if running and result.history else "pending"
        if done:
            trial.status = "failed" if result.diverged else "finished"
        self.tracker.update(trial)
        return not done

    def _trial(self, task: GanTask) -> Trial:
        if task.identity not in self.trials:
            source = self.context.dataset.train.truth.names[task.source]
            name = f"{source} {task.identity[:6]}"
            settings = {f"gan.{key}": value for key, value in task.config.model_dump().items()}
            settings["synthetic.sifid_layer"] = task.sifid_layer or "unavailable"
            self.study.variants.append(
                Variant(
                    name=name,
                    levels={"source": source},
                    settings=settings,
                    initialisation="from scratch",
                    cost={},
                )
            )
            trial = Trial(identity=task.identity, variant=name, seed=task.seed, reused=True)
            self.trials[task.identity] = trial
            self.study.trials.append(trial)
        return self.trials[task.identity]

    def look(self, tasks: Sequence[Task]) -> list[Task]:
        """Enter the tasks in the record, and return those that have work left."""
        distinct = {task.identity: task for task in tasks}.values()
        return [task for task in distinct if self._pending(task)]

    def run(self, tasks: Sequence[Task]) -> None:
        """Do what is left of the tasks. They must not depend on each other."""
        failures, stages, crowded = 0, -1, False
        while left := sorted(self.look(tasks), key=self._cost, reverse=True):
            done = sum(len(trial.history) for trial in self.trials.values()) - len(left)
            failures, stages = failures if done == stages else 0, done
            try:
                self._attempt(left, crowded)
                self.look(left)
                return
            except Setback as setback:
                crowded = setback.kind == "displaced"
                failures += not crowded
                if setback.kind == "disk":
                    raise
                if failures >= RETRIES:
                    reason = setback.message.strip().splitlines()[-1]
                    raise InputError(
                        f"Making generated images failed {RETRIES} times: {reason} Finished "
                        "stages are kept, so the same command continues."
                    ) from None
                self.console.print(
                    "Another program holds devices. Going on with those that come free."
                    if crowded
                    else "A GAN worker stopped. Going on from the finished stages."
                )

    def _cost(self, task: Task) -> float:
        """Only its order matters: dealing the largest out first evens the workers' loads."""
        if not isinstance(task, GanTask):
            return 0
        size = self.context.dataset.train.truth.sizes[task.source]
        area = min(task.config.size, size.max()) ** 2 * size.min() / size.max()
        return float(area * task.config.iterations * task.config.stages * task.config.filters**2)

    def _attempt(self, tasks: list[Task], crowded: bool) -> None:
        cluster, context = self.cluster, self.context
        if not cluster.address and len(tasks) == 1 and isinstance(tasks[0], Draw):
            # Starting workers would take longer than drawing.
            work_through(tasks, replace(context, threads=self.resources.threads or 1))
            return
        for task in tasks:
            if isinstance(task, Job):  # Built here, with every core.
                size = task.config.train.image_size
                open_samples(context.dataset, context.dataset.train, size, context.cache)
        cluster.start()
        context = self._sized(len(tasks))
        if crowded:
            context = replace(context, workers=max(min(context.workers, _free(context)), 1))
        gans = [task for task in tasks if isinstance(task, GanTask)]
        if gans:
            workers = plural(context.workers, "Ray Train worker")
            self.console.print(f"Training {plural(len(gans), 'ConSinGAN')} on {workers}.")
        with self._watching(gans), cluster.log.open("a") as log, redirect_stdout(log):
            on_workers(tasks, context, self.resources.trials_per_gpu or PER_GPU)

    def _sized(self, tasks: int) -> Context:
        """As many workers as the nodes that are up now can hold."""
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        kind = "GPU" if self.context.gpu else "CPU"
        if not (nodes := [node for node in nodes if node.get(kind)]):
            raise InputError(f"No node with a {kind} is left. Start one, and run this again.")
        cores = int(min(node.get("CPU", 1) for node in nodes))
        if self.context.gpu:
            room = sum(int(min(node["GPU"], node.get("CPU", 0))) for node in nodes)
            return replace(self.context, workers=max(min(room, tasks), 1), threads=1)
        fitting = max(min(node.memory for node in self.cluster.nodes) // WORKER_BYTES, 1)
        each = min(-(-tasks // len(nodes)), fitting)
        threads = min(self.resources.threads or max(cores // each, 1), cores)
        room = sum(min(int(node["CPU"]) // threads, each) for node in nodes)
        return replace(self.context, workers=min(room, tasks), threads=threads)

    @contextmanager
    def _watching(self, gans: list[GanTask]) -> Iterator[None]:
        """Workers report through the storage, since Ray Train's reports keep them in step."""
        stop, began = threading.Event(), time.monotonic()

        def watch() -> None:
            waiting, pause, stopped = list(gans), 1.0, False
            told, total = began, sum(task.config.stages for task in gans)
            while waiting and not stopped:
                stopped, started = stop.wait(pause), time.monotonic()
                for task in [each for each in waiting if not self._pending(each, running=True)]:
                    waiting.remove(task)
                    self._announce(task, len(gans) - len(waiting), len(gans), started - began)
                if waiting and started > told + TELLING_SECONDS:
                    histories = [self.trials[task.identity].history for task in gans]
                    done = sum(int(rows[-1]["stage"]) for rows in histories if rows)
                    told, spent = started, duration(started - began)
                    self.console.print(f"  {done} of {total} stages after {spent}")
                pause = max((time.monotonic() - started) / POLLING_SHARE, 1)

        thread = threading.Thread(target=watch, name="gan-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _announce(self, task: GanTask, done: int, total: int, seconds: float) -> None:
        trial = self.trials[task.identity]
        scores = ", ".join(f"{name} {value:.3g}" for name, value in trial.metrics.items())
        source = self.context.dataset.train.truth.names[task.source]
        line = f"GAN {done} of {total} after {duration(seconds)}: {source}, {trial.error or scores}"
        self.console.print(line, soft_wrap=True)


def _free(context: Context) -> int:
    """Workers that the cluster has room for beside its other work."""
    import ray

    free = ray.available_resources()
    cores = int(free.get("CPU", 0)) // context.threads
    return min(cores, int(free.get("GPU", 0))) if context.gpu else cores
