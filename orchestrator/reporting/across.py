"""Where a study's answer holds: its variants' verdicts on each dataset, as words and a table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import isfinite
from statistics import fmean

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.verdicts import Comparison
from orchestrator.datasets.parts import grouped
from orchestrator.reporting import tables, wording
from orchestrator.reporting.advice import Advice, advice
from orchestrator.reporting.answer import answer
from orchestrator.reporting.comparisons import difference_label, difference_row
from orchestrator.reporting.exhibits import Intervals, Table
from orchestrator.reporting.tables import Cell
from orchestrator.words import listing

MOST_TOLD = 6
"""Variants that get a sentence."""
OUTCOMES = {
    "better": "better",
    "equivalent": "equivalent",
    "worse": "worse",
    "unclear": "unclear",
    "unjudged": "too weak to compare",
}


class Across:
    """A search finds other finalists on each dataset, so its variants have no rows in common."""

    def __init__(self, findings: Mapping[str, Findings]) -> None:
        self.findings, self.first = findings, next(iter(findings.values()))
        self.searched = any(each.study.search for each in findings.values())
        self._standings = {
            dataset: {standing.name: standing for standing in each.standings}
            for dataset, each in findings.items()
        }
        self.variants = [] if self.searched else [each.name for each in self.first.standings]
        """The baseline first."""

    def outcomes(self, variant: str) -> dict[str, list[str]]:
        """The datasets on which the variant has each of the `OUTCOMES`."""

        def on(dataset: str) -> str:
            standing = self._standings[dataset].get(variant)
            return _outcome(standing.comparison if standing else None)

        found = grouped(self.findings, on)
        return {outcome: found[outcome] for outcome in OUTCOMES if outcome in found}

    def mean_place(self, variant: str) -> float:
        """Among the variants, over the datasets. The best has 0."""
        rankings = ([standing.name for standing in each.ranked] for each in self.findings.values())
        return fmean(names.index(variant) if variant in names else len(names) for names in rankings)

    @property
    def champions(self) -> dict[str, str | None]:
        return {name: each.best.name if each.best else None for name, each in self.findings.items()}

    @property
    def _best(self) -> dict[str, str]:
        """The champions of the datasets on which the models learned enough to be compared."""
        judged = {name for name, each in self.findings.items() if each.too_low is None}
        return {name: best for name, best in self.champions.items() if best and name in judged}

    @property
    def holds(self) -> list[str]:
        """The variants that are better on every dataset."""
        return [name for name in self.variants[1:] if list(self.outcomes(name)) == ["better"]]

    def answer(self) -> list[str]:
        """Sentences, of which the first can stand alone."""
        if not self._best:
            return answer(self.first)  # It says why there is none.
        if len(self.variants) < 2:
            own = (f"On {name}: {answer(f)[0]}" for name, f in self.findings.items())
            return ["Each dataset has its own answer.", *own]
        rivals = sorted(self.variants[1:], key=lambda v: -len(self.outcomes(v).get("better", ())))
        told = [f"{name} is {self._where(name)}." for name in rivals[:MOST_TOLD]]
        names = ", ".join(f"{best} on {name}" for name, best in self._best.items())
        return [self._headline(rivals), *told, f"The best are {names}."]

    def advice(self) -> Advice:
        return advice(*self.findings.values())

    def _headline(self, rivals: list[str]) -> str:
        name = self.variants[0]
        baseline = "the baseline" + ("" if name == "baseline" else f" ({name})")
        if holds := self.holds:
            verb = "is" if len(holds) == 1 else "are"
            return f"{listing(holds)} {verb} better than {baseline} on every dataset."
        if "better" not in (best := self.outcomes(rivals[0])):
            return f"No variant is clearly better than {baseline} on any dataset."
        claim = f"{rivals[0]} is better than {baseline} on {listing(best['better'])}"
        if against := best.get("worse", []) + best.get("equivalent", []):
            if self._differs(rivals[0]):
                return f"The answer depends on the dataset: {claim}, and not on {listing(against)}."
            return f"{claim}, and makes no difference that matters on {listing(against)}."
        if "unclear" not in best:
            return f"{claim}. On {listing(best['unjudged'])}, the models learned too little."
        return f"{claim}, but it is unclear on {listing(best['unclear'])}."

    def _differs(self, variant: str) -> bool:
        """Two verdicts can differ by chance. Two intervals that do not overlap are evidence."""
        found = [c for f in self.findings.values() for c in f.comparisons if c.variant == variant]
        return max(each.low for each in found) > min(each.high for each in found)

    def _where(self, variant: str) -> str:
        outcomes = self.outcomes(variant)
        if len(outcomes) == 1:
            return f"{OUTCOMES[next(iter(outcomes))]} on every dataset"
        return ", and ".join(f"{OUTCOMES[each]} on {listing(outcomes[each])}" for each in outcomes)

    def table(self) -> Table:
        columns = {"Variant": [Cell(variant) for variant in self.variants]}
        for dataset in self.findings:
            cells = {
                variant: _cell(self.findings[dataset], self._standings[dataset].get(variant))
                for variant in self.variants
            }
            if (champion := self._best.get(dataset)) in cells:
                cells[champion] = replace(cells[champion], text=f"★ {cells[champion].text}")
            columns[dataset] = list(cells.values())
        caption = (
            f"The baseline's {self.first.deciding_label}, and each variant's difference from it "
            "with its 95% interval. ★ marks the best variant on each dataset."
        )
        return Table("by-dataset", "", columns, caption)

    def intervals(self) -> Intervals:
        rows = [
            difference_row(
                findings, dataset, found, {"Verdict": tables.verdict_cell(found)}, variant
            )
            for variant in self.variants[1:]
            for dataset, findings in self.findings.items()
            for found in findings.comparisons
            if found.variant == variant
        ]
        scale, margins = self.first.scale, {each.grid.margin for each in self.findings.values()}
        return Intervals(
            "differences",
            "Difference from the baseline",
            difference_label(self.first),
            rows,
            "The 95% intervals are widened for comparing every variant on every dataset.",
            margin=scale.factor * margins.pop() if len(margins) == 1 else 0,
            decimals=max(each.scale.decimals for each in self.findings.values()),
            heading="Dataset",
        )

    def caveats(self) -> Iterator[str]:
        """One that is not every dataset's starts with the names of those that have it."""
        pairs = ((line, name) for name, f in self.findings.items() for line in wording.caveats(f))
        for line, having in grouped(pairs, lambda pair: pair[0]).items():
            names = ", ".join(name for _, name in having)
            yield line if len(having) == len(self.findings) else f"{names}: {line}"


def _outcome(found: Comparison | None) -> str:
    if found is None:
        return "unclear"
    if not found.judged:
        return "unjudged"
    return "equivalent" if found.verdict == "unclear" and found.equivalent else found.verdict


def _cell(findings: Findings, standing: Standing | None) -> Cell:
    scale = findings.scale
    if standing is None or (found := standing.comparison) is None:
        return Cell(scale.text(standing.mean(findings.deciding) if standing else None))
    verdict = tables.verdict_cell(found)
    interval = scale.interval(found.low, found.high) if isfinite(found.low) else ""
    return Cell(f"{scale.text(found.difference, '+')} {verdict.text}", interval, verdict.style)
