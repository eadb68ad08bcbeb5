"""remote/install.sh with real Python and pip, on an index of empty stand-ins for PyTorch."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

SCRIPT = Path(__file__).parents[2] / "orchestrator/remote/install.sh"
PYTHON = Path(sys.executable).resolve()
TOOLS = "bash cat cut flock grep mv realpath sed sort tr uname"
RELEASES = {"2.9.1": "0.24.1", "2.10.0": "0.25.0", "2.11.0": "0.26.0", "2.14.1": "0.29.1"}
BACKEND = """
import shutil

def build_editable(folder, config_settings=None, metadata_directory=None):
    return shutil.copy("project-1-py3-none-any.whl", folder).rpartition("/")[2]

build_wheel = build_editable
"""
CANDIDATE = """
import collections, sys
Version = collections.namedtuple("Version", "major minor micro releaselevel serial")
sys.version_info = Version(3, 11, 0, "candidate", 1)
"""


def wheel(folder, name, version, *requires):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += ["Provides-Extra: services", *(f"Requires-Dist: {each}" for each in requires)]
    files = {"METADATA": "\n".join(lines), "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}
    with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(f"{name}-{version}.dist-info/{file}", text)


class Node:
    def __init__(self, home):
        self.home, self.own, self.bin = home, home / ".orchestrator", home / "bin"
        source = self.own / "source"
        source.mkdir(parents=True), self.bin.mkdir()
        for torch, vision in RELEASES.items():
            wheel(home, "torch", torch)
            wheel(home, "torchvision", vision, f"torch=={torch}")
        wheel(source, "project", "1", "torch>=2.9", "torchvision>=0.24")
        (source / "backend.py").write_text(BACKEND)
        (source / "pyproject.toml").write_text(
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        )
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        for compiler in ("gcc", "g++"):
            (self.bin / compiler).symlink_to(shutil.which("true"))
        (self.bin / "python3").symlink_to(PYTHON)

    def skip_making_the_environment(self):
        venv.create(self.own / "venv")
        (self.own / "venv/bin/pip").touch(0o755)

    def install(self, *arguments, code=0):
        variables = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:{os.environ['PATH'].partition(':')[0]}",  # With nvidia-smi.
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.home),
        }
        command = ["bash", SCRIPT, *arguments]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stderr

    @property
    def torch(self):
        (folder,) = self.own.glob("venv/lib/*/site-packages/torch-*.dist-info")
        return folder.stem.removeprefix("torch-")


@pytest.fixture
def node(tmp_path, nvidia_smi):
    return Node(tmp_path / "home")


@pytest.mark.slow
def test_the_head_takes_the_newest_build_that_its_gpus_can_run(node, nvidia_smi):
    for driver, capability, more, torch in [
        ("580.65.06", "8.9", [], "2.14.1"),
        ("550.54.15", "8.9", [], "2.10.0"),
        ("580.65.06", "12.0", ["torch==2.11.0"], "2.11.0"),
        ("580.65.06", "7.0", [], "2.10.0"),
    ]:
        nvidia_smi(driver, capability)
        node.install("head", *more)
        assert node.torch == torch and f"torch=={torch}" in (node.own / "versions.txt").read_text()


@pytest.mark.slow
def test_a_worker_takes_the_heads_release_whatever_its_own_driver(node, nvidia_smi):
    for driver, torch in [("580.65.06", "2.10.0"), ("535.104.05", "2.9.1")]:
        nvidia_smi(driver)
        (node.own / "versions.txt").write_text(f"torch=={torch}\ntorchvision=={RELEASES[torch]}\n")
        node.install("worker")
        assert node.torch == torch


def test_a_driver_that_no_build_or_not_the_heads_suits_is_refused(node, nvidia_smi):
    node.skip_making_the_environment()
    nvidia_smi("470.256.02")
    assert "driver 470. Install driver 580" in node.install("head", code=2)
    nvidia_smi("550.54.15")
    (node.own / "versions.txt").write_text("torch==2.14.1\n")
    said = node.install("worker", code=2)
    assert all(words in said for words in ("driver 550", "2.14.1", "driver 580", "'torch<2.11'"))


def test_a_missing_compiler_and_missing_headers_are_named(node, nvidia_smi):
    node.skip_making_the_environment()
    nvidia_smi("580.65.06")
    (node.bin / "gcc").unlink()
    (packages,) = node.own.glob("venv/lib/*/site-packages")
    (packages / "no-headers.pth").write_text(
        "import sysconfig; sysconfig.get_config_vars()['installed_base'] = '/nowhere'"
    )
    wanted = f"apt-get install gcc g++ python3.{sys.version_info.minor}-dev\n"
    assert node.install("head", code=2).endswith(wanted)


def as_release_candidate(node):
    (node.home / "sitecustomize.py").write_text(CANDIDATE)
    (node.bin / "python3").unlink()
    (node.bin / "python3").write_text(f'#!/bin/sh\nPYTHONPATH={node.home} exec {PYTHON} "$@"\n')
    (node.bin / "python3").chmod(0o755)


def test_a_release_candidate_of_python_is_refused(node):
    as_release_candidate(node)
    assert "needs a final release of Python" in node.install("head", code=2)
    assert not (node.own / "venv").exists()


@pytest.mark.slow
def test_an_environment_of_a_release_candidate_is_made_again_and_cpus_need_no_compiler(node):
    node.skip_making_the_environment()
    as_release_candidate(node)
    (node.own / "venv/bin/python").unlink()
    (node.own / "venv/bin/python").symlink_to(node.bin / "python3")
    (node.bin / "python3.12").symlink_to(PYTHON)
    (node.bin / "gcc").unlink()
    node.install("head")
    assert (node.own / "venv/bin/python").resolve() == PYTHON and node.torch == "2.14.1"
