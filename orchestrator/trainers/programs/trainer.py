"""What the trainers of programs share: from a variant's settings to its snapshot and tasks."""

import json
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from nets.errors import InputError
from nets.evaluation.caps import caps_notes, scoring_rules
from nets.files import write_texts
from orchestrator.datasets.parts import Dataset
from orchestrator.release import ROOT, installed
from orchestrator.study.identity import digest, trial_identity
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Metric, Variant
from orchestrator.trainers.contract import Configuration, Context, Hardware, Needs, Trainer
from orchestrator.trainers.detector.metrics import METRICS
from orchestrator.trainers.detector.task import score_keys, scored_sets
from orchestrator.trainers.programs.code.files import MOST_FILES
from orchestrator.trainers.programs.code.snapshot import VERSION, Snapshot
from orchestrator.trainers.programs.interpreter import find_python
from orchestrator.trainers.programs.launch import Launch
from orchestrator.trainers.programs.predictions import splits
from orchestrator.trainers.programs.program import Program
from orchestrator.trainers.programs.project import Project
from orchestrator.trainers.programs.settings import ProgramSettings
from orchestrator.trainers.programs.task import ProgramTask
from orchestrator.words import listing
from orchestrator.workspace import Workspace

PROGRAM_BYTES = 256 << 20
"""A guess, beyond Python and PyTorch. `resources.threads` lowers the number that run at once."""
MOST_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class ProgramConfiguration(Configuration):
    settings: ProgramSettings
    template: ProgramTask
    """Its task, but for the seed."""
    pauses: bool = False

    @property
    def digest(self) -> str:
        return self.key

    @property
    def program(self) -> Program:
        return self.template.launch.program

    @property
    def snapshot(self) -> Snapshot:
        return self.template.launch.snapshot

    @property
    def interpreter(self) -> str:
        return self.template.launch.python or sys.executable

    def needs(self) -> Needs:
        return Needs(PROGRAM_BYTES)

    def task(self, seed: int, until: int, costs: Sequence[str] = ()) -> ProgramTask:
        return replace(self.template, identity=trial_identity(self.digest, seed), seed=seed)


Configurations = Sequence[ProgramConfiguration]


