"""A copy of the study's file and the user's code, from which someone else can run it again."""

import os
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nets.usercode.search import Search
from orchestrator.confidential import is_confidential, masked, masked_file
from orchestrator.runner.bundle import CARRIED, Bundle, import_paths
from orchestrator.runner.preparation import Preparation
from orchestrator.study.plan import Plan
from orchestrator.study.record import Rerun
from orchestrator.trainers.sharing import data_among
from orchestrator.words import texts_in

WEIGHTS = ("model.weights", "synthetic.inception")
MOST_LISTED = 5
"""Files that are left out of one folder. More are given as the folder."""
DATA, SECRET, ELSEWHERE = "data or weights", "may hold a secret", "read from where it is"


def keep_copy(prepared: Preparation, target: Path) -> Rerun:
    """Fill the folder `target` anew, before anything trains or can be edited."""
    plan, trainer, checked = prepared.plan, prepared.trainer, prepared.grid + prepared.extremes
    sources = {n: p for each in checked for n, p in trainer.sources(each.record.levels).items()}
    carried = tuple(key for key in CARRIED if key not in WEIGHTS)
    bundle = Bundle(plan.file, *plan.given, sources=sources, carried=carried, data=_data(plan))
    lacks = dict.fromkeys(sorted(data_among(sources)), DATA)
    paths = sources | bundle.sent | _readers(plan)
    contents = {name: path.read_bytes() for name, path in paths.items() if name not in lacks}
    contents |= trainer.snapshots(checked)
    lacks |= {name: SECRET for name in contents if is_confidential(name, contents[name])}
    contents = {name: content for name, content in contents.items() if name not in lacks}
    outside = dict.fromkeys(_outside(plan, bundle, {*contents, *lacks}), ELSEWHERE)
    lacks = outside | _by_folder(lacks)

    own = {plan.path.name: bundle.text}
    if bundle.text != plan.source:
        own[f"{plan.path.stem}.original{plan.path.suffix}"] = plan.source
    for name, content in own.items():
        contents[name] = masked_file(content)
        if contents[name] != content:
            lacks[f"the values shown as *** in {plan.path.name}"] = SECRET

    shutil.rmtree(target, ignore_errors=True)
    places = {name: os.path.normpath(Path(bundle.folder, name)) for name in contents}
    for name, place in places.items():
        (path := target / place).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[name])
        if name in paths and os.access(paths[name], os.X_OK):
            path.chmod(0o755)
    command = _command(plan, bundle)
    return Rerun(command=command, folder=bundle.folder, files=sorted(places.values()), lacks=lacks)


def _data(plan: Plan) -> str:
    """The dataset goes on the command line, where another path is easily put in its place."""
    return "" if plan.datasets else plan.base.data.path or ""


def _readers(plan: Plan) -> dict[str, Path]:
    """The modules that read the user's own dataset formats."""
    named = import_paths(plan.base.data.model_dump(mode="json"), plan.space.datasets)
    return Search(Path.cwd()).modules(named)


def _command(plan: Plan, bundle: Bundle) -> str:
    given, name = plan.overrides, plan.path.name
    words = [f"./{name}" if name.startswith("-") else name]
    words += ["--data", _data(plan)] if _data(plan) else []
    for each in bundle.sets:
        words += [] if each.startswith("data.path=") else ["--set", masked(each)]
    for option in ("seeds", "max_seeds", "hours", "trials", "name"):
        if (value := getattr(given, option)) is not None:
            words += [f"--{option.replace('_', '-')}", str(value)]
    return f"python -m orchestrator.sweep {shlex.join(words + ['--quick'] * given.quick)}"


def _outside(plan: Plan, bundle: Bundle, known: set[str]) -> Iterator[str]:
    """The paths that the study names and that are not in the copy, such as its dataset."""
    for text in dict.fromkeys([_data(plan), *texts_in(bundle.keys)]):
        name, path = os.path.normpath(text), plan.path.parent / os.path.expanduser(text)  # noqa: PTH111
        held = any(each == name or each.startswith(f"{name}/") for each in known)
        is_path = "/" in name and name != "/" and os.path.exists(path)  # noqa: PTH110 - any text
        if is_path and not held and (text == _data(plan) or str(path.resolve()) != _data(plan)):
            yield text


def _by_folder(lacks: dict[str, str]) -> dict[str, str]:
    """Many files below one top folder are given as that folder."""
    tops = {name: (name.partition("/")[0], why) for name, why in lacks.items()}
    counts = Counter(tops.values())
    return {
        f"{counts[top, why]:,} files in {top}/" if counts[top, why] > MOST_LISTED else name: why
        for name, (top, why) in tops.items()
    }
