"""Folds, fractions and several datasets, from a study's record to its report."""

import json

import numpy as np
import pytest
from scipy import stats

import orchestrator
from benchmarks.folds import cross_validate, false_verdicts, nearest_mean
from nets.errors import InputError
from orchestrator import register, report
from orchestrator.analysis import compare
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.fractions import curves
from orchestrator.analysis.seeds import next_round
from orchestrator.reporting import wording
from orchestrator.reporting.across import Across
from orchestrator.reporting.external import read_results
from orchestrator.reporting.files import results_table, write_report
from orchestrator.workspace import Workspace

HARDNESS = np.array([0.30, 0.45, 0.50, 0.55, 0.70])


def noise(seed, *shape, spread=0.003):
    return np.random.default_rng(seed).normal(0, spread, shape)


@pytest.fixture
def folded(make_study):
    """From each variant's (seeds, folds) scores."""

    def make(scores, **fields):
        seeds, folds = next(iter(scores.values())).shape
        flat = {name: own.ravel().tolist() for name, own in scores.items()}
        study = make_study(flat, seeds=seeds, folds=folds, **fields)
        for trial in study.trials:
            trial.seed, trial.fold = divmod(trial.seed, folds)
        return study

    return make


def test_one_seed_with_five_folds_has_nadeau_and_bengio_s_interval(folded):
    gains = 0.02 + noise(0, 1, 5)
    (found,) = Findings(folded({"none": HARDNESS[None], "se": HARDNESS + gains})).comparisons
    reach = stats.t.ppf(0.975, 4) * gains.std(ddof=1) * np.sqrt(1 / 5 + 1 / 4)
    assert (found.low, found.high) == pytest.approx(
        gains.mean() + np.array([-reach, reach]), abs=1e-4
    )
    assert found.verdict == "better"


@pytest.mark.parametrize("folds", [2, 3, 5])
def test_adding_seeds_to_a_cross_validation_keeps_false_verdicts_rare(folds):
    random = np.random.default_rng(0)
    scores = cross_validate(nearest_mean, 2, folds, 1500, random)
    for kind in ("small", "large"):
        ours, plain = false_verdicts(scores, (2, 20), kind, random)
        assert ours < 0.05 < plain


def test_a_failed_fold_takes_its_seed_out_of_every_mean(folded):
    study = folded({"none": HARDNESS + noise(0, 3, 5), "se": HARDNESS + noise(1, 3, 5)})
    hardest = next(t for t in study.trials if (t.variant, t.seed, t.fold) == ("se", 1, 0))
    hardest.status, hardest.metrics = "failed", {}
    findings = Findings(study)
    se = findings.standings[1]
    assert se.mean("map50_95") == pytest.approx(0.5, abs=0.003)
    assert (se.comparison.seeds, se.comparison.survivors, se.lost) == ([0, 2], True, 1)
    assert wording.seeds_text(se) == "2/3"
    rows = results_table(study).to_pylist()
    assert [(r["seed"], r["fold"]) for r in rows if r["status"] == "failed"] == [(1, 0)]


def test_a_seed_is_looked_at_only_once_all_of_its_folds_have_ended(folded):
    scores = {name: HARDNESS + noise(i, 2, 5, spread=0.05) for i, name in enumerate("ab")}
    study = folded(scores, max_seeds=9)
    assert next_round(study) == [("a", 2), ("b", 2)]
    study.trials[-1].status = "running"
    assert next_round(study) == [("b", 1)]
    assert Findings(study).standings[1].lost == 0


def test_a_table_with_folds_gives_its_study_s_verdicts(folded, tmp_path):
    study = folded({"none": HARDNESS + noise(0, 2, 5), "se": HARDNESS + 0.01 + noise(1, 2, 5)})
    (own,) = Findings(study).comparisons
    (row,) = compare(results_table(study), "none", "map50_95").to_pylist()
    folder = write_report(study, Workspace(tmp_path))
    (read,) = Findings(read_results(folder / "results.csv")).comparisons
    assert [row["low"], read.low] == pytest.approx([own.low, own.low])


