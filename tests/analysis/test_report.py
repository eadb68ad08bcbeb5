import json

import pytest

from nets.errors import InputError
from orchestrator.analysis.external import read_results
from orchestrator.report import main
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
