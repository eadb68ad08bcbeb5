"""From a variant's settings to a model that is known to build in the user's Ultralytics."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from nets.errors import InputError
from orchestrator.datasets.parts import Dataset
from orchestrator.study.identity import digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Study
from orchestrator.trainers.contract import Alone, Context, Hardware, Needs
from orchestrator.trainers.detector.metrics import METRICS, check_metric
from orchestrator.trainers.latency import Timed, add_latencies
from orchestrator.trainers.programs.code.snapshot import VERSION, Snapshot
from orchestrator.trainers.programs.program import Program
from orchestrator.trainers.programs.trainer import ProgramConfiguration, ProgramTrainer
from orchestrator.trainers.ultralytics import arguments
from orchestrator.trainers.ultralytics.client import PROGRAM
from orchestrator.trainers.ultralytics.installation import Installation
from orchestrator.trainers.ultralytics.settings import FILES, UltralyticsSettings
from orchestrator.trainers.ultralytics.start import Starts, own_files
from orchestrator.trainers.ultralytics.stored import Card, save_package
from orchestrator.trainers.ultralytics.task import UltralyticsTask
from orchestrator.words import listing
from orchestrator.workspace import Workspace

REVISION = "ultralytics 1"
"""Part of every trial's identity. Change it when `program` trains differently."""
_UNUSED_FOLDERS = ("assets", "cfg/datasets", "cfg/models", "cfg/trackers")
"""Of a fork. Of its model files, each trial's identity holds only its own."""


@dataclass(frozen=True, kw_only=True)
class UltralyticsConfiguration(ProgramConfiguration):
    template: UltralyticsTask
    installation: Installation
    question: dict[str, Any]
    """The settings, as the program's requests take them."""
    facts: dict[str, Any]
    """What the program's `describe` answered."""

    def needs(self) -> Needs:
        from nets.training.memory import step_bytes

        cost, batch = self.record.cost, self.template.card.arguments["batch"]
        values = batch * self.facts["activations"]
        return Needs(step_bytes(int(cost["parameters"]), 4 * values), batch * cost["gflops"])


Configurations = Sequence[Any]
"""Of `UltralyticsConfiguration`."""


