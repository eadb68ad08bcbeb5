"""The arguments of `synthesize`, checked before anything heavy is imported."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nets.errors import InputError
from orchestrator.study.layers import Layer, assignments, resolve
from orchestrator.study.schema import NAME, NAME_RULE
from orchestrator.trainers.consingan.options import MAX_IMAGES, RECORD
from orchestrator.trainers.consingan.settings import GanSettings

TAKEN = ("data.", "gan.", "synthetic.", "resources.threads", "resources.trials_per_gpu")
SWEEP_ONLY = ("synthetic.images", "synthetic.kind", "synthetic.path")


@dataclass(frozen=True)
class Options:
    settings: GanSettings
    name: str
    out: Path

    @classmethod
    def read(cls, args: argparse.Namespace) -> Self:
        given = assignments(GanSettings, args.set, data=args.data)
        for key in given.keys:
            if not key.startswith(TAKEN) or key in SWEEP_ONLY:
                raise InputError(f"--set {key}: this key belongs to sweeps. Remove it.")
        sources = {
            "synthetic.sources" if number else "synthetic.source_list": int(text)
            if number
            else text
            for text in args.sources
            for number in [re.fullmatch(r"-?\d+", text)]
        }
        if len(sources) < len(args.sources) or sources.keys() & given.keys.keys():
            raise InputError("--sources: give at most one count and one list file.")
        demo = given.keys.get("data.path") is None
        quick = (
            [Layer(GanSettings, "the quick settings", GanSettings.quick({}))]
            if args.quick or demo
            else []
        )
        settings = resolve(
            GanSettings, [*quick, given, Layer(GanSettings, "--sources", sources, Path.cwd())]
        )
        if settings.synthetic.labels == "mask":
            for key in filter(lambda key: key.startswith("synthetic.labeller."), given.keys):
                raise InputError(f"--set {key}: synthetic.labels=mask has no labeller. Remove it.")
        if not 1 <= args.samples <= MAX_IMAGES:
            raise InputError(f"--samples {args.samples}: choose from 1 to {MAX_IMAGES:,}.")
        if not re.fullmatch(NAME, args.name):
            raise InputError(f"--name {args.name}: {NAME_RULE}.")
        out = args.out.expanduser().resolve()
        _check_folder(out, settings.data.path, args.workspace.root)
        return cls(settings, args.name + ("-demo" if demo else "-quick" if quick else ""), out)


def _check_folder(out: Path, dataset: str | None, workspace: Path) -> None:
    if dataset and out.is_relative_to(dataset):
        raise InputError(f"--out {out}: is inside the dataset. Choose a folder outside it.")
    if workspace.is_relative_to(out):
        raise InputError(f"--out {out}: holds the workspace. Choose a folder of its own.")
    if (out.is_file() or any(out.glob("[!.]*"))) and not (out / RECORD).exists():
        raise InputError(
            f"--out {out}: exists, and `synthesize` did not write it. Choose a new folder."
        )
