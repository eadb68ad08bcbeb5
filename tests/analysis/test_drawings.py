"""The report draws the models that a stored study holds."""

import subprocess
import sys

from nets.diagram.blocks import Block
from nets.diagram.svg import Gallery
from orchestrator.reporting.files import write_report
from orchestrator.workspace import Workspace


def chain(last, length=24):
    kinds = ["conv"] * (length - 1) + [last]
    return tuple(
        Block(f"b{n}", (f"b{n - 1}",) * (n > 0), kind, 8, 2 ** (n * 5 // length), 8, 100, 0.1)
        for n, kind in enumerate(kinds)
    )


def test_a_stored_study_is_drawn_without_pytorch_and_its_text_stays_text(make_study, tmp_path):
    hostile, workspace = '<b>"&', Workspace(tmp_path)
    study = make_study({"none": [0.3, 0.31], hostile: [0.4, 0.42], "ssd": [0.2, 0.21]})
    study.variants[0].blocks = chain("conv")
    study.variants[1].blocks = (*chain("c")[:-1], chain(hostile)[-1]._replace(attention=hostile))
    study.save(workspace)
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator.report", "study"]
    ran = subprocess.run([*command, "--workspace", tmp_path], capture_output=True, check=True)
    assert b" torch\n" not in ran.stderr
    page = (workspace.report("study") / "report.html").read_text("utf-8")
    assert page.count('<svg class="model') == 2
    assert "replaced: conv → &lt;b&gt;&quot;&amp;" in page and "<b>" not in page
    assert "blocks" not in (workspace.report("study") / "summary.json").read_text("utf-8")


def test_a_study_without_blocks_has_no_drawings(make_study, tmp_path):
    folder = write_report(make_study({"none": [0.3], "se": [0.4]}), Workspace(tmp_path))
    assert "Models</h3>" not in (folder / "report.html").read_text("utf-8")


def test_a_thousand_models_make_a_page_of_bounded_size():
    gallery = Gallery({f"v{n}": chain(f"kind{n}") for n in range(1000)})
    assert len(gallery.drawings) >= 50 and len(gallery.drawings) + gallery.left_out == 1000
    assert sum(len(drawing.svg()) for drawing in gallery.drawings) < 1_500_000
