"""A sweep from its first trial to its report and registered model."""

import json
import socket
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.text import Text

from nets.errors import InputError
from nets.files import disk_full
from orchestrator.analysis.findings import champion
from orchestrator.datasets.sheet import contact_sheet
from orchestrator.datasets.store import open_samples
from orchestrator.engine.jobs import Context, scored_parts, train
from orchestrator.engine.outcomes import Setback
from orchestrator.reporting.files import write_report
from orchestrator.reporting.summary import print_summary
from orchestrator.runner.preparation import Preparation
from orchestrator.runner.progress import Progress
from orchestrator.runner.recorder import Ledger
from orchestrator.runner.trials import Campaign
from orchestrator.runner.watchdog import only_run_of, reserved_space
from orchestrator.storage.backend import Storage
from orchestrator.study.identity import digest
from orchestrator.study.record import Study, optional
from orchestrator.synthesis.supply import describe_samples, train_generators
from orchestrator.tracking.registry import register_champion
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.detector.latency import add_latencies


def conduct(prepared: Preparation, study: Study, storage: Storage, console: Console) -> None:
    try:
        _conduct(prepared, study, storage, console)
    except Exception as error:
        if not (isinstance(error, Setback) or disk_full(error)):
            raise
        where = prepared.workspace.root
        if isinstance(error, Setback):
            where = storage.local("") or where
        raise InputError(
            f"The disk of {getattr(error, 'filename', None) or where} is full. Free some space, "
            "then run the same command to continue from the checkpoints."
        ) from None


def _conduct(prepared: Preparation, study: Study, storage: Storage, console: Console) -> None:
    workspace, placement = prepared.workspace, prepared.placement
    context = Context(
        dataset=prepared.dataset,
        cache=workspace.datasets,
        storage=storage,
        gpu=bool(placement.gpus),
        workers=placement.workers,
        threads=placement.threads,
        scratch=f"tune/{digest([socket.gethostname(), str(workspace.root), study.name])}",
    )
    with (
        only_run_of(study.name, workspace),
        tempfile.TemporaryDirectory() as scratch,
        Tracker(workspace, study) as tracker,
    ):
        inputs = Path(scratch)
        _describe_inputs(prepared, study, inputs)
        ledger = Ledger(study, prepared.dataset, workspace, tracker)
        campaign = Campaign(ledger, context, Progress(console, study, placement.slots))
        try:
            with reserved_space(study.name, workspace):
                _train(prepared, campaign, console)
        finally:
            study.stop(workspace)

        best = champion(study)
        ledger.reveal_test_scores({study.baseline, best.variant} if best else set())
        names = {trial.variant for trial in study.trials if trial.status == "finished"}
        trained = [each for each in campaign.compared if each.record.name in names]
        with optional("The description of the generated images", study.notes):
            describe_samples(trained, study, context, inputs)
        add_latencies(trained, study, prepared.cluster, workspace, quieten=tracker.flush)
        tracker.flush()
        study.save(workspace)
        report = write_report(study, workspace)
        console.print()
        print_summary(study, console)
        if tracker.flush() and best:
            from orchestrator.trainers.detector.package import save_package

            sentence = register_champion(workspace, study, best, save_package)
            console.print(Text(sentence), soft_wrap=True)
        # Only now, since an upload that fails would hold up the registration.
        tracker.attach(report)
        tracker.attach(inputs, "inputs")
        console.print(Text(f"Report: {report / 'report.html'}"), soft_wrap=True)


def _train(prepared: Preparation, campaign: Campaign, console: Console) -> None:
    if search := prepared.plan.search:
        from orchestrator.runner.searching import Exploration

        campaign.follow(Exploration(search, prepared.describer, prepared.grid[0], campaign).steps())
    else:
        campaign.follow(campaign.compare(prepared.grid))
    if (first := campaign.next_job()) is None:
        return
    # Built here, with every core and a progress bar. Other nodes build their own on first use.
    dataset, cache = prepared.dataset, prepared.workspace.datasets
    for part in (dataset.train, *scored_parts(dataset)):
        open_samples(dataset, part, first.config.train.image_size, cache, progress=True)
    train_generators(prepared, campaign.ledger.study, campaign.context, console)
    prepared.cluster.start()
    from orchestrator.engine.tuning import run_jobs

    with campaign.progress.live(), prepared.cluster.log.open("a") as log, redirect_stdout(log):
        run_jobs(campaign, first, campaign.context, prepared.placement, train)


def _describe_inputs(prepared: Preparation, study: Study, folder: Path) -> None:
    """For the parent run. Made before training, since the dataset's files may be moved later."""
    with optional("The copies of the search-space file and the dataset's audit", study.notes):
        (folder / prepared.plan.path.name).write_bytes(prepared.plan.source)
        (folder / "audit.json").write_text(json.dumps(prepared.dataset.audit, indent=1))
    with optional("The contact sheet", study.notes):
        contact_sheet(prepared.dataset, folder / "contact_sheet.jpg")
