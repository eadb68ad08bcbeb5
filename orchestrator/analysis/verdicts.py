"""Each variant against the baseline, and against the best."""

from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nets.errors import InputError, suggest
from orchestrator.analysis import intervals
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.measures import direction, has_range
from orchestrator.analysis.sequential import (
    MOST_SEEDS,
    Differences,
    Looks,
    Outcome,
    follow,
    seeds_needed,
)
from orchestrator.analysis.spellings import (
    STATUS_COLUMNS,
    find_variant,
    read_folds,
    read_stage,
    read_status,
    unify,
)
from orchestrator.study.record import Direction

Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Comparison:
    variant: str
    difference: float
    """Variant minus baseline; NaN if either has no score."""
    low: float
    high: float
    """They cover the choice of seeds, and of images or folds. Infinite without an interval."""
    verdict: Verdict
    equivalent: bool
    """The interval lies inside the margin."""
    settled: bool
    """Better, worse or equivalent."""
    dropped: bool
    """Left unsettled, since it cannot gain the margin and another variant is better."""
    pairs: int
    seeds: list[int]
    """Those of the pairs. Every other difference of this variant is taken over them too."""
    survivors: bool
    """Trials of the variant or the baseline ended without a score, which may bias the rest."""
    seeds_needed: int | None
    """For an unsettled comparison, the seeds in all that would probably settle it."""
    needs_images: bool
    """Seeds would probably not settle it, but more validation images or folds could."""
    image_half_width: float | None
    """What endless seeds would leave of the half-width, because of the choice of images."""
    resolves: float | None
    """For an unsettled comparison, the difference or the margin, whichever is larger."""
    pairing_gain: float | None
    """The width of the interval without pairing by seed, over its width with it."""
    look: int
    """The look, from 0, that the interval belongs to."""
    note: str
    judged: bool = True
    """False where the scores are too low for a verdict to mean anything."""

    def withheld(self) -> "Comparison":
        """With its interval, but no verdict and nothing that would settle it."""
        return replace(
            self,
            judged=False,
            verdict="unclear",
            equivalent=False,
            settled=False,
            dropped=False,
            needs_images=False,
            seeds_needed=None,
            resolves=None,
        )


