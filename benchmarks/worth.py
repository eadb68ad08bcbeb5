"""How well a quick study's differences from its baseline predict those of a longer one.

Sweep worth.yaml twice, the second time with another --name and ten times the epochs. Then give
the two studies' names. Differences are in points of the standard score, since the longer study
can afford more views.
"""

import numpy as np
from scipy import stats

from benchmarks.measure import show
from orchestrator.analysis.findings import Findings
from orchestrator.cli import command_parser
from orchestrator.study.record import Study

METRIC = "map50_95"


def main() -> None:
    parser = command_parser("benchmarks.worth", __doc__)
    parser.add_argument("studies", nargs=2, metavar="STUDY", help="the quick one, then the long")
    args = parser.parse_args()
    quick, long = (
        {each.name: each for each in Findings(Study.load(args.workspace, name)).standings[1:]}
        for name in args.studies
    )
    points = 100 * np.array([[s[name].difference(METRIC) for s in (quick, long)] for name in quick])
    for name, (early, late) in zip(quick, points.tolist(), strict=True):
        show(name, {"quick": early, "long": late})
    early, late = points.T
    correlation = stats.pearsonr(early, late)
    figures = {
        "same_sign": int(np.count_nonzero(early * late > 0)),
        "pearson": correlation.statistic,
        "pearson_95": list(correlation.confidence_interval()),
        "spearman": stats.spearmanr(early, late).statistic,
        "slope": stats.linregress(early, late).slope,
    }
    show(f"{len(quick)} changes", figures)


if __name__ == "__main__":
    main()
