"""The order of a study's work: the search if it has one, the comparison, then rounds of seeds."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.analysis.seeds import next_round
from orchestrator.engine.jobs import Context, Job, covers
from orchestrator.runner.progress import Progress
from orchestrator.runner.recorder import Ledger
from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.trials import TrialStore
from orchestrator.study.identity import trial_identity
from orchestrator.study.record import Stage, Trial
from orchestrator.trainers.detector.variants import Configuration

COMPILE_PFLOP = 50
"""Training arithmetic above which compiling saves more time than it takes."""


@dataclass(frozen=True)
class Order:
    """A request to bring a trial to an epoch. `then` is called unless the trial crashes."""

    configuration: Configuration
    seed: int
    stage: Stage = "compare"
    until: int | None = None
    measure_latency: bool = False
    then: Callable[[Trial, Result], None] | None = None


class Campaign:
    """Feeds jobs to Tune, and settles at once those whose results are already stored."""

    def __init__(self, ledger: Ledger, context: Context, progress: Progress) -> None:
        self.ledger, self.context, self.progress = ledger, context, progress
        self._waiting: deque[Job] = deque()
        self._orders: dict[str, Order] = {}
        self._steps: Iterator[bool] = iter(())
        self.crashes_in_a_row = 0
        self.compared: list[Configuration] = []

    def follow(self, steps: Iterator[bool]) -> None:
        """`steps` is advanced whenever there is room for work, and yields False to wait."""
        self._steps = steps

    def drained(self) -> Iterator[bool]:
        """Steps that wait until every order so far is settled."""
        while self._orders:
            yield False

    def compare(self, configurations: list[Configuration]) -> Iterator[bool]:
        """Seed by seed, so that a sweep stopped early still has whole pairs."""
        self.compared = configurations
        named = {configuration.record.name: configuration for configuration in configurations}
        study = self.ledger.study
        wanted = [(name, seed) for seed in range(study.seeds) for name in named]
        while wanted:
            for name, seed in wanted:
                self.submit(Order(named[name], seed))
            yield from self.drained()
            wanted = next_round(study)

    def enter(self, order: Order) -> tuple[Trial, Result]:
        """Put the order's trial in the record, with whatever is stored of it."""
        identity = trial_identity(order.configuration.digest, order.seed)
        trial = self.ledger.enter(identity, order.configuration.record, order.seed, order.stage)
        folder = TrialFiles.of(self.ledger.workspace, identity).folder
        result = Result.read(folder)
        if not covers(result, job := self._job(identity, order), self.context.dataset):
            result = TrialStore(self.context.storage, identity).fetch(folder)
        if job.code and result.scores and not (files := TrialFiles(folder)).code.exists():
            job.code.save(files.code)
        self.ledger.absorb(trial, result, job)
        return trial, result

    def submit(self, order: Order, *, first: bool = False) -> None:
        trial, result = self.enter(order)
        job = self._job(trial.identity, order)
        if covers(result, job, self.context.dataset):
            self._settle(order, trial, result)
            return
        self._supply(job, order.configuration.weights)
        trial.reused = bool(result.scores)
        trial.training = result.training if result.history else uuid.uuid4().hex
        job = replace(job, start=len(result.history), training=trial.training)
        self._orders[job.identity] = order
        (self._waiting.appendleft if first else self._waiting.append)(job)
        self.progress.expect(job, trial, order.configuration.record.cost["gflops"])

    def _supply(self, job: Job, weights: Path | None) -> None:
        """Put in the storage what the job starts from: weights, or work done with another one."""
        storage, store = self.context.storage, TrialStore(self.context.storage, job.identity)
        if weights and job.weights and not storage.exists(job.weights):
            storage.put(weights, job.weights)
        folder = TrialFiles.of(self.ledger.workspace, job.identity).folder
        if (folder / RESULT).exists() and not storage.exists(store.name(RESULT)):
            files = sorted(folder.rglob("[!.]*.*"), key=lambda path: path.name == RESULT)
            store.publish(folder, *files)

    def _job(self, identity: str, order: Order) -> Job:
        configuration, context = order.configuration, self.context
        settings, weights = configuration.settings, configuration.weights
        compiled = settings.resources.compile
        work = configuration.training_pflop(len(context.dataset.train.truth.names))
        if compiled == "auto":
            repays = context.gpu and work > COMPILE_PFLOP * context.workers
            compiled = repays and not (settings.train.deterministic or configuration.spec.code)
        stored = f"weights/{configuration.weights_digest}/start"
        return Job(
            identity=identity,
            config=settings.detector(),
            seed=order.seed,
            until=order.until or settings.train.epochs,
            weights=f"{stored}{weights.suffix}" if weights else None,
            code=configuration.spec.code,
            compiled=compiled,
            must_compile=settings.resources.compile is True,
            measure_latency=order.measure_latency,
            addition=configuration.addition,
            imagenet=configuration.identity().imagenet,
            scoring_rules=configuration.identity().scoring_rules,
            pflop=work / settings.train.epochs,
        )

    def _settle(self, order: Order, trial: Trial, result: Result) -> None:
        storage = self.context.storage
        if (result.diverged or result.scores) and storage.local(""):
            # A worker that was killed in its last moment has left them.
            TrialStore(storage, trial.identity).drop_checkpoints()
        if result.diverged:
            self.ledger.mark(trial, "failed", result.diverged)
        elif not order.then:
            self.ledger.mark(trial, "finished")
        if order.then:
            order.then(trial, result)

    def next_job(self) -> Job | None:
        while not self._waiting:
            if not next(self._steps, False) and not self._waiting:
                return None
        return self._waiting.popleft()

    def started(self, job: Job) -> None:
        self.ledger.mark(self.ledger.trials[job.identity], "running")
        self.progress.started(job)

    def advanced(self, job: Job, epochs: float, rows: list[dict[str, float]]) -> None:
        trial = self.ledger.trials[job.identity]
        # A resumed trial starts from its checkpoint, which may be before the last row seen.
        trial.history = [*trial.history[: int(epochs) - len(rows)], *rows]
        if rows:
            self.ledger.mark(trial, "running")
        self.progress.advanced(job, epochs)

    def postponed(self, job: Job, error: str) -> None:
        trial = self.ledger.trials[job.identity]
        self.ledger.mark(trial, "pending")
        self.tell(f"it will be tried on another device, after: {self._log(trial, error)}", job)

    def tell(self, news: str, job: Job | None = None) -> None:
        self.progress.tell(news, self.ledger.trials[job.identity] if job else None)

    def ended(self, job: Job, error: str | None) -> None:
        order = self._orders.pop(job.identity)
        trial, result = self.enter(order)
        self.progress.forget(job)
        self.crashes_in_a_row = self.crashes_in_a_row + 1 if error else 0
        if covers(result, job, self.context.dataset):
            self._settle(order, trial, result)
        else:
            self.ledger.mark(trial, "failed", self._log(trial, error or "It left no result."))
        self.progress.announce(trial)

    def _log(self, trial: Trial, error: str) -> str:
        """The error's last line, and where to find the rest."""
        *rest, reason = error.strip().splitlines()
        if not rest:
            return reason
        path = self.ledger.workspace.logs / f"{trial.identity}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(error, encoding="utf-8")
        return f"{reason} (see {path})"
