"""The arguments of `synthesize`, checked before anything heavy is imported."""

import argparse
import re
from pathlib import Path

from nets.errors import InputError
from orchestrator.datasets.options import FRACTION_KEYS
from orchestrator.study.layers import Layer, assignments, resolve
from orchestrator.study.schema import NAME, NAME_RULE
from orchestrator.trainers.consingan.options import MAX_IMAGES, RECORD
from orchestrator.trainers.consingan.settings import GanSettings

TAKEN = ("data.", "gan.", "synthetic.", "resources.threads", "resources.trials_per_gpu")
SWEEP_ONLY = ("synthetic.images", "synthetic.kind", "synthetic.path", "data.folds", *FRACTION_KEYS)


def read_request(args: argparse.Namespace) -> tuple[str, GanSettings]:
    """The study's name, and its settings."""
    given = assignments(GanSettings, args.set, data=args.data)
    for key in given.keys:
        if not key.startswith(TAKEN) or key in SWEEP_ONLY:
            raise InputError(f"--set {key}: this key belongs to sweeps. Remove it.")
    sources = dict(map(_source_key, args.sources))
    if len(sources) < len(args.sources) or sources.keys() & given.keys.keys():
        raise InputError("--sources: give at most one count and one list file.")
    suffix = "-demo" if given.keys.get("data.path") is None else "-quick" if args.quick else ""
    quick = Layer(GanSettings, "the quick settings", GanSettings.quick({}) if suffix else {})
    settings = resolve(GanSettings, [quick, given, Layer(GanSettings, "--sources", sources)])
    if settings.synthetic.labels == "mask":
        for key in filter(lambda key: key.startswith("synthetic.labeller."), given.keys):
            raise InputError(f"--set {key}: synthetic.labels=mask has no labeller. Remove it.")
    if not 1 <= args.samples <= MAX_IMAGES:
        raise InputError(f"--samples {args.samples}: choose from 1 to {MAX_IMAGES:,}.")
    if args.seed < 0:
        raise InputError(f"--seed {args.seed}: give 0 or more.")
    if not re.fullmatch(NAME, args.name):
        raise InputError(f"--name {args.name}: {NAME_RULE}.")
    _check_folder(args.out, settings.data.path, args.workspace.root)
    return args.name + suffix, settings


def _source_key(text: str) -> tuple[str, int | str]:
    is_count = re.fullmatch(r"-?\d+", text)
    return ("synthetic.sources", int(text)) if is_count else ("synthetic.source_list", text)


def _check_folder(out: Path, dataset: str | None, workspace: Path) -> None:
    if dataset and out.is_relative_to(dataset):
        raise InputError(f"--out {out}: is inside the dataset. Choose a folder outside it.")
    if workspace.is_relative_to(out):
        raise InputError(f"--out {out}: holds the workspace. Choose a folder of its own.")
    if (out.is_file() or any(out.glob("[!.]*"))) and not (out / RECORD).exists():
        raise InputError(
            f"--out {out}: exists, and `synthesize` did not write it. Choose a new folder."
        )
