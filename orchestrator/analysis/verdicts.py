"""Each variant against the baseline, and the seeds that could still change a verdict."""

from dataclasses import asdict, dataclass
from math import inf, isfinite
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nets.errors import InputError, suggest
from orchestrator.analysis import intervals
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.measures import Scale, direction
from orchestrator.analysis.spellings import STATUS_COLUMNS, find_variant, read_status, unify
from orchestrator.study.record import Direction, Study

Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Comparison:
    variant: str
    difference: float
    """Variant minus baseline; NaN if either has no score."""
    low: float
    high: float
    """Both ends are infinite where there is no interval."""
    verdict: Verdict
    equivalent: bool
    """The interval lies inside the margin."""
    pairs: int
    seeds: list[int]
    """Those of the pairs. Every other difference of this variant is taken over them too."""
    survivors: bool
    """Trials of the variant or the baseline ended without a score, which may bias the rest."""
    seeds_needed: int | None
    """For an undecided comparison, the seeds in all that would find a true `resolves`."""
    resolves: float | None
    pairing_gain: float | None
    """The width of the interval without pairing by seed, over its width with it."""
    look: int
    """The round, from 0, that the interval belongs to."""
    note: str


SCHEMA = pa.schema(
    {
        "variant": pa.string(),
        "difference": pa.float64(),
        "low": pa.float64(),
        "high": pa.float64(),
        "verdict": pa.string(),
        "equivalent": pa.bool_(),
        "pairs": pa.int64(),
        "survivors": pa.bool_(),
        "seeds_needed": pa.int64(),
        "resolves": pa.float64(),
        "pairing_gain": pa.float64(),
        "note": pa.string(),
    }
)


def compare(
    table: pa.Table,
    baseline: str,
    metric: str,
    margin: float | None = None,
    *,
    better: Direction | None = None,
) -> pa.Table:
    """Each other variant's difference from `baseline`, with simultaneous 95% intervals.

    `table` has one row per run: `variant`, `seed`, the metric and optionally `status`. A null or
    NaN score counts as a failed run. `better` is needed where the metric's name does not tell
    whether higher or lower is. The result's columns are those of `SCHEMA`.
    """
    for column in ("variant", "seed", metric):
        if column not in table.column_names:
            raise InputError(
                f"the table has no column '{column}'. {suggest(column, table.column_names)}"
            )
    if table["variant"].null_count or table["seed"].null_count:
        raise InputError("the table has a row without a variant or a seed. Fill it in or drop it.")
    better = direction(metric, better, 'better="{}"')
    try:
        scores = table[metric].cast(pa.float64()).to_pylist()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"column '{metric}' must hold numbers: {error}") from None
    stages, statuses = _texts(table, "stage"), _texts(table, *STATUS_COLUMNS)
    rows = [row for row, stage in enumerate(stages) if stage.strip().lower() != "search"]
    given, seeds = _texts(table, "variant"), table["seed"].to_pylist()
    names = unify({row: given[row] for row in rows}, {row: (seeds[row],) for row in rows}, "row")
    baseline = find_variant(baseline, set(names.values()), "the table")
    runs = [
        (names[given[row]], seeds[row], read_status(statuses[row], f"row {row}"), scores[row])
        for row in rows
    ]
    variants = list(dict.fromkeys([baseline, *names.values()]))
    grid = Grid.of_runs(variants, runs, sorted({seeds[row] for row in rows}), better)
    return comparisons_table(judge(grid, margin, Scale.of(metric, grid.scores).smallest))


def comparisons_table(comparisons: list[Comparison]) -> pa.Table:
    return pa.Table.from_pylist([asdict(row) for row in comparisons], SCHEMA)


def _texts(table: pa.Table, *names: str) -> list[str]:
    """The first of these columns that the table has, whatever its letter case. Null is ""."""
    columns = {column.strip().lower(): column for column in table.column_names}
    for name in filter(columns.__contains__, names):
        cells = table[name if name in table.column_names else columns[name]].to_pylist()
        return ["" if cell is None or cell != cell else str(cell) for cell in cells]
    return [""] * len(table)


def verdict(low: float, high: float, better: Direction) -> Verdict:
    if not (low > 0 or high < 0):
        return "unclear"
    return "better" if (low > 0) == (better == "higher") else "worse"


