"""`synthesize`, from a dataset to a folder of labelled images."""

import argparse
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from filelock import FileLock
from rich.console import Console

from nets.errors import InputError
from nets.files import atomic, writable
from orchestrator.cli import typed_command
from orchestrator.datasets.load import load_dataset
from orchestrator.execution.cluster import Cluster
from orchestrator.reporting.files import write_report
from orchestrator.study.record import optional
from orchestrator.synthesis.request import Request
from orchestrator.synthesis.workshop import open_workshop
from orchestrator.tracking.server import check_workspace
from orchestrator.trainers.behaviour.versions import Versions
from orchestrator.trainers.consingan import inception, sheets
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record, read_generated, refuse_generated, start
from orchestrator.trainers.consingan.options import MAX_IMAGES, RECORD
from orchestrator.trainers.detector.recipes import Cook, Draw
from orchestrator.words import listing, plural

PICTURE = "accepted.jpg"


def synthesize(request: Request, args: argparse.Namespace, console: Console) -> dict[str, Any]:
    settings, workspace, out = request.settings, args.workspace, request.out
    options = settings.synthetic
    check_workspace(workspace)
    with Cluster(args.address, workspace.logs / f"{request.name}-ray.log") as cluster:
        console.print(f"Running on {cluster.describe()}.", soft_wrap=True)
        cluster.check_paths(settings.data.path, workspace.datasets)
        dataset = load_dataset(settings.data, workspace.datasets, progress=True)
        refuse_generated(dataset)
        cook = Cook(dataset, cluster.precision, Versions(workspace))
        sources = len(cook.gans(settings.gan, options, 0))
        if (wanted := sources * args.samples) > MAX_IMAGES:
            raise InputError(f"--samples: {wanted:,} images is over the limit of {MAX_IMAGES:,}.")
        _existing(out, dataset.classes)
        storage = cluster.storage(args.storage, workspace.root)
        console.print(
            f"Data: {dataset.source}; {plural(sources, 'source')} from its "
            f"{len(dataset.train)} training images, {args.samples} samples each.",
            soft_wrap=True,
        )
        if no_sifid := inception.supply(options.inception, storage, workspace, download=True):
            console.print(no_sifid, soft_wrap=True)
        layer = "" if no_sifid else options.sifid_layer
        recipe = cook.recipe(settings.gan, options)
        draw, command = Draw(recipe, args.seed, wanted, args.samples), typed_command("synthesize")
        with open_workshop(
            request.name, command, cluster, workspace, storage, dataset, settings.resources, console
        ) as shop:
            labellers = [recipe.labeller] if recipe.labeller else []
            shop.run([*labellers, *(task.scored_on(layer) for task in recipe.gans)])
            shop.run([draw])
            folder = unpacked(draw, shop.context)
            drawn = Record.read(folder)
            with FileLock(out / ".lock"):
                added = _merge(folder, drawn, out)
            counts = Counter(origin.source for origin in drawn.images.values())
            rows = []
            for task in recipe.gans:
                trial, source = shop.trials[task.identity], dataset.train.truth.names[task.source]
                trial.metrics["accepted"] = counts[source]
                rows.append({"source": source, **trial.metrics, "error": trial.error})
            outcome = f"Accepted {len(drawn.images)} model-labelled images; {drawn.rejections()}."
            shop.study.notes += [outcome, *filter(None, [no_sifid])]
            report = workspace.report(request.name)
            with atomic(report / RECORD) as path:
                drawn.write(path)
            (report / PICTURE).unlink(missing_ok=True)
            if drawn.images:
                with optional("The sheet of accepted images", shop.study.notes):
                    part = read_generated(folder, dataset, workspace.datasets)[0]
                    sheets.save(sheets.accepted(part), report / PICTURE)
            shop.tracker.flush()
            shop.tracker.attach(write_report(shop.study, workspace))

    console.print(outcome, soft_wrap=True)
    if short := [f"{r['source']} ({r['accepted']})" for r in rows if r["accepted"] < args.samples]:
        console.print(
            f"Fewer than {args.samples} were accepted from {listing(short)}. More sources, or more "
            "gan.iterations, give more.",
            soft_wrap=True,
        )
    console.print(f"Wrote {plural(added, 'new image')} to {out}.", soft_wrap=True)
    console.print(f"Report: {report / 'report.html'}", soft_wrap=True)
    return {
        "out": str(out),
        "images": len(drawn.images),
        "added": added,
        "labels": drawn.labels,
        "rejected": drawn.rejected,
        "sifid_layer": layer or None,
        "sources": rows,
    }


def _existing(out: Path, classes: tuple[str, ...]) -> Record:
    if not writable(out):
        raise InputError(f"--out: cannot write to {out}. Choose another folder.")
    held = Record.read(out) if (out / RECORD).exists() else Record(classes=classes)
    if held.classes != classes:
        raise InputError(f"--out {out}: holds images of other classes. Choose a new folder.")
    return held


def _merge(folder: Path, drawn: Record, out: Path) -> int:
    """Add the images that `out` never had. No file of the user's changes. Returns how many."""
    held = _existing(out, drawn.classes)

    def record() -> None:
        with atomic(out / RECORD) as path:
            held.write(path)

    record()  # First, so that a rerun after an interruption knows the folder as ours.
    start(out, held.classes)
    new = {name: origin for name, origin in drawn.images.items() if name not in held.images}
    for name in new:
        for file in (f"labels/{name}.txt", f"images/{name}.png"):
            if not (out / file).exists():
                with atomic(out / file) as path:
                    shutil.copyfile(folder / file, path)
    held.images, held.rejected = held.images | new, drawn.rejected
    record()
    return len(new)
