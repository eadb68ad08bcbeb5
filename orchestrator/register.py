"""Register a trial of a study as a model version, or move or roll back an alias.

With no choice given, the best variant's median seed is registered. The alias always moves.
"""

import argparse
import re

from nets.errors import InputError, suggest
from orchestrator.cli import command_parser, run
from orchestrator.study.record import Study, Trial
from orchestrator.tracking.content import IDENTITY
from orchestrator.tracking.promotion import Reason
from orchestrator.tracking.registry import CHAMPION, Registry
from orchestrator.tracking.versions import CHOSEN_BY, trial_name
from orchestrator.trainers import trainer_class


def _alias(text: str) -> str:
    if not re.fullmatch(r"(?!latest$|v\d+$)[\w-]{1,200}", text, re.ASCII | re.IGNORECASE):
        raise argparse.ArgumentTypeError(
            f"'{text}' cannot be an alias. Use letters, digits, - and _, "
            "but not 'latest' or a version such as 'v2'"
        )
    return text


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("register", __doc__)
    parser.add_argument("name", metavar="NAME", help="the study, which is also the model's name")
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--variant", help="register this variant's median seed, or its --seed")
    choice("--run", metavar="RUN_ID", help="register this MLflow run")
    choice("--version", type=int, metavar="N", help="move the alias to an existing version")
    choice("--rollback", action="store_true", help="move the alias back to where it was before")
    choice("--list", action="store_true", help="show the versions and change nothing")
    parser.add_argument("--seed", type=int, metavar="N", help="with --variant: the seed to take")
    parser.add_argument("--alias", type=_alias, default=CHAMPION, help="default: %(default)s")
    return parser


def _choose(study: Study, variant: str | None, seed: int | None) -> Trial:
    from orchestrator.analysis.findings import champion

    if variant is None:
        if trial := champion(study):
            return trial
        raise InputError(f"The study '{study.name}' has no finished trial. Run its sweep first.")
    names = [each.name for each in study.variants]
    if variant not in names:
        raise InputError(f"'{study.name}' has no variant '{variant}'. {suggest(variant, names)}")
    finished = [t for t in study.trials if t.variant == variant and t.status == "finished"]
    if seed is None:
        trial = champion(study.model_copy(update={"trials": finished}))
    else:
        own = [each for each in finished if each.seed == seed]
        folds = study.model_copy(update={"trials": own})  # With folds, the median one.
        trial = champion(folds) if len(own) > 1 else next(iter(own), None)
    if trial is None:
        seeds = ", ".join(dict.fromkeys(str(each.seed) for each in finished)) or "none"
        raise InputError(
            f"The variant '{variant}' has no such finished trial. Its finished seeds: {seeds}."
        )
    return trial


def _print_versions(registry: Registry) -> None:
    from rich.console import Console
    from rich.table import Table

    headings = ("Version", "Aliases", "Trial", "By", "Score", "Variant mean", "Validation")
    table = Table(*headings, box=None)
    table.columns[headings.index("Trial")].no_wrap = True
    aliases = registry.aliases()
    for version in registry.versions():
        tags = version.tags
        scored = "score" in tags
        table.add_row(
            str(version.version),
            ", ".join(alias for alias, number in aliases.items() if number == int(version.version)),
            trial_name(version),
            tags.get(CHOSEN_BY, ""),
            f"{float(tags['score']):.4f} {tags['metric']}" if scored else "",
            f"{float(tags['variant_mean']):.4f} (n={tags['variant_seeds']})" if scored else "",
            tags.get("validation_digest", "")[:8],
        )
    Console(markup=False, emoji=False).print(table)


def _refuse_several(study: Study) -> None:
    if study.datasets:
        names = ", ".join(study.datasets.values())
        raise InputError(f"'{study.name}' has a model for each of its datasets. Name one: {names}.")


def _no_model(name: str, trainer: str) -> InputError:
    return InputError(
        f"'{name}' has no model to register: its trainer, {trainer}, makes none that can be served."
    )


def _decision(args: argparse.Namespace, before: int | None) -> str:
    given = {name: getattr(args, name) for name in ("variant", "seed", "run", "version")}
    options = [f"--{name} {value}" for name, value in given.items() if value is not None]
    command = " ".join(["register", args.name, *options, *["--rollback"] * args.rollback])
    taken = f"the alias {args.alias}" + (f" from version {before}" if before else "")
    return f"Chosen by hand ({command}). It took {taken}."


def _reason(args: argparse.Namespace, identity: str) -> Reason:
    """A shared server may hold versions of a study that this workspace does not have."""
    from orchestrator.reporting.digest import reason

    if not args.workspace.study_file(args.name).is_file():
        return Reason()
    return reason(Study.load(args.workspace, args.name), identity)


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.seed is not None and args.variant is None:
        parser.error("--seed needs --variant")

    if args.workspace.study_file(args.name).is_file():
        _refuse_several(Study.load(args.workspace, args.name))
    with Registry.open(args.workspace, args.name) as registry:
        if args.list:
            _print_versions(registry)
            return
        before = registry.aliases().get(args.alias) if registry.exists() else None
        if args.rollback:
            number = registry.roll_back(args.alias)
        elif (number := args.version) is None:
            study = Study.load(args.workspace, args.name)
            if not study.registers:
                raise _no_model(study.name, study.trainer)
            if args.run is None:
                chosen = registry.run_of(_choose(study, args.variant, args.seed))
            else:
                chosen = registry.run(args.run)
            variant = chosen.data.tags.get("variant", "")
            if not (package := trainer_class(kind := study.trainer_of(variant)).package):
                raise _no_model(variant, kind)
            number, _ = registry.add(study, chosen, package)
        registry.move(args.alias, number)
        version = registry.version(number)
        if before != number:
            reason = _reason(args, version.tags.get(IDENTITY, ""))
            registry.explain(number, _decision(args, before), reason, by_hand=True)
    print(f"models:/{args.name}@{args.alias} is version {number}: {trial_name(version)}")


if __name__ == "__main__":
    run(main)
