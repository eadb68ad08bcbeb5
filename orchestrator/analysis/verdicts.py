"""Each variant against the baseline."""

from dataclasses import asdict, dataclass
from math import inf, isfinite
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nets.errors import InputError, suggest
from orchestrator.analysis import intervals
from orchestrator.analysis.grid import Grid

Verdict = Literal["better", "worse", "unclear"]
SMALLEST_DIFFERENCE = 0.005
"""Without a margin, seeds are not counted for differences below half a point."""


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


def compare(table: pa.Table, baseline: str, metric: str, margin: float | None = None) -> pa.Table:
    """Each other variant's difference from `baseline`, with simultaneous 95% intervals.

    `table` has one row per run: `variant`, `seed`, the metric (higher is better) and optionally
    `status`. A null or NaN score counts as a failed run. The result's columns are `Comparison`'s.
    """
    for column in ("variant", "seed", metric):
        if column not in table.column_names:
            raise InputError(
                f"the table has no column '{column}'. {suggest(column, table.column_names)}"
            )
    if table["variant"].null_count or table["seed"].null_count:
        raise InputError("the table has a row without a variant or a seed. Fill it in or drop it.")
    if "stage" in table.column_names:
        table = table.filter([stage != "search" for stage in table["stage"].to_pylist()])
    names, seeds = [str(name) for name in table["variant"].to_pylist()], table["seed"].to_pylist()
    if baseline not in names:
        raise InputError(f"the table has no variant '{baseline}'. {suggest(baseline, set(names))}")
    try:
        scores = table[metric].cast(pa.float64()).to_pylist()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"column '{metric}' must hold numbers: {error}") from None
    statuses = ["finished"] * len(names)
    if "status" in table.column_names:
        statuses = [str(status or "finished").lower() for status in table["status"].to_pylist()]
    runs = zip(names, seeds, statuses, scores, strict=True)
    grid = Grid.of_runs(list(dict.fromkeys([baseline, *names])), runs, sorted(set(seeds)))
    return pa.Table.from_pylist([asdict(row) for row in judge(grid, margin)], SCHEMA)


def verdict(low: float, high: float) -> Verdict:
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def judge(grid: Grid, margin: float | None) -> list[Comparison]:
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
    resolves = np.fmax(np.abs(found.mean), margin or SMALLEST_DIFFERENCE)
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
                verdict=verdict(low, high),
                equivalent=equivalent,
                pairs=pairs,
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