class ProgramTrainer(Trainer):
    def __init__(
        self, plan: Plan, dataset: Dataset, hardware: Hardware, workspace: Workspace
    ) -> None:
        super().__init__(plan, dataset, hardware, workspace)
        if plan.base.resources.workers not in (1, "auto"):
            raise InputError("resources.workers: a program of your own has one device. Remove it.")
        self.project = plan.once(Project, lambda: Project(plan.path, workspace))
        self._score_keys: dict[str, str] = {}
        if dataset.train:  # It may leave predictions, which are scored as the detector's are.
            shown = {"always": "if scored"}
            self.metrics = [
                m.model_copy(update={"shown": shown.get(m.shown, m.shown)}) for m in METRICS
            ]
            # The evaluator's threshold is no score, so tables leave it out.
            self.metrics.append(Metric(name="confidence", label="confidence", shown="if ranking"))
            rules = {name: scoring_rules(part.truth) for name, part in scored_sets(dataset).items()}
            self._score_keys = score_keys(dataset, rules)

    @abstractmethod
    def program(self, settings: Any) -> Program:
        """What a variant runs. Raises `InputError` if it cannot."""

    def python(self, settings: Any) -> str:
        return find_python(settings.trainer.python, self.project.folder)

    def check(self, configuration: ProgramConfiguration) -> None:
        """Raise `InputError` if its program could not start."""

    def describe(self, name: str, levels: Levels) -> ProgramConfiguration:
        settings = cast(ProgramSettings, self.plan.settings(levels))
        try:
            configuration = self.configuration(name, levels, settings)
            self.check(configuration)
        except InputError as error:
            raise InputError(f"{self.plan.origin}, variant '{name}': {error}") from None
        return configuration

    def configuration(
        self, name: str, levels: Levels, settings: ProgramSettings
    ) -> ProgramConfiguration:
        program, python = self.program(settings), self.python(settings)
        snapshot = self.project.snapshot(program, python, settings.trainer.code)
        if program.runner and program.runner.is_relative_to(ROOT):  # Nodes may have it elsewhere.
            program = replace(program, runner=program.runner.relative_to(ROOT))
        parts = splits(self.dataset) if program.uses("data") else {}
        data = {name: part.digest for name, part in parts.items()}
        given = [program.arguments, program.values, program.settings, program.environment]
        template = ProgramTask(
            identity="",
            epochs=program.epochs,
            until=program.epochs,
            epoch_cost=float(program.epochs > 0),
            launch=Launch(program, snapshot, "" if python == sys.executable else python),
            seed=0,
            metric=self.plan.metric,
            score_keys=self._score_keys,
            scope=self.project.scope(program),
            patience=60 * settings.resources.patience,
            device=self.hardware.device,
        )
        shown = {
            k: v for k, v in settings.effective().items() if v is not None or k in settings.given
        }
        return ProgramConfiguration(
            record=Variant(
                name=name, levels=dict(levels), settings=shown, initialisation="", cost={}
            ),
            key=digest([program.version, given, snapshot.digest, data]),
            epochs=program.epochs,
            settings=settings,
            template=template,
        )

    def sources(self, levels: Levels) -> dict[str, Path]:
        settings, python = cast(ProgramSettings, self.plan.settings(levels)), sys.executable
        with suppress(InputError):  # It may be on the cluster alone.
            python = self.python(settings)
        snapshot = self.project.snapshot(self.program(settings), python, settings.trainer.code)
        return snapshot.portable()

    def summary(self, grid: Configurations) -> str:
        return "\n".join(self.code_lines(grid))

    def code_lines(self, grid: Configurations) -> Iterator[str]:
        """What counts for the identity, what does not, and what has changed since the last run."""
        snapshots = [each.snapshot for each in grid]
        outputs = {each.names[path] for each in snapshots for path in each.outputs}
        counted = {name for each in snapshots for name in each.manifest} - outputs
        versions = sorted(name for name in counted if name.endswith(VERSION))
        libraries = listing((name.removesuffix(VERSION) for name in versions), MOST_LISTED)
        also = f" So does another version of {libraries}." if versions else ""
        yield f"Editing these retrains: {_shortened(counted - set(versions)) or 'no file'}.{also}"
        if outputs:
            yield f"Not counted, since runs write them: {_shortened(outputs)}."
        if large := {str(folder) for each in snapshots for folder in each.too_large}:
            yield f"Not counted, having over {MOST_FILES:,} files: {_shortened(large)}."
        stored = self._stored_manifests(grid)
        before = json.loads(stored.read_bytes())["variants"] if stored.exists() else {}
        edits = {
            edit
            for each in grid
            if each.record.name in before
            for edit in _edits(before[each.record.name], each.snapshot.manifest)
        }
        if edits:
            edited = listing(sorted(edits), MOST_LISTED)
            yield f"Since this study last ran, {edited}. Trials of other code are not reused."

    def _stored_manifests(self, configurations: Configurations) -> Path:
        name = f"code-{self.plan.name}-{configurations[0].record.trainer}.json"
        return self.workspace.fingerprints / name

    def start(self, configurations: Configurations, context: Context) -> Sequence[str]:
        variants = {each.record.name: each.snapshot.manifest for each in configurations}
        path = self._stored_manifests(configurations)
        write_texts({path.name: json.dumps({"format": 1, "variants": variants})}, path.parent)
        return ()

    def search_key(self, checked: Configurations, stored: Callable[[list[Any]], bool]) -> list[Any]:
        plan, digests = self.plan, [each.digest for each in checked]
        return [plan.space.factors, digests, plan.metric, plan.better, self._score_keys]

    def notes(self, grid: Configurations) -> Iterator[str]:
        if self.dataset.train:
            yield from caps_notes(self.dataset.val.truth, "the validation split")

    def libraries(self, configurations: Configurations) -> dict[str, str]:
        found = installed() if any(c.interpreter == sys.executable for c in configurations) else {}
        for each in configurations:
            found |= each.snapshot.libraries
        return found

    def files(self, configurations: Configurations) -> set[str]:
        snapshots = (each.snapshot for each in configurations)
        return {str(path) for s in snapshots for path in s.named - s.copies.keys() - s.sent}


def _shortened(names: set[str]) -> str:
    """Where they are many, a folder's files are given as their number."""
    depth = max((name.count("/") for name in names), default=0) + 1
    while True:
        groups: dict[str, list[str]] = {}
        for name in sorted(names):
            groups.setdefault("/".join(name.split("/")[:depth]), []).append(name)
        if len(groups) <= MOST_LISTED or depth == 1:
            break
        depth -= 1
    shown = (f"{top}/ ({len(own)} files)" if own[1:] else own[0] for top, own in groups.items())
    return listing(shown, 2 * MOST_LISTED)


def _edits(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in before.keys() | now.keys():
        if name not in now:
            yield f"{name} no longer counts"
        elif before.get(name) != now[name]:
            yield f"{name} has changed" if name in before else f"{name} is new"
