"""Statuses and names in another trainer's results, as people and tools spell them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from nets.errors import InputError, suggest
from orchestrator.datasets.options import MAX_FOLDS
from orchestrator.study.record import Stage, Status
from orchestrator.words import listing

STATUSES: dict[Status, tuple[str, ...]] = {
    "finished": (
        *("", "finished", "complete", "completed", "done", "ok", "success", "successful"),
        *("succeeded", "terminated", "early stopped"),
    ),
    "failed": (
        *("failed", "fail", "failure", "error", "errored", "crashed", "diverged", "killed"),
        *("aborted", "cancelled", "canceled", "interrupted", "preempted", "timeout", "timed out"),
        *("oom", "out of memory", "node fail"),
    ),
    "pruned": ("pruned",),
    "running": ("running", "in progress", "started"),
    "pending": ("pending", "waiting", "queued", "scheduled", "paused"),
}
"""The words of MLflow, Optuna, Ray Tune, Weights & Biases and Slurm are among them."""
STATUS_COLUMNS = ("status", "state")
_MEANINGS = {word: status for status, words in STATUSES.items() for word in words}
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_STRAY = '.,;:!?"“” '


def read_status(text: str, place: str) -> Status:
    """An unknown word is refused: dropping or keeping its run could each change a verdict."""
    # Optuna's states print as `TrialState.COMPLETE`.
    word = re.sub(r"[\s_-]+", " ", text.strip().casefold().removeprefix("trialstate."))
    if word not in _MEANINGS:
        raise InputError(
            f"{place}: the status '{text}' is not known. Write one of {', '.join(STATUSES)}."
        )
    return _MEANINGS[word]


def read_stage(text: str) -> Stage:
    """Only our own results have stages. Any other word in such a column is another trainer's."""
    stages: dict[str, Stage] = {"search": "search", "spare": "spare"}
    return stages.get(text.strip().lower(), "compare")


def canonical(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or Unicode encoding."""
    visible = " ".join(_INVISIBLE.sub("", name).split())
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", visible).casefold())


def _outline(name: str) -> str:
    """Equal for names that also differ in accents, separators or stray punctuation."""
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", canonical(name)))
    text = re.sub(r"[\s_‐-―−-]+", "-", text.strip(_STRAY))
    return re.sub(r"(?<!\d)-|-(?!\d)", "", text)  # `1-2` is not `12`


def commonest(names: Iterable[str]) -> dict[str, str]:
    """Each spelling with the commonest spelling of the same name."""
    counts = Counter(names)
    chosen = {canonical(name): name for name, _ in reversed(counts.most_common())}
    return {name: chosen[canonical(name)] for name in counts}


def unify(names: Mapping[int, str], runs: Mapping[int, tuple], where: str) -> dict[str, str]:
    """`commonest` for variants' names, refusing those that may or may not be the same.

    `names` and `runs` are by row number, and two rows of one variant must differ in `runs`, each
    of which starts with its seed. `where` comes before the rows' numbers in a message.
    """
    rows: dict[str, list[int]] = defaultdict(list)
    for row, name in names.items():
        rows[canonical(name)].append(row)

    def doubt(first: int, second: int, why: str) -> InputError:
        return InputError(
            f"{where}s {first} and {second}: the variants '{names[first]}' and '{names[second]}' "
            f"{why}. If they are one variant, spell them alike and keep one row for each run. "
            "If not, rename one."
        )

    def differ_in_sign(one: str, other: str) -> bool:
        """As `shift-1` and `shift1` do, if each has the other's runs and so cannot be a slip."""
        minuses = [len(re.findall(r"-\d", name)) for name in (one, other)]
        own, others = ({runs[row] for row in rows[name]} for name in (one, other))
        return minuses[0] != minuses[1] and own == others

    alike: dict[str, list[str]] = defaultdict(list)
    for name, own in rows.items():
        for other in alike[outline := _outline(name)]:
            if not differ_in_sign(name, other):
                raise doubt(rows[other][0], own[0], "differ only in punctuation or accents")
        alike[outline].append(name)
        seen: dict[object, int] = {}
        for row in own:
            if names[first := seen.setdefault(runs[row], row)] != names[row]:
                raise doubt(first, row, "read alike and have the same seed")
            if first != row:
                raise InputError(
                    f"{where} {row}: variant '{names[row]}' has seed {runs[row][0]} twice. "
                    "Keep one row for each run."
                )
    return commonest(names.values())


def read_folds(
    runs: Mapping[int, tuple], folds: Mapping[int, str], datasets: Iterable[str], where: str
) -> dict[int, int]:
    """Each row's fold from 0, if `runs` repeat and the table names several folds. Else empty.

    `runs` are the rows' variants and seeds, and the others are the cells of those columns.
    """
    if len(set(runs.values())) == len(runs):
        return {}
    if len(names := list(dict.fromkeys(datasets))) > 1:
        raise InputError(
            f"{where} has runs on several datasets ({listing(names)}), whose scores cannot be "
            "paired. Keep the rows of one."
        )
    numbers = {name: n for n, name in enumerate(dict.fromkeys(map(canonical, folds.values())))}
    if len(numbers) < 2:
        return {}
    if "" in numbers or len(numbers) > MAX_FOLDS:
        raise InputError(f"{where}: every run needs a fold, and there may be {MAX_FOLDS} of them.")
    return {row: numbers[canonical(fold)] for row, fold in folds.items()}


def find_variant(name: str, variants: Collection[str], where: str) -> str:
    """The one of `variants` that `name` is a spelling of."""
    for variant in variants:
        if canonical(variant) == canonical(name):
            return variant
    raise InputError(f"{where} has no variant '{name}'. {suggest(name, variants)}")
