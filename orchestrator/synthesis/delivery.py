"""`synthesize`, from a dataset to a folder of labelled images."""

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from filelock import FileLock

from nets.errors import InputError
from nets.files import atomic, writable
from orchestrator.execution.placement import place
from orchestrator.reporting.files import write_report
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.runner.recorder import recording
from orchestrator.runner.session import Session
from orchestrator.study.record import optional
from orchestrator.trainers.consingan import inception, sheets
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record, refuse_generated, start
from orchestrator.trainers.consingan.options import MAX_IMAGES, RECORD
from orchestrator.trainers.consingan.settings import GanSettings
from orchestrator.trainers.consingan.trainer import WORKER_BYTES, GanTrainer
from orchestrator.trainers.contract import Needs
from orchestrator.trainers.detector.additions import Additions
from orchestrator.words import listing, plural


def synthesize(
    session: Session, name: str, settings: GanSettings, out: Path, samples: int, seed: int
) -> dict[str, Any]:
    """Add `samples` images from each source to `out`. Returns what `--json` prints."""
    cluster, context, options = session.cluster, session.context, settings.synthetic
    dataset, workspace = context.dataset, context.workspace
    refuse_generated(dataset)
    generators = Additions(dataset, cluster.hardware.precision, workspace).generators(settings)
    sources = len(generators.gans)
    if (wanted := sources * samples) > MAX_IMAGES:
        raise InputError(f"--samples: {wanted:,} images is over the limit of {MAX_IMAGES:,}.")
    _existing(out, dataset.classes)
    session.say(
        f"Data: {dataset.source}; {plural(sources, 'source')} from its "
        f"{len(dataset.train)} training images, {samples} samples each."
    )
    if no_sifid := inception.supply(options.inception, context.storage, workspace, download=True):
        session.say(no_sifid)
    layer = "" if no_sifid else options.sifid_layer
    draw = generators.draw(seed, wanted, samples, layer)
    needs = Needs(WORKER_BYTES, shares=sources)
    placement = place(cluster.nodes, settings.resources, needs, trials=1)
    study, report = session.study(**GanTrainer.parts | {"name": name}), workspace.report(name)
    with recording(study, workspace) as recorder:
        queue = TaskQueue(context, recorder, lambda: recorder, session.console, at_once=1)
        # The GANs are recorded even if the draw is stored.
        for task in (*draw.requires(), draw):
            queue.submit(Request(task))
        session.train([queue], placement)
        if queue.errors:
            raise InputError(f"{queue.errors[0]} Finished stages are kept for the next run.")
        drawn = Record.read(folder := unpacked(draw, context))
        with FileLock(out / ".lock"):
            added = _merge(folder, drawn, out)
        counts = Counter(each.source for each in drawn.images.values())
        rows: list[dict[str, Any]] = []
        for gan in generators.gans:
            trial = recorder.trials[gan.identity]
            trial.metrics["accepted"] = counts[gan.label]
            rows.append({"source": gan.label, **trial.metrics, "error": trial.error})
        outcome = f"Accepted {len(drawn.images)} model-labelled images; {drawn.rejections()}."
        study.notes += [outcome, *filter(None, [no_sifid])]
        drawn.write(report)
        with optional("The sheet of accepted images", study.notes):
            sheets.save_accepted(folder, context, report / "accepted.jpg")
        recorder.tracker.flush()
        recorder.tracker.attach(write_report(study, workspace))

    session.say(outcome)
    if short := [f"{r['source']} ({r['accepted']})" for r in rows if r["accepted"] < samples]:
        session.say(
            f"Fewer than {samples} were accepted from {listing(short)}. More sources, or more "
            "gan.iterations, give more."
        )
    session.say(f"Wrote {plural(added, 'new image')} to {out}.", f"Report: {report}/report.html")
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
    held.write(out)  # First, so that a rerun after an interruption knows the folder as ours.
    start(out, held.classes)
    new = {name: each for name, each in drawn.images.items() if name not in held.images}
    for name in new:
        for file in (f"labels/{name}.txt", f"images/{name}.png"):
            if not (out / file).exists():
                with atomic(out / file) as path:
                    shutil.copyfile(folder / file, path)
    held.images, held.rejected = held.images | new, drawn.rejected
    held.write(out)
    return len(new)
