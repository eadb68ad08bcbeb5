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
from orchestrator.execution.placement import place
from orchestrator.reporting.files import write_report
from orchestrator.runner.preparation import origin, parts_study
from orchestrator.runner.progress import Progress
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.runner.recorder import recording
from orchestrator.runner.training import explaining_a_full_disk, train
from orchestrator.study.record import optional
from orchestrator.synthesis.request import Options
from orchestrator.tracking.server import check_workspace
from orchestrator.trainers.consingan import inception, sheets
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record, read_generated, refuse_generated, start
from orchestrator.trainers.consingan.options import MAX_IMAGES, RECORD
from orchestrator.trainers.consingan.trainer import WORKER_BYTES, GanTrainer
from orchestrator.trainers.contract import Context, Needs
from orchestrator.trainers.detector.additions import Additions
from orchestrator.words import listing, plural

PICTURE = "accepted.jpg"


def synthesize(request: Options, args: argparse.Namespace, console: Console) -> dict[str, Any]:
    settings, workspace, out = request.settings, args.workspace, request.out
    options = settings.synthetic
    check_workspace(workspace)
    with Cluster(args.address, workspace.logs / f"{request.name}-ray.log") as cluster:
        console.print(f"Running on {cluster.describe()}.", soft_wrap=True)
        cluster.check_paths(settings.data.path, workspace.datasets)
        dataset = load_dataset(settings.data, workspace.datasets, progress=True)
        refuse_generated(dataset)
        generators = Additions(dataset, cluster.precision, workspace).generators(settings)
        sources = len(generators.gans)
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
        draw = generators.draw(args.seed, wanted, args.samples, layer)
        context = Context(dataset, workspace, storage, gpu=bool(cluster.gpus))
        assert GanTrainer.parts
        facts = origin(dataset, cluster)
        study = parts_study(GanTrainer.parts, request.name, typed_command("synthesize"), facts)
        with explaining_a_full_disk(context), recording(study, workspace) as recorder:
            placement = place(
                cluster.nodes, settings.resources, Needs(WORKER_BYTES, shares=sources), trials=1
            )
            queue = TaskQueue(context, recorder, lambda: recorder, Progress(console, study, 1))
            # The GANs are recorded even if the draw is stored.
            for task in (*draw.requires(), draw):
                queue.submit(Request(task))
            train(queue, cluster, placement)
            if queue.errors:
                raise InputError(f"{queue.errors[0]} Finished stages are kept for the next run.")
            drawn = Record.read(folder := unpacked(draw, context))
            with FileLock(out / ".lock"):
                added = _merge(folder, drawn, out)
            counts, rows = Counter(each.source for each in drawn.images.values()), []
            for gan in generators.gans:
                trial = recorder.trials[gan.identity]
                trial.metrics["accepted"] = counts[gan.label]
                rows.append({"source": gan.label, **trial.metrics, "error": trial.error})
            outcome = f"Accepted {len(drawn.images)} model-labelled images; {drawn.rejections()}."
            study.notes += [outcome, *filter(None, [no_sifid])]
            report = workspace.report(request.name)
            with atomic(report / RECORD) as path:
                drawn.write(path)
            (report / PICTURE).unlink(missing_ok=True)
            if drawn.images:
                with optional("The sheet of accepted images", study.notes):
                    part = read_generated(folder, dataset, workspace.datasets)[0]
                    sheets.save(sheets.accepted(part), report / PICTURE)
            recorder.tracker.flush()
            recorder.tracker.attach(write_report(study, workspace))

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
    new = {name: each for name, each in drawn.images.items() if name not in held.images}
    for name in new:
        for file in (f"labels/{name}.txt", f"images/{name}.png"):
            if not (out / file).exists():
                with atomic(out / file) as path:
                    shutil.copyfile(folder / file, path)
    held.images, held.rejected = held.images | new, drawn.rejected
    record()
    return len(new)
