"""Studies of made-up detections, each variant with a known fault."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from nets.evaluation.detections import Detections
from nets.evaluation.metrics import score
from nets.evaluation.overlaps import areas
from nets.samples import Truth
from orchestrator.analysis.causes import causes
from orchestrator.analysis.evidence import Validation
from orchestrator.analysis.explanation import Explanation, explain
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.resampling import add_replicates
from orchestrator.datasets.parts import Part, Pool
from orchestrator.reporting.result import StudyResult
from orchestrator.reporting.why import Why
from orchestrator.storage.detections import save_detections
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Metric, Trial
from orchestrator.workspace import Workspace

IMAGES, EACH = 60, 6
KINDS = ["classification", "localisation", "both", "duplicate", "background", "missed"]


def labels(fold=0):
    """A row of objects in each image. Fold 1 lacks the last class, and the slice."""
    random, count = np.random.default_rng(fold), IMAGES * EACH
    corners = np.column_stack([np.arange(count) % EACH * 200.0, np.zeros(count)])
    names = [f"{fold}-{number}" for number in range(IMAGES)]
    truth = Truth(
        classes=("cat", "dog/<b>", "bird"),
        names=names,
        sizes=np.full((IMAGES, 2), 1200),
        image=np.arange(count) // EACH,
        boxes=np.hstack([corners, corners + random.choice([20, 50, 110], (count, 1))]),
        labels=random.integers(0, 3 - (fold == 1), count),
        crowd=np.zeros(count, bool),
    )
    slices = {} if fold == 1 else {"night": np.arange(20)}
    return Validation(Part.whole(truth, Pool(names, names)), slices)


def detect(truth, fault, random):
    count, side = len(truth.image), np.sqrt(areas(truth.boxes))[:, None]
    some = random.random(count) < 0.4
    boxes = truth.boxes + side * random.normal(0, 0.06 if fault == "loose" else 0.02, (count, 4))
    boxes += side * (some[:, None] & (fault == "shifted")) * [0.5, 0, 0.5, 0]
    classes = np.where(some & (fault == "confused"), (truth.labels + 1) % 3, truth.labels)
    found = Detections(image=truth.image, boxes=boxes, scores=random.random(count), labels=classes)
    blind = {"blind": side[:, 0] < 32, "dark": (truth.image < 20) & ~some}.get(fault, False)
    ghosts = found[random.random(count) < (0.8 if fault == "haunted" else 0.05)]
    ghosts = replace(ghosts, boxes=ghosts.boxes + 500 * np.array([0, 1, 0, 1]))
    ghosts = replace(ghosts, scores=random.random(len(ghosts)))
    return Detections.joined([found[(random.random(count) < 0.97) & ~np.array(blind)], ghosts])


@pytest.fixture(scope="module")
def planted(make_study, tmp_path_factory):
    def make(faults, seeds=3, folds=0, **fields):
        workspace, random = Workspace(tmp_path_factory.mktemp("why")), np.random.default_rng(0)
        splits = [labels(fold) for fold in range(folds or 1)]
        keys = [split.save(workspace) for split in splits]
        results = {name: [0.0] * seeds for name in faults}
        study = make_study(results, validation_sets=keys, folds=folds, **fields)
        study.trials = []
        for name, seed, fold in np.ndindex(len(faults), seeds, folds or 1):
            part, identity = splits[fold].part, f"{name}-{seed}-{fold}"
            found, files = (
                detect(part.truth, faults[name], random),
                TrialFiles.of(workspace, identity),
            )
            (scores := score(part.truth, found)).matches.save(files.matches)
            save_detections(files.detections, found, part.digest)
            known = {"identity": identity, "variant": faults[name], "metrics": scores.flat()}
            fold = fold if folds else None
            study.trials.append(Trial(**known, seed=seed, fold=fold, status="finished"))
        add_replicates(study, study.trials, workspace)
        return study, workspace

    return make


@pytest.fixture(scope="module")
def faulty(planted):
    return planted(["none", "confused", "shifted", "blind", "haunted", "loose", "dark", "same"], 4)


def why(study, workspace, **changes):
    return Why(Findings(study.model_copy(update=changes, deep=True)), workspace)


def test_each_planted_fault_is_named_and_nothing_else(faulty):
    summary = why(*faulty).as_json()
    assert {row["variant"]: row["kinds"] for row in summary["causes"]} == {
        "confused": ["classification"],
        "shifted": ["localisation"],
        "blind": ["missed"],
        "haunted": ["background"],
        "loose": ["loose"],
        "dark": ["missed"],
    }
    places = {row["variant"]: row["place"] for row in summary["causes"] if row["place"]}
    assert places == {
        "blind": {"group": "size", "name": "small"},
        "dark": {"group": "slice", "name": "night"},
    }
    told = {row["variant"]: row["statement"] for row in summary["causes"]}
    assert "worse mainly through missed small objects" in told["blind"]
    assert "It finds 0% of the small objects" in told["blind"]
    assert summary["cause"].endswith("; the report names 2 more causes.")
    rows = summary["errors"] + summary["breakdowns"]
    assert all(row["low"] <= 0 <= row["high"] for row in rows if row["variant"] == "same")


def test_errors_are_in_points_for_every_variant_and_kind(faulty):
    study, _ = faulty
    rows = {(row["variant"], row["kind"]): row for row in why(*faulty).as_json()["errors"]}
    assert set(rows) == {(variant.name, kind) for variant in study.variants for kind in KINDS}
    missed, usual = rows["blind", "missed"], rows["none", "missed"]
    assert 25 < missed["points"] < 40 and 0 < missed["low"] < missed["difference"] < missed["high"]
    assert missed["difference"] == pytest.approx(missed["points"] - usual["points"])


def test_classes_average_to_the_verdict_on_its_own_seeds(faulty):
    study, workspace = faulty
    trials = [trial for trial in study.trials if (trial.variant, trial.seed) != ("same", 1)]
    found = why(study, workspace, trials=trials, seeds=2, max_seeds=4)
    assert len({each.pairs for each in found.findings.comparisons}) > 1
    for comparison in found.findings.comparisons:
        own = [d for d in found.differences if d.variant == comparison.variant]
        gaps = [each.difference for each in own if each.aspect.group == "class"]
        assert np.mean(gaps) == pytest.approx(comparison.difference)


def test_a_gain_is_worded_as_one_against_another_baseline(faulty):
    study, workspace = faulty
    pair = {
        "variants": [each for each in study.variants if each.name in ("none", "confused")],
        "trials": [each for each in study.trials if each.variant in ("none", "confused")],
    }
    (sentence,) = why(study, workspace, baseline="confused", **pair).sentences
    assert sentence.startswith("none is better mainly through fewer classification errors")


def test_the_cause_opens_the_page_the_terminal_and_the_summary(planted):
    result, output = StudyResult(*planted(["none", "blind"])), io.StringIO()
    result.print_summary(Console(file=output, width=400))
    folder, cause = result.write_report(), " ".join(result.cause)
    page = (folder / "report.html").read_text()
    assert "missed small objects" in cause and cause in output.getvalue()
    assert page.index(cause) < page.index("Kinds of error") and cause in result._repr_html_()
    assert json.loads((folder / "summary.json").read_text())["cause"] == cause
    assert "dog/&lt;b&gt;" in page and "dog/<b>" not in page and not result.record.notes
    for name in ("errors", "breakdown-blind", "precision-recall"):
        assert (folder / "figures" / f"{name}.pdf").is_file()


def test_folds_may_lack_a_class_or_a_slice(planted):
    found = why(*planted(["none", "blind"], seeds=1, folds=4))
    assert "missed small objects" in found.sentences[0] and not found.findings.study.notes
    own = {each.aspect.name: each for each in found.differences if each.variant == "blind"}
    assert np.isfinite([own["bird"].low, own["night"].low]).all()


def test_what_is_left_is_used_when_files_are_gone(planted):
    study, workspace = planted(["none", "blind"])
    paths = [TrialFiles.of(workspace, trial.identity).detections for trial in study.trials]
    paths[0].write_bytes(b"torn")
    damaged = why(study, workspace)
    assert "not readable" in damaged.findings.study.notes[0] and damaged.as_json()["errors"]
    for path in paths:
        path.unlink()
    matched = why(study, workspace)
    assert not matched.as_json()["errors"] and "above all on small objects" in matched.sentences[0]
    bare = why(study, workspace, validation_sets=[])
    assert {each.aspect.group for each in bare.differences} == {"size", "class"}
    assert not bare.sentences and "blind differs clearly in small objects" in bare.remarks()[0]


def test_no_cause_is_named_for_a_metric_that_errors_do_not_explain(faulty):
    assert why(*faulty, metric="class/cat/map50").differences
    assert not why(*faulty, metric="class/cat/map50").causes


@pytest.mark.parametrize(
    ("unit", "better", "shown"), [(1, "higher", True), (100, "higher", False), (1, "lower", False)]
)
def test_a_programs_parts_are_given_in_points_only_if_they_are_accuracies(
    make_study, tmp_path, unit, better, shown
):
    metrics = [Metric(name="score", label="score", better=better, percent=False)]
    results = {"a": [0.8, 0.81, 0.82], "b": [0.9, 0.92, 0.91]}
    study = make_study(results, metric="score", metrics=metrics)
    for trial in study.trials:
        keys = ("score", "class/cat/score", "set/night/score")
        trial.metrics = dict.fromkeys(keys, unit * trial.metrics["map50_95"])
    assert bool(why(study, Workspace(tmp_path)).differences) == shown


def test_equal_variants_seldom_get_a_cause_or_a_clear_difference(planted):
    study, workspace = planted(["none", "a", "b"], seeds=10)
    profiles, random, claims = (
        explain(Findings(study), workspace).profiles,
        np.random.default_rng(1),
        [],
    )
    for _ in range(60):
        drawn = random.choice(study.trials, 9, replace=False)
        trials = [
            trial.model_copy(update={"variant": study.variants[n % 3].name, "seed": n // 3})
            for n, trial in enumerate(drawn)
        ]
        found = Explanation(
            Findings(study.model_copy(update={"trials": trials, "seeds": 3})), profiles
        )
        claims.append((bool(causes(found)), any(each.clear for each in found.differences)))
    assert (np.sum(claims, 0) <= [3, 6]).all()
    assert why(study, workspace).remarks()[0].startswith("Nothing stands out:")
