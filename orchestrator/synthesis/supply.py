"""The step of a detector sweep that trains its GANs, and what the sweep then says of them."""

from collections import Counter
from pathlib import Path

from rich.console import Console

from orchestrator.engine.jobs import Context
from orchestrator.runner.preparation import Preparation
from orchestrator.study.record import Study
from orchestrator.synthesis.workers import Task
from orchestrator.synthesis.workshop import open_workshop
from orchestrator.trainers.consingan import inception, sheets
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record, read_generated
from orchestrator.trainers.detector.recipes import Recipe
from orchestrator.trainers.detector.variants import Configuration


def _recipes(configurations: list[Configuration]) -> list[Recipe]:
    recipes = (each.addition.recipe for each in configurations if each.addition)
    return list({recipe.digest: recipe for recipe in recipes if recipe}.values())


def train_generators(
    prepared: Preparation, study: Study, context: Context, console: Console
) -> None:
    """Over the whole cluster, before any detector. A search's other GANs are left to its trials."""
    if not (possible := _recipes(prepared.extremes)):
        return
    base, workspace, storage = prepared.grid[0].settings, prepared.workspace, context.storage
    # A detector sweep asked for no download, and does not depend on SIFID.
    if missing := inception.supply(base.synthetic.inception, storage, workspace, download=False):
        console.print(missing, soft_wrap=True)
    layer = "" if missing else base.synthetic.sifid_layer
    tasks: list[Task] = [recipe.labeller for recipe in possible if recipe.labeller]
    for recipe in possible if len(possible) == 1 else _recipes(prepared.grid):
        tasks += [task.scored_on(layer) for task in recipe.gans]
    name, cluster, dataset = f"{study.name}-gans", prepared.cluster, prepared.dataset
    with open_workshop(
        name, study.command, cluster, workspace, storage, dataset, base.resources, console
    ) as shop:
        shop.run(tasks)


def describe_samples(
    compared: list[Configuration], study: Study, context: Context, folder: Path
) -> None:
    """Count the rejections in the study's notes, and put a sheet of each set in `folder`."""
    additions = {each.addition.digest: each.addition for each in compared if each.addition}
    for addition in additions.values():
        draws = (addition.draw(seed) for seed in range(study.max_seeds or study.seeds))
        places = [unpacked(d, context) for d in draws if d and d.stored(context.storage)]
        if not (addition.recipe and places):
            continue
        total = Record(classes=context.dataset.classes)
        total.rejected = dict(sum((Counter(Record.read(p).rejected) for p in places), Counter()))
        study.notes.append(
            f"Each seed drew its own {addition.images} model-labelled images from the GANs of "
            f"{len(addition.recipe.gans)} training images. Over all seeds, {total.rejections()}."
        )
        if Record.read(places[0]).images:
            part = read_generated(places[0], context.dataset, context.cache)[0]
            sheets.save(sheets.accepted(part), folder / f"generated-{addition.digest[:6]}.jpg")
