import json
import unicodedata

import pyarrow.csv
import pytest

from nets.errors import InputError
from nets.evaluation.names import METRICS
from orchestrator.analysis import compare
from orchestrator.report import main
from orchestrator.reporting.external import read_results
from orchestrator.reporting.summary import summary_json
from orchestrator.workspace import Workspace

CLEAN = "variant,seed,map50_95\nbase,0,0.301\nbase,1,0.352\nnew,0,0.403\nnew,1,0.451\n"


def read(tmp_path, text, **options):
    path = tmp_path / "runs.csv"
    path.write_bytes(text.encode())
    return read_results(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "My runs\n,,\n" + CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("variant", "Variant"),
        CLEAN.replace("map50_95", "metrics/mAP50-95(B)"),
        "variant,seed,mAP@0.5:0.95\nbase,0,30.1\nbase,1,35.2\nnew,0,40.3\nnew,1.0,45.1",
        "variant,seed,mAP50:95 (%)\nbase,0,30.1%\nbase,1,35.2%\nnew,0,40.3%\nnew,1,45.1%",
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text):
    trials = read(tmp_path, text).trials
    assert [(t.variant, t.seed) for t in trials] == [
        ("base", 0),
        ("base", 1),
        ("new", 0),
        ("new", 1),
    ]
    assert [t.metrics["map50_95"] for t in trials] == pytest.approx([0.301, 0.352, 0.403, 0.451])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column 'variant'"),
        ("variant,seed,map50_95\n", "no runs"),
        (CLEAN.replace("map50_95", "map50"), "no column 'map50_95'"),
        (CLEAN.replace("0.352", "high"), "line 3: map50_95 is 'high'"),
        (CLEAN.replace("0.352", "-1"), "line 3: map50_95 is -1"),
        (CLEAN.replace("0.352", "35.2"), "mix fractions and percentages"),
        (CLEAN.replace("0.352", "0,352"), "line 3 has more cells"),
        (CLEAN.replace("base,1", "base,0"), "line 3: variant 'base' has seed 0 twice"),
        (CLEAN + "new,,0.5\n", "line 6: seed is ''"),
        (CLEAN + "Total,2,1.507\n", "line 6: 'Total' looks like a summary"),
        (CLEAN.replace("new,1", "new\0,1"), "line 5: .* control code"),
    ],
)
def test_bad_files_are_refused_with_the_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_report_rebuilds_a_study(make_study, tmp_path, capsys):
    make_study({"base": [0.3, 0.35], "new": [0.4, "running"]}).save(Workspace(tmp_path))
    main(["study", "--workspace", str(tmp_path), "--json"])
    assert json.loads(capsys.readouterr().out)["trials"] == {"finished": 3, "running": 1}
    assert (tmp_path / "reports/study/report.html").is_file()


def test_imported_results_overwrite_neither_a_sweeps_report_nor_themselves(
    make_study, tmp_path, capsys
):
    make_study({"base": [0.3]}, name="results").save(Workspace(tmp_path))
    path = tmp_path / "reports/results-imported/results.csv"
    path.parent.mkdir(parents=True)
    path.write_text(CLEAN)
    main(["--results", str(path), "--baseline", "new", "--workspace", str(tmp_path)])
    assert "The baseline (new) stays the champion" in capsys.readouterr().out
    assert path.read_text() == CLEAN
    assert not (tmp_path / "reports/results").exists()


def runs(metric="map50_95", new=("new",) * 3, status="", scale=1):
    """`new` is 0.1 above `base` on three seeds, give or take a little."""
    rows = [("base", 0, 0.301), ("base", 1, 0.352), ("base", 2, 0.333)]
    rows += zip(new, range(3), (0.403, 0.451, 0.432), strict=True)
    lines = [f"{name},{seed},{scale * score:g},{status}" for name, seed, score in rows]
    return "\n".join([f"variant,seed,{metric},status", *lines])


@pytest.fixture(params=["report", "compare"])
def compared(request, tmp_path):
    """The comparisons of a CSV's text, from `report --results` or from `compare`."""

    def run(text, metric="map50_95", baseline="base", **options):
        if request.param == "report":
            study = read(tmp_path, text, metric=metric, baseline=baseline, **options)
            return summary_json(study)["comparisons"]
        table = pyarrow.csv.read_csv(pyarrow.BufferReader(text.encode()))
        return compare(table, baseline, metric, **options).to_pylist()

    return run


