"""A study made of another trainer's results, read from a CSV file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from math import isfinite, nan, prod
from pathlib import Path

from nets.errors import InputError, suggest
from orchestrator import __version__
from orchestrator.analysis import spellings
from orchestrator.analysis.measures import checked_margin, direction, is_fraction
from orchestrator.cli import file_errors
from orchestrator.reporting.formats import FORMULA_STARTS
from orchestrator.reporting.tables import COSTS
from orchestrator.study.record import Direction, Study, Trial, Variant
from orchestrator.trainers.detector.metrics import METRICS
from orchestrator.words import listing

MOST_BYTES = 50 * 2**20
MOST_CELLS = 2_000_000
"""Variants times distinct seeds."""
ALIASES = {
    "p": "precision",
    "r": "recall",
    "map_50": "map50",
    "map_50_95": "map50_95",
    "map_0_5": "map50",
    "map_0_5_0_95": "map50_95",
}
SCORES = {metric.name for metric in METRICS}
"""Columns that are read and shown beside the one that is compared."""
NO_VALUE = {"", "-", "–", "na", "n/a", "#n/a", "nan", "null", "none"}
SUMMARY_ROWS = {"total", "totals", "grand total", "sum", "mean", "average"}

Row = dict[str, str]


def read_results(
    path: Path,
    *,
    metric: str = "map50_95",
    better: Direction | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    factors: tuple[str, ...] = (),
    command: str = "",
) -> Study:
    """One row per run, with `variant`, `seed` and the metric.

    Scores such as mAP are fractions or percentages, and other metrics keep their own unit.
    The baseline is the first variant unless named. `factors` are columns of crossed levels.
    """
    metric, factors = _key(metric), tuple(map(_key, factors))
    rows = dict(_rows(path, ["variant", "seed", metric, *factors]))
    better = direction(metric, better, "--better {}")
    if margin is not None:
        checked_margin(margin, metric, percent=is_fraction(metric))
    if not rows:
        raise InputError(f"{path} has a header and no runs. Add one row for each run.")
    runs = Counter(row["variant"].lower() for row in rows.values())
    for line, row in rows.items():
        if row["variant"].lower() in SUMMARY_ROWS and runs[row["variant"].lower()] == 1:
            raise InputError(
                f"{path}, line {line}: '{row['variant']}' looks like a summary of other rows. "
                "Delete the row, or rename the variant."
            )
    names = [key for key in next(iter(rows.values())) if key == metric or _is_score(key)]
    scores = {
        name: {line: _number(path, line, name, row[name]) for line, row in rows.items()}
        for name in names
    }
    scales = {name: _scale(path, name, values) for name, values in scores.items()}
    if not is_fraction(metric):
        _check_one_unit(path, rows, metric)
    columns = rows[min(rows)].keys() - factors
    status = next((name for name in spellings.STATUS_COLUMNS if name in columns), "status")
    trials = {}
    for line, row in rows.items():
        metrics = {name: scores[name][line] / scales[name] for name in names}
        trials[line] = _trial(path, line, row, row.get(status, ""), metrics)
    repeats = {line: (t.variant, t.seed) for line, t in trials.items() if t.stage == "compare"}
    datasets = (row.get("dataset", "") for row in rows.values() if "dataset" in columns)
    labels = {line: rows[line]["fold"] for line in repeats if "fold" in columns}
    folds = spellings.read_folds(repeats, labels, datasets, str(path))
    for line, fold in folds.items():
        trials[line].fold = fold
    chosen = spellings.unify(
        {line: trial.variant for line, trial in trials.items()},
        {line: (trial.seed, trial.stage, trial.fold) for line, trial in trials.items()},
        f"{path}, line",
    )
    level_spellings = {f: spellings.commonest(row[f] for row in rows.values()) for f in factors}

    variants: dict[str, Variant] = {}
    for line, row in rows.items():
        trial = trials[line]
        trial.variant = chosen[trial.variant]
        cost = {
            key: _number(path, line, key, row[key]) for key in COSTS if key in row.keys() - {metric}
        }
        if trial.stage == "compare" and trial.variant not in variants:
            variants[trial.variant] = Variant(
                name=trial.variant,
                levels={factor: level_spellings[factor][row[factor]] for factor in factors},
                settings={},
                initialisation=row.get("initialisation") or "not recorded",
                cost={key: value for key, value in cost.items() if isfinite(value)},
            )
    compared = [trial for trial in trials.values() if trial.stage == "compare"]
    if not compared:
        raise InputError(f"{path} holds only search trials. Retrain the finalists on fresh seeds.")
    baseline = spellings.find_variant(baseline or next(iter(variants)), variants, str(path))
    if len(variants) * len({(t.seed, t.fold) for t in compared}) > MOST_CELLS:
        raise InputError(f"{path} has over {MOST_CELLS:,} variants × seeds. Split the file.")

    notes = [f"The scores were read from {path.name}, so their protocol is that trainer's."]
    if percent := [name for name in names if scales[name] == 100]:
        notes.append(f"Read as percentages: {listing(percent)}.")
    if pairs := [f"'{name}' as '{other}'" for name, other in chosen.items() if name != other]:
        notes.append(f"Read as the same variant: {listing(pairs)}.")
    if searched := len(trials) - len(compared):
        notes.append(f"{searched} search trials were left out.")
    ordered = [variants[baseline], *variants.values()]
    levels = {f: list(dict.fromkeys(str(v.levels[f]) for v in ordered)) for f in factors}
    if factors and prod(map(len, levels.values())) != len(variants):
        notes.append("The factors are not fully crossed, so their effects are not estimated.")
    return Study(
        name=path.stem,
        question="",
        notes=notes,
        command=command,
        metrics=METRICS,
        metric=metric,
        better=better,
        margin=margin,
        seeds=len({trial.seed for trial in compared if trial.variant == baseline}),
        folds=len(set(folds.values())),
        baseline=baseline,
        factors=levels,
        variants=list(variants.values()),
        trials=compared,
        dataset=path.name,
        dataset_digest="",
        validation_digest="",
        code_version=__version__,
    )


def _key(heading: str) -> str:
    """`mAP50-95`, `mAP@0.5:0.95` and `metrics/mAP50-95(B)` all give `map50_95`."""
    name = heading.strip()
    if name.startswith(("class/", "set/")):
        return name
    name = re.sub(r"^metrics/|\(b\)$", "", name.lower())
    name = re.sub(r"[^\w/]+", "_", name).strip("_")
    return ALIASES.get(name, name)


def _is_score(key: str) -> bool:
    return key.rpartition("/")[2] in SCORES and not key.startswith("factor/")


def _rows(path: Path, required: list[str]) -> Iterator[tuple[int, Row]]:
    """Line numbers and cells by column. Title lines above the header and blank rows are skipped."""
    with file_errors("Check the path.", f"cannot read {path}"):
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over {MOST_BYTES >> 20} MB. Keep one row for each run.")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    try:
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            lines = ((reader.line_num, cells) for cells in reader)
            headers = ([_key(cell) for cell in cells] for line, cells in lines if line < 50)
            if header := next((keys for keys in headers if "variant" in keys), None):
                break
        else:
            raise InputError(
                f"{path} has no column 'variant'. Its header needs {', '.join(required)}."
            )
        records = [
            (line, [cell.replace("\xa0", " ").strip() for cell in cells]) for line, cells in lines
        ]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    for name in required:
        if name not in header:
            raise InputError(
                f"{path} has no column '{name}'. {suggest(name, filter(None, header))}"
            )
    for name in header:
        if (name in required or _is_score(name)) and header.count(name) > 1:
            raise InputError(f"{path} has the column '{name}' twice. Keep one.")
    for line, cells in records:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line} has more cells than the header. "
                f"Put quotes around a value that holds '{separator}'."
            )
        if any(cells) and [_key(cell) for cell in cells[:2]] != header[:2]:
            yield line, dict(zip(header, cells + [""] * len(header), strict=False))


def _number(path: Path, line: int, column: str, text: str) -> float:
    if text.lower() in NO_VALUE:
        return nan
    # A score has no thousands, so its comma can only be a decimal one. Others' may be either.
    plain = text
    if is_fraction(column) or not re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", text):
        plain = text.replace(",", ".")
    elif text.count(",") > 1:
        plain = text.replace(",", "")
    try:
        return float(plain.removesuffix("%")) / (100 if plain.endswith("%") else 1)
    except ValueError:
        raise InputError(
            f"{path}, line {line}: {column} is '{text}'. Write a plain number, with a decimal "
            "point and no thousands separator."
        ) from None


def _scale(path: Path, column: str, values: dict[int, float]) -> int:
    """100 for a column of percentages, 1 for fractions and for a metric with its own unit."""
    if not is_fraction(column):
        return 1
    known = {line: value for line, value in values.items() if isfinite(value)}
    for line, value in known.items():
        if not 0 <= value <= 100:
            raise InputError(
                f"{path}, line {line}: {column} is {value:g}. Scores are fractions or "
                "percentages; leave the cell empty for a run without one."
            )
    high = max(known, key=known.__getitem__, default=None)
    if high is None or known[high] <= 1:
        return 1
    # A run that collapsed can score under 1%, but hardly just what the others score as fractions.
    for line, value in known.items():
        if 0.1 <= value <= 1 and known[high] / 2 < 100 * value < 2 * known[high]:
            raise InputError(
                f"{path}: {column} is {value:g} on line {line} and {known[high]:g} on line {high}, "
                "which may mix fractions and percentages. Write all as fractions, or all with '%'."
            )
    return 100


def _check_one_unit(path: Path, rows: dict[int, Row], column: str) -> None:
    cells = {line: row[column] for line, row in rows.items() if row[column].lower() not in NO_VALUE}
    if len(lines := {cell.endswith("%"): line for line, cell in cells.items()}) > 1:
        raise InputError(
            f"{path}: {column} has '%' on line {lines[True]} and none on line {lines[False]}. "
            "Write all in one unit."
        )


def _seconds(row: Row) -> float:
    """A run's time, from which the cost of more seeds is told. 0 unless it is a plain number."""
    text = row.get("seconds", "")
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d*)?", text) else 0


def _trial(path: Path, line: int, row: Row, status: str, metrics: dict[str, float]) -> Trial:
    name = row["variant"]
    if name.startswith("'") and name[1:].startswith(FORMULA_STARTS):
        name = name[1:]
    if not name:
        raise InputError(f"{path}, line {line} has no variant. Name it on every row.")
    if re.search(r"[\x00-\x08\x0e-\x1f\x7f]", name):
        raise InputError(f"{path}, line {line}: variant {name!r} has a control code. Remove it.")
    seed = _number(path, line, "seed", row["seed"])
    if not seed.is_integer() or abs(seed) >= 2**53:
        raise InputError(
            f"{path}, line {line}: seed is '{row['seed']}'. Write a whole number below 2^53, "
            "and delete rows that are not runs."
        )
    return Trial(
        identity=f"line-{line}",
        variant=name,
        seed=int(seed),
        stage=spellings.read_stage(row.get("stage", "")),
        status=spellings.read_status(status, f"{path}, line {line}"),
        error="" if "error" in metrics else row.get("error", ""),
        metrics={name: value for name, value in metrics.items() if isfinite(value)},
        run_id=row.get("run_id", ""),
        seconds=_seconds(row),
    )