def judge(grid: Grid, margin: float | None, smallest: float = Scale.smallest) -> list[Comparison]:
    """The comparisons, each at the look that stopped it or else at its last complete one."""
    baseline, others = grid.scores[0], grid.scores[1:]
    # Only the first look, so that later rounds cannot change what stopped a comparison.
    first_look = grid.scores[:, : grid.looks[0]]
    floor = intervals.rounding_noise(first_look)
    ended = grid.ended[1:] & grid.ended[0]
    complete = np.sum([ended[:, :size].all(1) for size in grid.looks], 0)
    # Scores that ignore the seed are one run repeated, which tells nothing about the noise.
    flat = intervals.student(first_look, intervals.ALPHA).spread < 1e-12
    floors = np.where(flat[1:] & flat[0], inf, floor)
    found, looks = intervals.sequential(others - baseline, grid.looks, margin, floors, complete - 1)
    rates = intervals.error_rates(grid.looks, len(others))
    resolves = np.fmax(np.abs(found.mean), margin or smallest)
    needed = intervals.seeds_needed(found.spread, resolves, rates[-1])

    comparisons = []
    for index, name in enumerate(grid.variants[1:]):
        look, pairs = int(looks[index]), int(found.size[index])
        used = slice(grid.looks[look])
        own, base = others[index, used], baseline[used]
        difference, half_width = float(found.mean[index]), float(found.half_width[index])
        shared = np.isfinite(own - base)
        gain, note = None, ""
        if isfinite(half_width):
            unpaired = intervals.unpaired_half_width(own[shared], base[shared], rates[look], floor)
            if np.allclose(own[shared], base[shared], 0, 1e-12):
                note = "scores equal the baseline's on every seed, so the change may do nothing"
            else:
                gain = unpaired / half_width
        elif np.isinf(floors[index]):
            note = "no verdict, since scores do not change with the seed"
        elif not ended[index].any() and min(_count(own), _count(base)) > 1:
            difference = float(np.nanmean(own) - np.nanmean(base))
            half_width = intervals.unpaired_half_width(own, base, rates[look], floor)
            note = "no seed is shared with the baseline, so the interval is unpaired"
        elif pairs:
            note = "no verdict, since one seed cannot tell a difference from seed noise"
        else:
            note = "no verdict, since no seed has a score for both it and the baseline"
        bounded = isfinite(half_width)
        low, high = (difference - half_width, difference + half_width) if bounded else (-inf, inf)
        equivalent = max(-low, high) < (margin or 0)
        undecided = bounded and pairs > 1 and low <= 0 <= high and not equivalent
        comparisons.append(
            Comparison(
                variant=name,
                difference=difference,
                low=low,
                high=high,
                verdict=verdict(low, high, grid.better),
                equivalent=equivalent,
                pairs=pairs,
                seeds=[grid.seeds[column] for column in np.flatnonzero(shared)],
                survivors=bool((grid.lost[[0, index + 1], used] & ended[index, used]).any()),
                seeds_needed=max(int(needed[index]), pairs + 1) if undecided else None,
                resolves=float(resolves[index]) if undecided else None,
                pairing_gain=gain,
                look=look,
                note=note,
            )
        )
    return comparisons


def _count(scores: NDArray) -> int:
    return int(np.isfinite(scores).sum())


def next_round(study: Study) -> list[tuple[str, int]]:
    """The (variant, seed) pairs to train next, once every trial so far has ended.

    It replays the looks that the report replays, so both rest on the same intervals.
    """
    if study.max_seeds is None or not study.baseline:
        return []
    grid = Grid.of_study(study)
    ended, scored = grid.ended, np.isfinite(grid.scores).any(1)
    wanted = np.zeros_like(ended)
    for row, comparison in enumerate(judge(grid, study.margin), start=1):
        both = [0, row]
        hopeless = (grid.lost[both].any(1) & ~scored[both]).any()
        if comparison.verdict != "unclear" or comparison.equivalent or hopeless:
            continue
        size = next((size for size in grid.looks if not ended[both, :size].all()), 0)
        wanted[both, :size] = True
    return [
        (grid.variants[row], grid.seeds[seed]) for seed, row in np.argwhere((wanted & ~ended).T)
    ]