@pytest.mark.parametrize(
    "status",
    ["completed", "Done", "success", "FINISHED", " ok ", "TERMINATED", "TrialState.COMPLETE", ""],
)
def test_every_word_for_finished_keeps_its_rows(compared, status):
    (row,) = compared(runs(status=status))
    assert (row["pairs"], row["verdict"], row["difference"]) == (3, "better", pytest.approx(0.1))


@pytest.mark.parametrize("heading", ["status", "State"])
@pytest.mark.parametrize(("status", "lost"), [("ERROR", True), ("Killed", True), ("queued", False)])
def test_other_statuses_leave_their_score_out(compared, heading, status, lost):
    (row,) = compared(runs().replace("status", heading) + status)
    assert (row["pairs"], row["survivors"]) == (2, lost)


@pytest.mark.parametrize("status", ["stopped", "0", "fertig"])
def test_an_unknown_status_is_refused_by_name(compared, status):
    with pytest.raises(InputError, match=f"(line 7|row 5): the status '{status}' is not known"):
        compared(runs() + status)


LOWER = "sifid FID val/box_loss top1_error error_rate latency_ms fid_score seconds_per_epoch error"


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [(name, "worse") for name in LOWER.split()]
    + [(name, "better") for name in (*METRICS, "score", "val_acc", "fps", "class/loss/f1")],
)
def test_a_metrics_name_gives_its_direction(compared, metric, verdict):
    (row,) = compared(runs(metric), metric)
    assert (row["verdict"], row["difference"]) == (verdict, pytest.approx(0.1))


@pytest.mark.parametrize(
    "metric", ["quality", "neg_loss", "1-error", "map_drop", "loss_iou", "anomaly_score"]
)
def test_a_direction_is_asked_for_where_the_name_does_not_tell(compared, metric):
    with pytest.raises(InputError, match="does not tell whether higher or lower is better"):
        compared(runs(metric), metric)
    verdicts = [compared(runs(metric), metric, better=way)[0] for way in ("higher", "lower")]
    assert [row["verdict"] for row in verdicts] == ["better", "worse"]


def test_a_lower_is_better_report_keeps_its_unit_and_crowns_the_lowest(tmp_path, capsys):
    (path := tmp_path / "runs.csv").write_text(runs("FID", scale=1000))
    options = ["--metric", "fid", "--baseline", "new", "--margin", "2"]
    main(["--results", str(path), *options, "--workspace", str(tmp_path)])
    said = " ".join(capsys.readouterr().out.split())
    assert "base is better than the baseline (new). base scores 328.7 fid, which is -100" in said
    assert "Lower fid is better" in said and "percent" not in said and "points" not in said
    assert "-100.0" in (tmp_path / "reports/runs/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "other",
    [
        "CAFÉ NET",
        "Café net",
        unicodedata.normalize("NFD", "café net"),
        "café  net",
        "café net\u200b",
    ],
)
def test_spellings_of_one_name_are_one_variant(compared, other):
    (row,) = compared(runs(new=(other, "café net", "café net")), baseline="BASE")
    assert (row["variant"], row["pairs"]) == ("café net", 3)


@pytest.mark.parametrize(
    "new",
    [
        ("new", "new", "new."),
        ("café", "café", "cafe"),
        ("neck-76", "neck-76", "neck_76"),
        ("neck-76", "neck-76", "neck76"),
        ("my net", "my net", "MyNet"),
        ("BASE",) * 3,
        ("base.",) * 3,
    ],
)
def test_names_that_may_be_one_are_refused_with_both_rows(compared, new):
    with pytest.raises(InputError, match=rf"(line|row)s \d and \d: the variants .* '{new[2]}'"):
        compared(runs(new=new))


@pytest.mark.parametrize(
    "names", ["a+b a-b", "lr0.1 lr01", "lr1e-3 lr1e3", "p1-2 p12", "v5 v5*", "net net+", "か が"]
)
def test_different_names_stay_different(compared, names):
    base, new = names.split()
    (row,) = compared(runs(new=(new,) * 3).replace("base", base), baseline=base)
    assert (row["variant"], row["pairs"]) == (new, 3)
