"""The project in an environment of its own, which borrows only this one's libraries."""

import csv
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FOLDERS = ("gan", "nets", "orchestrator", "search_spaces")
FILES = ("MANIFEST.in", "README.md", "cluster.yaml", "pyproject.toml", "setup.py")
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
TINY = (
    *("model.width=0.125", "train.image_size=64", "train.epochs=1", "train.precision=fp32"),
    "data.simulated={train: 16, val: 4, test: 0}",
)


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, way):
    """Gives the environment's Python. The source is gone by then."""
    source = folder / "source"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES:
        shutil.copy(ROOT / name, source)
    expected = [
        path.relative_to(source) for name in FOLDERS for path in source.glob(f"{name}/**/*")
    ]
    pip = (sys.executable, "-m", "pip")
    if way == "wheel":
        sdist = "from setuptools.build_meta import build_sdist; build_sdist('..')"
        run(sys.executable, "-c", sdist, cwd=source)
        run(*pip, "wheel", *OFFLINE, *folder.glob("*.tar.gz"), cwd=folder)
        (target,) = folder.glob("*.whl")
    else:
        git = ("git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
        for step in (["init"], ["add", "."], ["commit", "--message=All"]):
            run(*git, *step, cwd=source)
        target = f"git+{source.as_uri()}"
    venv.create(folder / "venv", symlinks=True)
    python, (packages,) = folder / "venv/bin/python", folder.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(*pip, "--python", python, "install", *OFFLINE, "--ignore-installed", target, cwd=folder)
    shutil.rmtree(source)
    shipped = packages / "orchestrator/_shipped"
    assert not [p for p in expected if not ((packages / p).exists() or (shipped / p).exists())]
    return python


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_shipped_spaces_run_by_name_and_the_cluster_file_can_be_had(way, tmp_path):
    python = install(tmp_path, way)
    run(python, "-m", "orchestrator.cluster", "init", cwd=tmp_path)
    mounts = yaml.safe_load((tmp_path / "cluster.yaml").read_text())["file_mounts"].values()
    assert all(Path(path).exists() and path.startswith(str(tmp_path / "venv")) for path in mounts)

    command = [python, "-m", "orchestrator.sweep", "placement", "--address=local", "--seeds=1"]
    command += [f"--set={key}" for key in TINY]
    if way == "git":
        assert json.loads(run(*command, "--dry-run", "--json", cwd=tmp_path))["trials"] == 5
    else:
        run(*command, "--set=resources.threads=1", cwd=tmp_path)
        assert "neck-102" in (tmp_path / "runs/reports/placement-demo/report.html").read_text()


MINE = """
from torch import nn
from torchvision.ops import generalized_box_iou_loss

class Block(nn.Sequential):
    def __init__(self, inputs, outputs, kernel=3):
        conv = nn.Conv2d(inputs, outputs, kernel, padding="same", bias=False)
        super().__init__(conv, nn.BatchNorm2d(outputs), nn.SiLU())

class Shuffle(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(Block(inputs, 4 * outputs, 1), nn.PixelShuffle(2))

def box_loss(predicted, target):
    return generalized_box_iou_loss(predicted, target)
"""
CHANGES = """
name: changes
seeds: 1
factors:
  change:
    none: {}
    own-block: {model.blocks: [{at: neck.p3, kind: "mine:Block"}]}
    own-loss: {loss.box: "mine:box_loss"}
    p2: {model.levels: [p2, p3, p4, p5]}
    no-p5: {model.levels: [p3, p4]}
    own-upsampler: {model.upsample: "mine:Shuffle"}
    weighted: {model.fusion: weighted}
    mish: {model.activation: Mish}
    anchor-free: {model.head: anchor-free}
"""


def test_a_researcher_s_changes_learn_the_demo_from_a_wheel(tmp_path):
    python, project = install(tmp_path, "wheel"), tmp_path / "project"
    project.mkdir()
    (project / "mine.py").write_text(MINE)
    (project / "changes.yaml").write_text(CHANGES)
    run(python, "-m", "orchestrator.sweep", "changes.yaml", "--address=local", cwd=project)
    with (project / "runs/reports/changes-demo/results.csv").open(encoding="utf-8-sig") as file:
        scores = {row["variant"]: float(row["map50"]) for row in csv.DictReader(file)}
    assert len(scores) == 9 and min(scores.values()) >= 0.8, scores