def test_each_level_of_the_other_factors_has_a_curve(make_study, tmp_path):
    sizes = {"all": (1.0, 200, 0.5), "tenth": (0.1, 20, 0.3), "half": (0.5, 100, 0.5)}
    levels = {f"{a}+{s}": {"attention": a, "size": s} for a in ("none", "se") for s in sizes}
    scores = {
        name: (sizes[at["size"]][2] + noise(index, 4)).tolist()
        for index, (name, at) in enumerate(levels.items())
    }
    factors = {"attention": ["none", "se"], "size": list(sizes)}
    study = make_study(scores, levels, factors=factors, fraction_factor="size")
    for variant in study.variants:
        variant.settings["data.fraction"], variant.images, _ = sizes[variant.levels["size"]]
    found = curves(Findings(study))
    assert [curve.name for curve in found] == ["none", "se"]
    for curve in found:
        assert [point.images for point in curve.points] == [20, 100, 200]
        assert [p.gain and p.gain.verdict for p in curve.points] == [None, "better", "unclear"]
        for point, truth in zip(curve.points, (0.3, 0.5, 0.5), strict=True):
            assert truth - 0.02 < point.low < truth < point.high < truth + 0.02
    folder = write_report(study, Workspace(tmp_path))
    assert "on 100 images</title>" in (folder / "report.html").read_text()
    assert len(json.loads((folder / "summary.json").read_text())["fractions"]) == 2

    for variant in study.variants[1::3]:
        variant.settings["data.equal_updates"] = True
    apart = {c.name: [p.images for p in c.points] for c in curves(Findings(study))}
    assert (apart["se, equal updates"], apart["se"]) == ([20, 200], [100, 200])


@pytest.fixture
def several(make_study, tmp_path):
    """From the true gain of `se` on each dataset, and the noise of that gain."""

    def make(**gains):
        workspace = Workspace(tmp_path)
        for index, (name, (gain, spread)) in enumerate(gains.items()):
            base = 0.4 + noise(index, 5)
            scores = {"none": base, "se": base + gain + spread * np.linspace(-1, 1, 5)}
            own = {"name": f"study-{name}", "part_of": "study", "dataset_count": len(gains)}
            study = make_study({k: each.tolist() for k, each in scores.items()}, **own)
            study.trials[0].metrics[f"class/{name}/map50_95"] = 0.1
            study.save(workspace)
        names = {name: f"study-{name}" for name in gains}
        make_study({"none": []}, datasets=names).save(workspace)
        return orchestrator.load("study", tmp_path)

    return make


@pytest.mark.parametrize(
    ("second", "headline", "champion"),
    [
        ((0.03, 0.002), "se is better than the baseline (none) on every dataset.", "se"),
        ((-0.03, 0.002), "The answer depends on the dataset: se is better", None),
        ((0.0001, 0.001), "The answer depends on the dataset: se is better", "se"),
        ((-0.001, 0.05), "on ships, but it is unclear on cells.", None),
    ],
)
def test_the_answer_says_where_it_holds(several, second, headline, champion):
    study = several(ships=(0.03, 0.002), cells=second)
    assert headline in study.summary["answer"]
    assert (study.champion, study.champions["ships"]) == (champion, "se")


def test_two_verdicts_with_overlapping_intervals_are_no_proof_that_datasets_differ(several):
    study = several(ships=(0.004, 0.002), cells=(0.003, 0.004))
    assert study.summary["outcomes"] == {"se": {"better": ["ships"], "equivalent": ["cells"]}}
    assert "on ships, and makes no difference that matters on cells." in study.summary["answer"]


def test_datasets_without_a_score_have_no_answer(several):
    study = several(ships=(0.03, 0.002), cells=(0.03, 0.002))
    empty = {
        name: own.record.model_copy(update={"trials": []}) for name, own in study.datasets.items()
    }
    across = Across({name: Findings(record) for name, record in empty.items()})
    assert across.answer() == ["No answer: no trial has finished with a score."]


def test_intervals_hold_together_over_the_datasets(several):
    (alone,) = several(ships=(0, 0.01)).comparisons["high"].to_pylist()
    shared = several(ships=(0, 0.01), cells=(0, 0.01)).comparisons["high"][0].as_py()
    assert shared / alone == pytest.approx(stats.t.ppf(0.9875, 4) / stats.t.ppf(0.975, 4), 0.02)


def test_several_datasets_have_one_table_and_one_report(several, tmp_path, capsys):
    study = several(ships=(0.03, 0.002), cells=(-0.03, 0.002))
    assert study.results["dataset"].to_pylist() == ["ships"] * 10 + ["cells"] * 10
    assert study.results["class/cells/map50_95"].null_count == 19
    assert study.comparisons["verdict"].to_pylist() == ["better", "worse"]
    assert "Where the answer holds" in study._repr_html_()
    assert 'href="datasets/cells/report.html"' in study.report.read_text()
    assert (study.report.parent / "datasets/cells/report.html").is_file()

    report.main(["study", f"--workspace={tmp_path}", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["outcomes"] == {"se": {"better": ["ships"], "worse": ["cells"]}}
    report.main(["study", f"--workspace={tmp_path}"])
    assert "The best are se on ships, none on cells." in " ".join(capsys.readouterr().out.split())
    with pytest.raises(InputError, match="Name one: study-ships, study-cells"):
        register.main(["study", f"--workspace={tmp_path}"])
    with pytest.raises(InputError, match="several datasets"):
        compare(study.results, "none", "map50_95")