class UltralyticsTrainer(ProgramTrainer):
    package = staticmethod(save_package)

    def __init__(
        self, plan: Plan, dataset: Dataset, hardware: Hardware, workspace: Workspace
    ) -> None:
        super().__init__(plan, dataset, hardware, workspace)
        if dataset.train:  # A study that is being sent to a cluster has read none.
            check_metric(plan, dataset)
        self.metrics = METRICS

    def program(self, settings: UltralyticsSettings) -> Program:
        package, folder = self._package(self.python(settings)), self.project.folder
        is_beside = package.is_relative_to(folder)
        return Program(
            arguments=("{python}", "{runner}", "--train", "{inputs}", "{out}"),
            # Naming its folder makes the files that it reads count, and not only its modules.
            settings={"package": os.path.relpath(package, folder)} if is_beside else {},
            runner=PROGRAM.parent,
            environment={"TMPDIR": "{scratch}"},
            imports=("ultralytics",),
            audited=("ultralytics",),
            ignored=[package / name for name in _UNUSED_FOLDERS],
            folders=[folder / "ultralytics"],
            guess=False,
        )

    def _package(self, python: str) -> Path:
        """As a script in the study's folder would import it, or else from a clone there."""
        folder = self.project.folder
        installed = self.project.interpreter(python).places("ultralytics")
        for place in (folder / "ultralytics", *installed, folder / "ultralytics/ultralytics"):
            if (place / "__init__.py").is_file():
                return place
        raise InputError(
            f"trainer.python: {python} has no Ultralytics. Name the interpreter that has it, or "
            "put your fork's folder 'ultralytics' beside the study file."
        )

    def configuration(self, name: str, levels: Levels, settings: Any) -> UltralyticsConfiguration:
        given = arguments.settable({k: v for k, v in settings.given.items() if k not in FILES})
        base = super().configuration(name, levels, settings)
        dataset, gpu = self.dataset, self.hardware.gpu
        installation, starts = self._installation(base)
        start = starts.of(*map(settings.given.get, FILES))
        chosen = arguments.checked(given, installation.about, gpu=gpu, rt_detr=start.is_rt_detr)
        if chosen["batch"] > len(dataset.train):
            raise InputError(
                f"batch: {chosen['batch']} would be lowered to the {len(dataset.train)} training "
                "images. Give at most that."
            )
        weights = start.weights
        question = {
            "definition": start.definition,
            "weights": weights and str(weights.path),
            "arguments": chosen,
            "classes": dataset.classes,
        }
        content = weights.digest if weights else ""
        facts = installation.recall(
            "describe", content, settings=question, images=len(dataset.train)
        )
        if settings.data.duplicates != "keep":
            start.refuse_leaks(dataset, facts["loaded"])
        card = Card(
            python=installation.python,
            version=installation.about["version"],
            classes=dataset.classes,
            arguments=chosen,
        )
        code = _code(base.snapshot, card.version)
        # The manifest is what the plan lists, and what names an edit. The key names no model file.
        listed = replace(base.snapshot, manifest=code | start.manifest)
        epochs, cost = chosen["epochs"], facts["cost"]
        task = replace(
            base.template,
            launch=replace(base.template.launch, snapshot=listed),
            epochs=epochs,
            until=epochs,
            epoch_cost=3 * cost["gflops"] * len(dataset.train) / 1e6,
        )
        values = {k: float(v) if type(v) is int else v for k, v in chosen.items()}
        mixed = gpu and chosen.get("amp", True)
        trained = [start.definition, content, values, mixed, dataset.digest]
        resolved = {key: chosen[key] for key in ("epochs", "batch", "imgsz")}
        resolved |= {"version": card.version, "optimizer": facts["optimizer"], "lr0": facts["lr"]}
        described = {"cost": cost, "initialisation": start.in_words(facts["loaded"])}
        return UltralyticsConfiguration(
            record=base.record.model_copy(update=described | {"resolved": resolved}),
            key=digest([REVISION, code, trained]),
            epochs=epochs,
            warmup_epochs=(installation.about["defaults"] | chosen)["warmup_epochs"],
            settings=settings,
            template=UltralyticsTask(
                **vars(task), definition=start.definition, card=card, weights=weights
            ),
            installation=installation,
            question=question,
            facts=facts,
        )

    def _installation(self, base: ProgramConfiguration) -> tuple[Installation, Starts]:
        def make() -> tuple[Installation, Starts]:
            package = self._package(python)
            installation = Installation(python, package, base.snapshot.code(), self.workspace)
            return installation, Starts(installation, self.project.folder)

        python = base.interpreter
        return self.plan.once((Installation, python, base.snapshot.digest), make)

    def sources(self, levels: Levels) -> dict[str, Path]:
        given = cast(UltralyticsSettings, self.plan.settings(levels)).given
        named = (name for key in FILES if isinstance(name := given.get(key), str))
        found = dict(pair for name in named for pair in own_files(name, self.project.folder))
        with suppress(
            InputError
        ):  # The interpreter and its Ultralytics may be on the cluster alone.
            found |= super().sources(levels)
        return found

    def summary(self, grid: Configurations) -> str:
        first, chosen = grid[0], grid[0].template.card.arguments
        sources = {f"{c.template.card.version} from {c.installation.package}": 0 for c in grid}
        return (
            f"Ultralytics {listing(sources)}. '{first.record.name}' trains for {first.epochs} "
            f"epochs at batch {chosen['batch']} and {chosen['imgsz']} px, with {_optimiser(first)}."
            f"\n{super().summary(grid)}"
        )

    def notes(self, grid: Configurations) -> Iterator[str]:
        yield from super().notes(grid)
        automatic = [each for each in grid if "optimizer" not in each.template.card.arguments]
        if len({each.facts["optimizer"] for each in automatic}) > 1:
            chosen = listing(f"{each.record.name}: {_optimiser(each)}" for each in automatic)
            yield (
                f"Ultralytics chose different optimisers ({chosen}), so the variants differ in "
                "that too. Set optimizer to compare them on one."
            )
        for each in grid:
            weights, classes = each.template.weights, each.facts["loaded"].get("classes", ())
            if weights and not weights.seen and set(classes) == set(self.dataset.classes):
                yield (
                    f"{weights.path.name} has this dataset's classes and does not list its "
                    "training images. If it saw the held-out ones, the scores are inflated."
                )

    def libraries(self, configurations: Configurations) -> dict[str, str]:
        """Of the many that a fork imports, only PyTorch."""
        found = super().libraries(configurations)
        versions = dict.fromkeys(each.template.card.version for each in configurations)
        kept = {name: found[name] for name in ("Python", "torch") if name in found}
        return kept | {"ultralytics": " and ".join(versions)}

    def files(self, configurations: Configurations) -> set[str]:
        return {
            *super().files(configurations),
            *(c.template.launch.python for c in configurations),
        } - {""}

    def start(self, configurations: Configurations, context: Context) -> Sequence[str]:
        if not self.plan.search:  # A search goes on describing variants.
            for each in configurations:
                each.installation.close()
        return super().start(configurations, context)

    def finish(
        self, study: Study, trained: Configurations, context: Context, folder: Path, alone: Alone
    ) -> None:
        variants = []
        for each in trained:
            weights, question = each.template.weights, each.question
            shaping = {name: question["arguments"].get(name) for name in ("imgsz", "nms")}
            model = [question["definition"], len(question["classes"]), weights and weights.digest]
            measure = partial(_latency, each.installation, question, self.hardware)
            variants.append(Timed(each.record, [each.installation.digest, model, shaping], measure))
        add_latencies(variants, study, self.hardware, self.workspace, alone)
        for each in trained:
            each.installation.close()


def _code(snapshot: Snapshot, version: str) -> dict[str, str]:
    """A fork imports many libraries that training never uses, so only its own version counts."""
    others = {library + VERSION for library in snapshot.libraries}
    files = {name: found for name, found in snapshot.manifest.items() if name not in others}
    return files | {"ultralytics" + VERSION: version}


def _optimiser(configuration: UltralyticsConfiguration) -> str:
    return f"{configuration.facts['optimizer']} at a rate of {configuration.facts['lr']:g}"


def _latency(
    installation: Installation, question: dict[str, Any], hardware: Hardware
) -> dict[str, float]:
    from nets.models import cost

    # Starting weights can change the head's width, but only the driver's node has them.
    weights = question["weights"] if Path(question["weights"] or "").is_file() else None
    return installation.ask(
        "latency",
        settings=question | {"weights": weights, "gpu": hardware.gpu},
        precision=hardware.precision,
        passes=[cost.WARM_UP_PASSES, cost.MIN_PASSES, cost.MAX_PASSES, cost.ENOUGH_SECONDS],
    )