SCHEMA = pa.schema(
    {
        "variant": pa.string(),
        "difference": pa.float64(),
        "low": pa.float64(),
        "high": pa.float64(),
        "verdict": pa.string(),
        "equivalent": pa.bool_(),
        "settled": pa.bool_(),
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

    `table` has one row per run: `variant`, `seed`, the metric and optionally `status` and `fold`.
    A null or NaN score counts as a failed run. `better` is needed where the metric's name does not
    tell whether higher or lower is. The result's columns are those of `SCHEMA`.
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
    rows = [row for row, stage in enumerate(stages) if read_stage(stage) == "compare"]
    given, seeds = _texts(table, "variant"), table["seed"].to_pylist()
    labels, datasets = _texts(table, "fold"), _texts(table, "dataset")
    pairs = {row: (given[row], seeds[row]) for row in rows}
    folds = read_folds(pairs, {row: labels[row] for row in rows}, datasets, "the table")
    repeats = {row: (seeds[row], folds.get(row)) for row in rows}
    names = unify({row: given[row] for row in rows}, repeats, "row")
    states = {row: read_status(statuses[row], f"row {row}") for row in rows}
    baseline = find_variant(baseline, set(names.values()), "the table")
    runs = [
        (names[given[row]], seeds[row], states[row], scores[row], folds.get(row, 0)) for row in rows
    ]
    variants = list(dict.fromkeys([baseline, *names.values()]))
    grid = Grid.of_runs(
        variants, runs, sorted({seeds[row] for row in rows}), better, folds=len(set(folds.values()))
    )
    grid = replace(grid, percent=has_range(metric, grid.first_look), stated_margin=margin)
    return comparisons_table(judge(grid))


def comparisons_table(comparisons: list[Comparison]) -> pa.Table:
    return pa.Table.from_pylist([vars(row) for row in comparisons], SCHEMA)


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


def _against(grid: Grid, control: int) -> Differences:
    """Each other variant minus the one in row `control`."""
    flat = np.delete(grid.flat, control) & grid.flat[control]
    floor = np.where(flat, inf, intervals.rounding_noise(grid.first_look))
    return grid.differences(lambda rows: np.delete(rows, control, 0) - rows[control], floor)


def _complete(grid: Grid, control: int) -> NDArray:
    """For each other variant, its seeds before the first that it or `control` has yet to end."""
    ended = np.delete(grid.ended, control, 0) & grid.ended[control]
    return ended.cumprod(1).sum(1)


def outcome(grid: Grid) -> Outcome:
    """Where the stopping rule leaves each comparison, given the trials that have ended."""
    differences, first = _against(grid, 0), grid.looks[0]
    if not grid.stops:  # The intervals hold at every look, and so at whichever came last.
        seeds = _complete(grid, 0).clip(first, grid.looks[-1])
        every = np.ones(seeds.shape, bool)
        return Outcome(Looks(differences, grid.rule).at(seeds), seeds, ~every, every)
    failed = np.count_nonzero(grid.lost[:, :first], 1) == first
    hopeless = failed[1:] | failed[0]
    if grid.by_fold is None:
        hopeless |= np.isinf(differences.floor)
    found = follow(differences, grid.rule, np.where(hopeless, first, _complete(grid, 0)))
    return found._replace(stopped=found.stopped | hopeless)


def judge(grid: Grid) -> list[Comparison]:
    """The comparisons, each at the look that stopped it or else at its last complete one."""
    if len(grid.variants) < 2:
        return []
    found, seeds, dropped, _ = outcome(grid)
    needed, ended = seeds_needed(found, grid.rule), grid.ended[1:] & grid.ended[0]
    floor = intervals.rounding_noise(grid.first_look)
    comparisons = []
    for index, name in enumerate(grid.variants[1:]):
        used, pairs = slice(seeds[index]), int(found.size[index])
        own, base = grid.scores[index + 1, used], grid.scores[0, used]
        difference, half_width, least = (float(each[index]) for each in found[:3])
        shared = np.isfinite(own - base)
        gain, note = None, ""
        if isfinite(half_width):
            if (np.abs(own - base)[shared] <= 1e-12).all():
                note = "scores equal the baseline's on every seed, so the change may do nothing"
            elif pairs > 1:
                gain = _pairing_gain(own[shared], base[shared], floor)
        elif grid.flat[index + 1] and grid.flat[0]:
            note = "no verdict, since scores do not change with the seed"
        elif not ended[index].any() and min(_count(own), _count(base)) > 1:
            difference = float(np.nanmean(own) - np.nanmean(base))
            half_width = intervals.unpaired_half_width(own, base, grid.alpha / len(seeds), floor)
            note = "no seed is shared with the baseline, so the interval is unpaired"
        elif pairs:
            note = "no verdict, since one seed cannot tell a difference from seed noise"
        else:
            note = "no verdict, since no seed has a score for both it and the baseline"
        low, high = bounds(difference, half_width)
        decision, equivalent = verdict(low, high, grid.better), max(-low, high) < grid.margin
        settled = equivalent or decision != "unclear"
        open_ = isfinite(half_width) and pairs > 1 and not settled
        # Seeds that were run and gave no pair come on top of the pairs that are needed.
        wasted = int(grid.ended[[0, index + 1], used].sum(1).min()) - pairs
        in_all = min(int(needed[index]) + wasted, MOST_SEEDS)
        if isfinite(half_width) and high - low > grid.span:
            # The variant's own score cannot lie outside the metric's range.
            level = float(np.nanmean(base[shared] if pairs else base))
            low, high = max(low, -level), min(high, grid.span - level)
        comparisons.append(
            Comparison(
                variant=name,
                difference=difference,
                low=low,
                high=high,
                verdict=decision,
                equivalent=equivalent,
                settled=settled,
                dropped=bool(dropped[index]),
                pairs=pairs,
                seeds=[grid.seeds[column] for column in np.flatnonzero(shared)],
                survivors=bool((grid.lost[[0, index + 1], used] & ended[index, used]).any()),
                seeds_needed=in_all if open_ and needed[index] else None,
                needs_images=open_ and not needed[index],
                image_half_width=least if isfinite(least) else None,
                resolves=max(abs(difference), grid.margin) if open_ else None,
                pairing_gain=gain,
                look=int(seeds[index]) - grid.looks[0],
                note=note,
            )
        )
    return comparisons


def bounds(middle: float, half_width: float) -> tuple[float, float]:
    return (middle - half_width, middle + half_width) if isfinite(half_width) else (-inf, inf)


def _pairing_gain(own: NDArray, base: NDArray, floor: float) -> float:
    *apart, paired = np.maximum(np.var([own, base, own - base], axis=1, ddof=1), floor**2)
    return float(np.sqrt(sum(apart) / paired))


def _count(scores: NDArray) -> int:
    return int(np.isfinite(scores).sum())


def contenders(grid: Grid, best: str) -> list[str]:
    """The other variants with a score that are not clearly worse than `best`.

    As in Hsu's comparisons with the best, `best` takes the baseline's place. The truly best
    variant is then `best` or one of these in at least 95% of studies.
    """
    if len(grid.variants) < 2:
        return []
    row, rule = grid.variants.index(best), grid.rule
    found = Looks(_against(grid, row), rule).at(_complete(grid, row).clip(rule.first, rule.last))
    behind = np.insert(found.clear & (rule.sign * found.mean < 0), row, True)
    # The baseline's own comparisons already have verdicts, which this must not contradict.
    verdicts = [comparison.verdict for comparison in judge(grid)]
    worse = np.array(verdicts) == "worse"
    if row:
        behind[0] = verdicts[row - 1] == "better"
        behind[1:] |= behind[0] & worse
    else:
        behind[1:] = worse
    return [grid.variants[i] for i in np.flatnonzero(~behind & np.isfinite(grid.scores).any(1))]
